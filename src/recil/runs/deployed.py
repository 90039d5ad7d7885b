"""Opens the model that a user names: a run's deployed one, or a bare `model.onnx`."""

from pathlib import Path
from typing import NamedTuple

from recil.models.onnx_runner import Model
from recil.runs.folder import MODEL, Run
from recil.runs.tracking.lookup import find_run
from recil.support.errors import InputError, reason_for
from recil.support.logs import log


class Deployed(NamedTuple):
    model: Model
    run: Run | None  # None for a bare file


def open_deployed(name: str | Path, threads: int = 0) -> Deployed:
    run = None if Path(name).suffix == ".onnx" else find_run(name)
    model = open_model(_model_file(run) if run else Path(name), threads)
    if not model.is_calibrated:
        log.warning(
            "the model is not calibrated: its scores rank classes but give no probabilities"
        )
    return Deployed(model, run)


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
    if deployed and (pending := run.pending_model(deployed.task)).exists():
        return pending  # a crash after results.json was saved kept this from becoming model.onnx
    return run.folder / MODEL
