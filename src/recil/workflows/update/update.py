"""Learns what has changed in a run's data, as one iteration of the paper's Algorithm 1."""

import shlex
from contextlib import suppress
from pathlib import Path

from recil.config.settings import Settings
from recil.data.pixel_cap import using_pixels
from recil.experiment import stored_run
from recil.experiment.repair import mend_model, require_checkpoint
from recil.experiment.stopping import reopened
from recil.runs.folder import Run
from recil.runs.results import TaskHook
from recil.support.errors import InputError
from recil.support.logs import log, result_log
from recil.support.validation import validate
from recil.workflows.update.deployment import (
    bring_mlflow_up_to_date,
    reconsider_held_back,
    undo_last_task,
)
from recil.workflows.update.found import find_changes
from recil.workflows.update.outcome import Update
from recil.workflows.update.settings import UpdateSettings


@using_pixels()
def update_run(folder: Path, asked: UpdateSettings, on_task: TaskHook | None) -> Update:
    with reopened(folder) as run:
        if not run.results.is_complete:
            raise InputError(
                f"{run.results.name} has not finished the tasks that it started with.",
                f"Go on with it first: recil resume {shlex.quote(str(folder))}",
            )
        if asked.undo:
            run = undo_last_task(run, asked)
            return Update(run, is_held_back=not run.results.tasks[-1].is_deployable)
        with suppress(InputError):  # a new task can still replace a model that cannot be rebuilt
            mend_model(run, asked)
        if not asked.dry_run:  # first, so that even a refused update leaves MLflow right
            bring_mlflow_up_to_date(run)
        update = _look_and_learn(run, asked, on_task) or _without_task(run, asked)
        mend_model(update.run, asked)
        return update


def _look_and_learn(run: Run, asked: UpdateSettings, on_task: TaskHook | None) -> Update | None:
    """Learn what has changed as one task. Return None if there is nothing to learn."""
    settings = validate(Settings, stored_run.changed_settings(run, asked))
    if (found := find_changes(run, asked, settings)) is None:
        return None
    from recil.workflows.update.learning import learn_changes

    return learn_changes(run, asked, settings, found, on_task)


def _without_task(run: Run, asked: UpdateSettings) -> Update:
    require_checkpoint(run)
    result_log.info("Nothing new to learn.")
    if asked.test not in (None, "none"):
        command = shlex.join(["recil", "evaluate", str(run.folder), str(asked.test)])
        log.warning(f"--test is used and remembered only with a task. To score it now: {command}")
    reconsider_held_back(run, asked)
    return Update(run, is_held_back=not run.results.tasks[-1].is_deployable)
