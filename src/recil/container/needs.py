"""Works out what a container needs to act as its host: folders, identity, network and GPU.

This runs in the Python of `mlflow run`, where recil need not be installed. It may import only
what MLflow itself depends on.
"""

import getpass
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from shutil import which
from typing import Any, NamedTuple

from recil.config.paths import comma_separated, is_page, named_paths
from recil.config.settings_file import read_settings_file
from recil.data.folder_walk import is_folder, walk
from recil.errors import InputError
from recil.files import absolute
from recil.host import (
    HOST_SYS_IN_CONTAINER,
    gpus_are_hidden,
    home,
    home_folder,
    host_name,
    source_digest,
)
from recil.runs.link import (
    Link,
    environment_link,
    environment_uri,
    link_for_stored_run,
    local_folder,
    sqlite_file,
)
from recil.runs.tracking.lookup import find_run

# No registry can answer for .invalid. MLflow shows only this name when the image is missing.
IMAGE = "recil.invalid/build-me-with-make-image"

_PASSED_PREFIXES = ("RECIL_", "MLFLOW_", "HF_", "CUDA_", "OMP_", "AWS_", "AZURE_STORAGE_", "PG")
_AUTHORITIES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_PASSED_NAMES = ("TZ", "NO_COLOR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", *_AUTHORITIES)
_NOT_PASSED = ("HF_HOME",)  # a folder that is not mounted
_HOME_IN_CONTAINER = Path("/tmp")
_POWERCAP = ("class/powercap", "devices/virtual/powercap")


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    read_only: bool


@dataclass(frozen=True)
class Container:
    mounts: list[Mount]
    environment: dict[str, str]
    user: str
    folder: Path
    with_gpus: bool
    groups: Sequence[str] = ()  # the user's supplementary ones


class CommandLine(NamedTuple):
    """A parsed line. It has no name if it starts another program than recil."""

    name: str | None
    given: Mapping[str, Any]  # the options and arguments, as text
    variants: Sequence[Mapping[str, Any]] = ()  # of a sweep: the fixed options, and each grid value


def plan_container(line: CommandLine, rootless_docker: bool) -> Container:
    """Return the container in which the line runs as it would in the current folder."""
    given, default_data = line.given, {"data": os.environ.get("RECIL_DATA", "")}
    from_file = read_settings_file(Path(given["config"])) if "config" in given else {}
    options = {**default_data, **from_file, **given}
    writable, links = [home_folder("")], [environment_link()]
    if "run" in given and not given["run"].endswith(".onnx"):
        run = find_run(given["run"])
        options = {
            **run.results.typed_settings.model_dump(
                include={"data", "labels", "test", "threshold_photos", "method", "device"}
            ),
            **given,
        }
        writable.append(run.folder)
        links.append(link_for_stored_run(run.results.mlflow, warns=False))
    if "tracking_uri" in options:
        links.append({**links[0], "tracking_uri": options["tracking_uri"]})
    for link in links:
        if database := sqlite_file(link["tracking_uri"]):
            # The whole folder: SQLite's journal lies beside the file, and a kill needs it.
            writable += [database.parent, *artifact_folders(database, link)]
    if out := options.pop("out", None):
        is_a_page = line.name == "inspect" and is_page(out)
        writable.append(absolute(out).parent if is_a_page else absolute(out))
    if review := options.pop("review", None):
        writable.append(absolute(review))
    readable = _named_inputs(given)
    cells = (
        [default_data | dict(line.variants[0]), *line.variants[1:]] if line.variants else [options]
    )
    for cell in cells:
        readable += named_paths(cell)
        for photos in filter(
            None, (cell.get("data"), cell.get("test"), cell.get("threshold_photos"))
        ):
            readable += _linked_from(absolute(photos))

    environment = {
        name: value
        for name, value in os.environ.items()
        if (name.startswith(_PASSED_PREFIXES) or name.upper() in _PASSED_NAMES)
        and name not in _NOT_PASSED
    }
    for name, value in environment.items():  # such as a company's certificate authority
        is_path = re.search("CERT|CA_BUNDLE|_FILE$|^PG(SSLKEY|PASSFILE)$", name)
        if is_path and value and absolute(value).exists():
            environment[name] = str(path := absolute(value))
            readable.append(path)
    environment |= {
        "USER": getpass.getuser(),
        "MLFLOW_TRACKING_URI": environment_uri(),
        "RECIL_HOME": str(home()),
        "RECIL_HOST": host_name(),
        "RECIL_HOST_HOME": str(Path.home()),
        "RECIL_HOST_MLFLOW": metadata.version("mlflow"),
        "RECIL_HOST_SOURCE": source_digest(),
    }
    return Container(
        mounts=[*_mounts(writable, readable), *_rapl_mounts(), *_aws_mounts()],
        environment=environment,
        # Rootless Docker maps the container's root to the user.
        user="0:0" if rootless_docker else f"{os.getuid()}:{os.getgid()}",
        folder=Path.cwd(),
        with_gpus=has_gpus_to_pass() and options.get("device") != "cpu",
        groups=[] if rootless_docker else [str(group) for group in os.getgroups()],
    )


def has_gpus_to_pass() -> bool:
    return which("nvidia-smi") is not None and not gpus_are_hidden()


def _named_inputs(given: Mapping[str, Any]) -> list[Path]:
    """Return the photos, the model file and the runs to compare that the arguments name."""
    names = [*given.get("images", ()), given.get("photos")]
    photos = [absolute(name) for name in names if name]
    model = [absolute(given["run"])] if given.get("run", "").endswith(".onnx") else []
    # A run that is named by its id is in RECIL_HOME, or has its results in MLflow.
    runs = map(absolute, [*given.get("names", ()), *comma_separated(given.get("runs", ""))])
    linked = [folder for path in photos for folder in _linked_from(path)]
    return [*(path.parent if path.is_file() else path for path in runs), *model, *photos, *linked]


def _linked_from(data: Path) -> list[Path]:
    """Return the folders outside the data that its symbolic links point into."""
    folders = set()
    with suppress(OSError):  # no folder, or one that recil will complain of
        for _, entry in walk(data):
            if entry.is_symlink():
                target = absolute(Path(entry).readlink(), Path(entry).parent.resolve())
                for place in (target, Path(os.path.realpath(target))):
                    folders.add(place if is_folder(entry) else place.parent)
    return [folder for folder in folders if not folder.is_relative_to(data.resolve())]


def artifact_folders(database: Path, link: Link) -> list[Path]:
    """Return the experiment's local artifact folder, which for a new one is ./mlruns."""
    query = "SELECT artifact_location FROM experiments WHERE experiment_id = ? OR name = ?"
    wanted, name = link.get("experiment_id"), link.get("experiment_name")
    if database.exists():
        with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as connection:
            if row := connection.execute(query, (wanted, name)).fetchone():
                return list(filter(None, [local_folder(row[0])]))
    return [absolute("mlruns")]


def _mounts(writable: list[Path], readable: list[Path]) -> Iterator[Mount]:
    """Mount each path at the same path in the container, and a symbolic link's target too."""
    writable = list(map(_created, writable))  # Docker would make a missing one as root
    readable = [path for path in readable if path.exists()]
    mounted: list[Path] = []
    for paths, read_only in ((writable, False), (readable, True)):
        for target in sorted({*paths, *(path.resolve() for path in paths)} - {Path("/")}):
            in_sight = any(map(target.is_relative_to, mounted))
            # Photos inside a writable folder are covered by a read-only mount of their own.
            to_protect = read_only and target == target.resolve() and target not in mounted
            if to_protect or not in_sight:
                mounted.append(target)
                yield Mount(target.resolve(), target, read_only)


def _created(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create {folder}: {error.strerror}.", "Choose a folder that you may write to."
        ) from None
    return folder


def _rapl_mounts() -> list[Mount]:
    mounts = [Mount(Path("/sys", part), HOST_SYS_IN_CONTAINER / part, True) for part in _POWERCAP]
    return mounts if all(mount.source.exists() for mount in mounts) else []


def _aws_mounts() -> list[Mount]:
    """Return the mount of the credentials that an S3 artifact store may need."""
    folder = Path.home() / ".aws"
    return [Mount(folder, _HOME_IN_CONTAINER / ".aws", True)] if os.access(folder, os.R_OK) else []
