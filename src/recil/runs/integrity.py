"""Checks that a task's files are what it wrote, and restores those that have a spare copy."""

import shutil
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError, safe_open

from recil.models.onnx_runner import Model
from recil.runs.folder import SPARES, Run, checkpoint_name, is_valid
from recil.runs.results import TaskRecord
from recil.support.errors import writing_to
from recil.support.files import file_sha256, replacing
from recil.support.logs import log


def is_model_of(task: TaskRecord, path: Path, sha256: Callable[[Path], str] = file_sha256) -> bool:
    """Return whether `path` is the task's model. One without a stored digest must at least load."""
    if not path.is_file():
        return False
    if digest := task.sha256.get("model"):
        return sha256(path) == digest
    try:
        return Model(path).task in (None, str(task.task))
    except Exception:  # ONNX Runtime's errors have no common base class
        return False


def has_checkpoint(run: Run, task: TaskRecord) -> bool:
    """Return whether the task's checkpoint is there, and whole."""
    path = run.folder / checkpoint_name(task.task)
    digest = task.sha256.get("checkpoint")
    return is_safetensors(path) and (digest is None or file_sha256(path) == digest)


def is_safetensors(path: Path) -> bool:
    """Return whether a safetensors file is there, and has the length that its header states."""
    try:
        with safe_open(path, "np"):
            return True
    except (OSError, SafetensorError):
        return False


def restore_from_spares(folder: Path) -> None:
    for name, spare in SPARES.items():
        if not is_valid(name, folder / name) and is_valid(name, folder / spare):
            log.warning(f"{folder / name} was damaged or missing, and is restored from its spare")
            with writing_to(folder), replacing(folder / name) as draft:
                shutil.copyfile(folder / spare, draft)
