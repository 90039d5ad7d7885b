"""Verifies a claimed run's model and checkpoint, and rebuilds the model if it is damaged."""

import shlex

from recil.config.settings import StoredRunSettings
from recil.runs.folder import INITIAL_WEIGHTS, MODEL, Run, checkpoint_name
from recil.runs.integrity import has_checkpoint, is_model_of, is_safetensors
from recil.runs.results import TaskRecord
from recil.support.errors import InputError
from recil.support.logs import log


def mend_model(run: Run, changes: StoredRunSettings) -> None:
    """Make sure that `model.onnx` is the deployed task's, or raise `InputError`."""
    deployed = run.results.deployed_task
    if deployed is None or is_model_of(deployed, run.folder / MODEL):
        return
    log.warning(f"{run.folder / MODEL} is damaged or missing")
    rebuild_model(run, deployed, changes)
    log.warning("it has been rebuilt from its checkpoint")
    run.save()
    run.deploy()


def require_checkpoint(run: Run) -> None:
    """Raise `InputError` unless the checkpoints that the next task needs are whole."""
    if run.results.tasks and not has_checkpoint(run, last := run.results.tasks[-1]):
        raise _damaged_checkpoint(run, last)
    if not is_safetensors(run.folder / INITIAL_WEIGHTS):
        raise InputError(
            f"The initial weights {run.folder / INITIAL_WEIGHTS} are damaged or missing.",
            "Restore them from a backup, or copy them from a new run with the same settings.",
        )


def rebuild_model(run: Run, task: TaskRecord, changes: StoredRunSettings) -> None:
    """Rebuild a task's pending model, or raise `InputError` if its checkpoint is damaged."""
    if not has_checkpoint(run, task):
        raise _damaged_checkpoint(run, task)
    from recil.experiment.rebuild import export_checkpoint  # it needs torch

    export_checkpoint(run, task, changes)


def _damaged_checkpoint(run: Run, task: TaskRecord) -> InputError:
    command = f"recil update {shlex.quote(str(run.folder))}"
    return InputError(
        f"The checkpoint {run.folder / checkpoint_name(task.task)} is damaged or missing.",
        f"Restore it from a backup. A finished run can also retrain on all photos: {command} "
        "--joint-update now",
    )
