"""The code that runs on a cluster's node, which needs neither a shared folder nor MLflow.

A node keeps a running cell in a folder of its own, named by the cell's key. The files travel
between the sweep and the node as arguments and results.
"""

import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from recil.config.paths import named_paths
from recil.config.resolve import resolve_meter
from recil.config.settings import RunRequest
from recil.energy.sources import open_meter
from recil.errors import InputError, list_some
from recil.host import home_folder, source_digest
from recil.logs import log
from recil.runs.folder import CACHE, RESULTS
from recil.studies.process import CellProcesses
from recil.training.device import choose_device, gpu_uuids

Files = Mapping[str, bytes]  # a run folder's file contents, by relative path


class NodeState(NamedTuple):
    sensors: frozenset[str]  # those that its meter reads
    begun_keys: frozenset[str]  # of the cells that a stopped sweep has left on it


class NodeResult(NamedTuple):
    files: Files
    fault: str | None  # why the cell failed, if it did


def inspect_node(
    all_settings: Sequence[RunRequest], sweep_source_digest: str, keys: Sequence[str]
) -> NodeState:
    """Return this node's state, or raise `InputError` if it cannot run all the settings."""
    sensors = _check_node(all_settings, sweep_source_digest)
    begun_keys = frozenset(key for key in keys if (_cell_folder(key) / RESULTS).exists())
    return NodeState(sensors, begun_keys)


def run_on_node(
    settings: RunRequest, key: str, begun_files: Files, sweep_source_digest: str, log_level: int
) -> NodeResult:
    """Run one cell, and return its folder's files.

    It resumes what this node has under `key`, or else the run in `begun_files`, if any.
    """
    log.setLevel(log_level)
    log.addHandler(logging.StreamHandler())  # Ray passes the standard error on to the sweep
    # Check again, so that a node whose plug has died is dropped instead of failing every cell.
    _check_node([settings], sweep_source_digest)

    folder = _cell_folder(key)
    if not (folder / RESULTS).exists():
        shutil.rmtree(folder, ignore_errors=True)
        write_files(folder, begun_files)

    changes = {"out": folder, "meter": resolve_meter(settings.meter)}
    with closing(CellProcesses()) as processes:
        fault = processes.run(settings.model_copy(update=changes), publishes=False)

    files = read_files(folder)
    shutil.rmtree(folder, ignore_errors=True)
    return NodeResult(files, fault)


def read_files(folder: Path) -> Files:
    """Read a run's folder, without its locks, temporary files and cache."""
    files = {}
    for path in folder.rglob("*"):
        is_dispensable = path.name.startswith(".") or path.parent == folder / CACHE
        if path.is_file() and not is_dispensable:
            files[path.relative_to(folder).as_posix()] = path.read_bytes()
    return files


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _cell_folder(key: str) -> Path:
    return home_folder("cells") / key


def _check_node(all_settings: Sequence[RunRequest], sweep_source_digest: str) -> frozenset[str]:
    """Check this node's code, files and meter, and return the sensors that the meter reads."""
    if source_digest() != sweep_source_digest:
        raise InputError("Its recil differs from the sweep's.", "Install the same on all nodes.")

    paths = {path for settings in all_settings for path in named_paths(dict(settings))}
    if missing := sorted(str(path) for path in paths if not path.exists()):
        raise InputError(f"It lacks {list_some(missing)}.", "Put that at the same path there.")

    sensors: set[str] = set()
    for meter_name, device in {(settings.meter, settings.device) for settings in all_settings}:
        meter = open_meter(resolve_meter(meter_name), gpu_uuids(choose_device(device)))
        if meter:
            with closing(meter):
                sensors.update(meter.sensors)
    return frozenset(sensors)
