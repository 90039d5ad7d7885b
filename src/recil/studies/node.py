"""The code that runs on a cluster's node, which needs neither a shared folder nor MLflow."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from recil.config.paths import named_paths
from recil.config.resolve import resolve_meter
from recil.config.settings import RunRequest
from recil.energy.sources import open_meter
from recil.errors import InputError, name_some
from recil.host import home_folder, source_digest
from recil.logs import log
from recil.runs.folder import CACHE, RESULTS
from recil.studies.process import CellProcesses
from recil.training.device import choose_device, gpu_uuid

Files = Mapping[str, bytes]  # a run folder's file contents, by relative path


@dataclass(frozen=True)
class Outcome:
    files: Files
    fault: str | None


def check_node(all_settings: Sequence[RunRequest], sweeps_digest: str) -> frozenset[str]:
    """Check that this node can run all the settings, and return the sensors that its meter reads.

    Raise `InputError` if it cannot.
    """
    if source_digest() != sweeps_digest:
        raise InputError("Its recil differs from the sweep's.", "Install the same on all nodes.")
    paths = {path for settings in all_settings for path in named_paths(dict(settings))}
    if missing := sorted(str(path) for path in paths if not path.exists()):
        raise InputError(f"It lacks {name_some(missing)}.", "Put that at the same path there.")
    sensors: set[str] = set()
    for name, device in {(settings.meter, settings.device) for settings in all_settings}:
        if meter := open_meter(resolve_meter(name), gpu_uuid(choose_device(device))):
            with closing(meter):
                sensors.update(meter.sensors)
    return frozenset(sensors)


def begun_on_node(keys: Sequence[str]) -> frozenset[str]:
    """Return the keys of those cells that a stopped sweep has left on this node."""
    return frozenset(key for key in keys if (home_folder("cells") / key / RESULTS).exists())


def admit_node(
    all_settings: Sequence[RunRequest], sweeps_digest: str, keys: Sequence[str]
) -> tuple[frozenset[str], frozenset[str]]:
    return check_node(all_settings, sweeps_digest), begun_on_node(keys)


def run_on_node(
    settings: RunRequest, key: str, begun: Files, sweeps_digest: str, log_level: int
) -> Outcome:
    """Run one cell, and return its folder's files.

    It resumes what this node has under `key`, or else from the files in `begun`, if any.
    """
    log.setLevel(log_level)
    log.addHandler(logging.StreamHandler())  # Ray passes the standard error on to the sweep
    # Check again, so that a node whose plug has died is dropped instead of failing every cell.
    check_node([settings], sweeps_digest)
    folder = home_folder("cells") / key
    if not begun_on_node([key]):
        shutil.rmtree(folder, ignore_errors=True)
        write_files(folder, begun)
    own = settings.model_copy(update={"out": folder, "meter": resolve_meter(settings.meter)})
    with closing(CellProcesses()) as processes:
        fault = processes.run(own, publishes=False)
    outcome = Outcome(read_files(folder), fault)
    shutil.rmtree(folder, ignore_errors=True)
    return outcome


def read_files(folder: Path) -> Files:
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        # Locks, temporary files and the cache need not travel.
        if path.is_file() and not path.name.startswith(".") and path.parent != folder / CACHE
    }


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
