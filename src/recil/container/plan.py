"""Plans a container in which a command runs as it would on the host."""

import getpass
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from recil.container.needs import CommandLine, local_stores, needs_of
from recil.files import absolute
from recil.host import HOST_SYS_IN_CONTAINER, gpus_are_hidden, home, host_name
from recil.runs.link import environment_uri

_PASSED_PREFIXES = ("RECIL_", "MLFLOW_", "HF_", "CUDA_", "OMP_", "AWS_", "AZURE_STORAGE_", "PG")
_AUTHORITIES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_PASSED_NAMES = ("TZ", "NO_COLOR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", *_AUTHORITIES)
_NOT_PASSED = ("HF_HOME",)  # a folder that is not mounted
_NAMES_A_FILE = "CERT|CA_BUNDLE|_FILE$|^PG(SSLKEY|PASSFILE)$"
_HOME_IN_CONTAINER = Path("/tmp")
_CODE_IN_CONTAINER = Path("/host-code")
_POWERCAP = ("class/powercap", "devices/virtual/powercap")
INSTALLED_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    read_only: bool


@dataclass(frozen=True)
class ContainerPlan:
    mounts: list[Mount]
    environment: dict[str, str]
    working_folder: Path
    with_gpus: bool
    artifact_folders: list[Path]  # of the local stores


def plan_container(
    line: CommandLine,
    package: Path = INSTALLED_PACKAGE,
    mlflow_variables: Mapping[str, str] | None = None,
) -> ContainerPlan:
    """Return the container for a command line in the current folder.

    Args:
        line: The parsed command.
        package: The folder of the recil package whose code is to run.
        mlflow_variables: Those by which `mlflow run` names its run and its experiment.
    """
    mlflow_variables = mlflow_variables or {}
    needs = needs_of(line, mlflow_variables.get("MLFLOW_EXPERIMENT_ID"))
    stores = local_stores(needs.stores)
    artifacts = [store.artifacts for store in stores if store.artifacts]
    environment, named_files = _passed_variables()
    environment |= {
        **mlflow_variables,
        "USER": getpass.getuser(),
        "MLFLOW_TRACKING_URI": environment_uri(),
        "PYTHONPATH": str(_CODE_IN_CONTAINER),
        "RECIL_HOME": str(home()),
        "RECIL_HOST": host_name(),
        "RECIL_HOST_HOME": str(Path.home()),
    }
    writable = [home(), *(store.folder for store in stores), *artifacts, *needs.writable]
    mounts = [
        Mount(package, _CODE_IN_CONTAINER / "recil", read_only=True),
        *_mounts_at_same_paths(writable, [*needs.readable, *named_files]),
        *_rapl_mounts(),
        *_aws_mounts(),
    ]
    with_gpus = has_gpus_to_pass() and needs.options.get("device") != "cpu"
    return ContainerPlan(mounts, environment, Path.cwd(), with_gpus, artifacts)


def has_gpus_to_pass() -> bool:
    return shutil.which("nvidia-smi") is not None and not gpus_are_hidden()


def _passed_variables() -> tuple[dict[str, str], list[Path]]:
    """Return the variables to pass on, and the files that they name, such as a certificate."""
    variables = {}
    files = []
    for name, value in os.environ.items():
        is_passed = name.startswith(_PASSED_PREFIXES) or name.upper() in _PASSED_NAMES
        if not is_passed or name in _NOT_PASSED:
            continue
        if re.search(_NAMES_A_FILE, name) and value and absolute(value).exists():
            files.append(absolute(value))
            value = str(absolute(value))
        variables[name] = value
    return variables, files


def _mounts_at_same_paths(writable: list[Path], readable: list[Path]) -> list[Mount]:
    """Mount each path at the same path in the container, and a symbolic link's target too."""
    mounts: list[Mount] = []

    def is_visible(path: Path) -> bool:
        return any(path.is_relative_to(mount.target) for mount in mounts)

    for path in _with_targets(writable):
        if not is_visible(path):
            mounts.append(Mount(path.resolve(), path, read_only=False))
    for path in _with_targets(path for path in readable if path.exists()):
        # Photos inside a writable folder are protected by a read-only mount of their own.
        is_mounted = any(path == mount.target for mount in mounts)
        needs_protection = path == path.resolve() and not is_mounted
        if needs_protection or not is_visible(path):
            mounts.append(Mount(path.resolve(), path, read_only=True))
    return mounts


def _with_targets(paths: Iterable[Path]) -> list[Path]:
    """Return the paths and what they resolve to, with each folder before its contents."""
    both = {form for path in paths for form in (path, path.resolve())}
    return sorted(both - {Path("/")})


def _rapl_mounts() -> list[Mount]:
    mounts = [
        Mount(Path("/sys", part), HOST_SYS_IN_CONTAINER / part, read_only=True)
        for part in _POWERCAP
    ]
    return mounts if all(mount.source.exists() for mount in mounts) else []


def _aws_mounts() -> list[Mount]:
    """Return the mount of the credentials that an S3 artifact store may need."""
    folder = Path.home() / ".aws"
    if not os.access(folder, os.R_OK):
        return []
    return [Mount(folder, _HOME_IN_CONTAINER / ".aws", read_only=True)]
