"""Opens the model that a user names: a run's deployed one, or a bare `model.onnx`."""

import shlex
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from recil.models.onnx_runner import OPENVINO, Model
from recil.runs.folder import MODEL, Run
from recil.runs.integrity import is_model_of
from recil.runs.tracking.lookup import download_model, find_folder
from recil.support.errors import InputError, reason_for
from recil.support.files import file_sha256
from recil.support.logs import log

_KEPT_MODELS = 4


class Deployed(NamedTuple):
    model: Model
    run: Run | None  # None for a bare file, or if the run's record cannot be read


class Running(NamedTuple):
    """How a model is run. These are the arguments of `Model`."""

    threads: int
    runtime: str
    workers: int


def open_deployed(name: str | Path, running: Running) -> Deployed:
    """Open the model. A station calls this for each photo, so an unchanged file is read once."""
    if running.runtime == OPENVINO and not find_spec(OPENVINO):
        raise InputError("OpenVINO is not installed.", "Run: pip install openvino")
    path, run = (Path(name), None) if Path(name).suffix == ".onnx" else _model_of_run(name)
    model = _open_model(path, _fingerprint(path), running)
    if not model.is_calibrated:
        log.warning(
            "the model is not calibrated: its scores rank classes but give no probabilities"
        )
    return Deployed(model, run)


def _model_of_run(name: str | Path) -> tuple[Path, Run | None]:
    """Return a run's model even if its record is damaged, or if only MLflow still has it."""
    folder = None
    try:
        run = Run.open(folder := find_folder(name))
    except InputError as error:
        is_there = folder and (folder / MODEL).exists()
        if not (path := folder / MODEL if folder and is_there else download_model(name)):
            raise
        log.warning(
            f"{error.cause} Using {'its' if is_there else 'the MLflow copy of its'} {MODEL}."
        )
        return path, None
    return _model_file(run), run


def _fingerprint(path: Path) -> tuple[int, ...]:
    """Return numbers that change whenever the file does, or none if it is missing."""
    if not path.is_file():
        return ()
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(_KEPT_MODELS)
def _sha256(path: Path, fingerprint: tuple[int, ...]) -> str:
    return file_sha256(path)


@lru_cache(_KEPT_MODELS)
def _open_model(path: Path, fingerprint: tuple[int, ...], running: Running) -> Model:
    try:
        return Model(path, *running)
    except Exception as error:  # ONNX Runtime's errors have no common base class
        raise InputError(
            f"{path} is not a model that recil exported: {reason_for(error)}",
            "Name a run that has finished a task, or a copy of its model.onnx.",
        ) from None


def _model_file(run: Run) -> Path:
    """Return the path of a run's deployed model, and warn if it is not the last task's."""
    deployed = run.results.deployed_task
    if deployed and deployed is not run.results.tasks[-1]:
        log.warning(f"the deployed model is task {deployed.task}'s, not the last task's")
    if deployed is None:
        return run.folder / MODEL
    # A crash after results.json was saved may have kept the pending one from becoming model.onnx.
    for path in (run.pending_model(deployed.task), run.folder / MODEL):
        if is_model_of(deployed, path, lambda file: _sha256(file, _fingerprint(file))):
            return path
    raise InputError(
        f"{run.folder / MODEL} is missing or damaged: it is not the model of task {deployed.task}.",
        f"To rebuild it from the checkpoint: recil sync {shlex.quote(str(run.folder))}",
    )
