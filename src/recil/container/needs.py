"""Works out what a command needs of its host: folders, the GPU, and servers on its loopback."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from recil.config.paths import comma_separated, is_html_file, named_paths
from recil.config.resolve import resolve_learning, resolve_settings
from recil.config.settings_file import read_settings_file
from recil.data.folder_walk import is_folder, walk
from recil.files import absolute
from recil.runs.folder import Run
from recil.runs.link import Link, environment_link, link_for_stored_run, local_folder, sqlite_file
from recil.runs.tracking.lookup import find_run

_PHOTO_OPTIONS = ("data", "test", "threshold_photos")
_STORED_OPTIONS = {*_PHOTO_OPTIONS, "data_root", "labels", "method", "device", "meter"}
_GPU_COMMANDS = ("sweep", "study", "contexts", "baseline")


class CommandLine(NamedTuple):
    """A parsed command line."""

    name: str | None  # of recil's command; None if the line starts another program
    given: Mapping[str, Any]  # the options and arguments, as text
    variants: Sequence[Mapping[str, Any]] = ()  # of a sweep: the fixed options, and each grid value


class LocalStore(NamedTuple):
    folder: Path  # of its file, and of the journal that SQLite needs after a kill
    artifacts: Path | None  # of the experiment; None if a server or a cloud has them


@dataclass(frozen=True)
class Needs:
    readable: list[Path]
    writable: list[Path]
    stores: list[Link]
    options: Mapping[str, Any]  # as given, or else from the settings file or the stored run
    would_use_gpu: bool  # for training, if the host has one


def needs_of(line: CommandLine, experiment_id: str | None = None) -> Needs:
    """Return what the line needs in order to run in the current folder.

    `experiment_id` overrides the MLflow experiment that the environment names.
    """
    given = line.given
    default_data = {"data": os.environ.get("RECIL_DATA", "")}
    from_file = read_settings_file(Path(given["config"])) if "config" in given else {}
    options = {**default_data, **from_file, **given}
    writable = []
    stores = [environment_link()]
    if experiment_id:
        stores[0]["experiment_id"] = experiment_id

    run = None
    if "run" in given and not given["run"].endswith(".onnx"):
        run = find_run(given["run"])
        options = {**run.results.typed_settings.model_dump(include=_STORED_OPTIONS), **given}
        writable.append(run.folder)
        stores.append(link_for_stored_run(run.results.mlflow, warns=False))
    if "tracking_uri" in options:
        stores.append({**stores[0], "tracking_uri": options["tracking_uri"]})
    if out := options.pop("out", None):
        is_a_page = line.name == "inspect" and is_html_file(out)
        writable.append(absolute(out).parent if is_a_page else absolute(out))
    if review := options.pop("review", None):
        writable.append(absolute(review))

    if "refit" in given and run is None:  # it replaces the model's file
        writable.append(absolute(given["run"]).parent)

    readable = _paths_in_arguments(given)
    if line.variants:
        fixed, *grid_values = line.variants
        for variant in (default_data | dict(fixed), *grid_values):
            readable += _paths_in_options(variant)
    else:
        readable += _paths_in_options(options)
    would_use_gpu = options.get("device") != "cpu" and _trains_in_torch(line, run)
    return Needs(readable, writable, stores, options, would_use_gpu)


def local_stores(links: Sequence[Link]) -> list[LocalStore]:
    """Return the folders of those stores that are SQLite files. A missing store is created."""
    from recil.runs.tracking.store import Store  # it loads MLflow

    found = []
    for link in links:
        if database := sqlite_file(link["tracking_uri"]):
            store = Store(link)
            experiment = store.client.get_experiment(store.experiment_id())
            found.append(LocalStore(database.parent, local_folder(experiment.artifact_location)))
    return found


def _trains_in_torch(line: CommandLine, run: Run | None) -> bool:
    if line.name in ("resume", "update"):
        return run is not None and run.results.kind == "experiment"
    if line.name not in ("run", "learn"):
        return line.name in _GPU_COMMANDS
    options = dict(line.given)
    options.pop("quiet", None)
    if line.name == "learn":
        request = resolve_learning({"data": options.pop("photos", None), **options})
    else:
        request = resolve_settings(options.pop("experiment"), options)
    return request.kind == "experiment"


def _paths_in_options(options: Mapping[str, Any]) -> list[Path]:
    paths = named_paths(options)
    for name in _PHOTO_OPTIONS:
        if options.get(name):
            paths += _link_targets(absolute(options[name]))
    return paths


def _paths_in_arguments(given: Mapping[str, Any]) -> list[Path]:
    """Return the photos, the model file and the runs to compare that the arguments name."""
    paths = []
    # A run that is named by its id is in RECIL_HOME, or has its results in MLflow.
    for name in (*given.get("names", ()), *comma_separated(given.get("runs", ""))):
        run = absolute(name)
        paths.append(run.parent if run.is_file() else run)
    if given.get("run", "").endswith(".onnx") and "refit" not in given:
        paths.append(absolute(given["run"]))
    paths += [absolute(given[name]) for name in ("watch", "certificate") if name in given]
    for name in (*given.get("images", ()), given.get("photos")):
        if name:
            paths += [absolute(name), *_link_targets(absolute(name))]
    return paths


def _link_targets(data: Path) -> list[Path]:
    """Return the folders outside the data that its symbolic links point into."""
    folders = set()
    with suppress(OSError):  # no folder, or one that recil will complain of
        for _, entry in walk(data):
            if not entry.is_symlink():
                continue
            link = Path(entry)
            target = absolute(link.readlink(), link.parent.resolve())
            for path in (target, Path(os.path.realpath(target))):
                folders.add(path if is_folder(entry) else path.parent)
    return [folder for folder in folders if not folder.is_relative_to(data.resolve())]
