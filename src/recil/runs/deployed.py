"""Opens the model that a user names: a run's deployed one, or a bare `model.onnx`."""

import shlex
from pathlib import Path
from typing import NamedTuple

from recil.models.onnx_runner import Model
from recil.runs.folder import MODEL, Run
from recil.runs.integrity import is_model_of
from recil.runs.tracking.lookup import download_model, find_folder
from recil.support.errors import InputError, reason_for
from recil.support.logs import log


class Deployed(NamedTuple):
    model: Model
    run: Run | None  # None for a bare file, or if the run's record cannot be read


def open_deployed(name: str | Path, threads: int = 0) -> Deployed:
    path, run = (Path(name), None) if Path(name).suffix == ".onnx" else _model_of_run(name)
    model = open_model(path, threads)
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


def open_model(path: Path, threads: int = 0) -> Model:
    try:
        return Model(path, threads)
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
        if is_model_of(deployed, path):
            return path
    raise InputError(
        f"{run.folder / MODEL} is missing or damaged: it is not the model of task {deployed.task}.",
        f"To rebuild it from the checkpoint: recil sync {shlex.quote(str(run.folder))}",
    )
