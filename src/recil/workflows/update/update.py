"""Learns what has changed in a run's data, as one iteration of the paper's Algorithm 1."""

import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.layout import as_text
from recil.data.survey import Survey, take_survey
from recil.experiment import stored_run
from recil.experiment.forecast.dry_run import forecast_setup
from recil.experiment.forecast.forecast import Forecast
from recil.experiment.forecast.pace import measure_pace
from recil.experiment.job import metered_job
from recil.experiment.metering import opened_meter
from recil.experiment.repair import mend_model, require_checkpoint
from recil.experiment.run import carry_out
from recil.experiment.stopping import reopened
from recil.runs.folder import Run
from recil.runs.results import ClassChanges, Results, TaskHook, TaskRecord
from recil.runs.split_file import save_split
from recil.support.errors import InputError
from recil.support.logs import log, result_log
from recil.support.validation import validate
from recil.workflows.update import growth
from recil.workflows.update.classes import renames, require_no_merge, with_names, with_retirements
from recil.workflows.update.deployment import (
    bring_mlflow_up_to_date,
    reconsider_held_back,
    undo_last_task,
)
from recil.workflows.update.gate import gate_failures
from recil.workflows.update.messages import (
    log_deployment,
    log_intention,
    log_new_classes,
    log_survey,
)
from recil.workflows.update.next_task import NextTask, next_task
from recil.workflows.update.settings import UpdateSettings
from recil.workflows.update.task_setup import check_validation_photos, set_up_task


@dataclass(frozen=True)
class Update:
    """The result of an update: what it did or, after a dry run, what it would do."""

    run: Run
    classes: Sequence[str] = ()
    is_joint: bool = False
    is_held_back: bool = False  # the last model failed a gate, or could not be exported
    forecast: Forecast | None = None
    changes: ClassChanges = field(default_factory=ClassChanges)  # to the classes that it had
    has_task: bool = False  # whether it added a task to the run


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
    if (asked.refuse_known is not None or asked.threshold_photos) and not settings.unknown:
        raise InputError("The run's model has no threshold for unknown parts.", "Add --unknown.")
    known = stored_run.stored_catalog(run, settings)
    renamed = renames(known, asked)
    survey = take_survey(with_names(known, renamed), settings, asked.settle_seconds)
    if asked.has_gate and not survey.stored:
        raise InputError(
            f"{settings.data} holds no photo at all.", "Check that its disk is mounted."
        )
    require_no_merge(survey, renamed)
    survey, retired, restored = with_retirements(survey, asked)
    new, incomplete = growth.new_classes(survey, settings)
    log_survey(survey, incomplete, run)

    recipe = run.results.recipe
    has_new_threshold = any(
        getattr(settings, name) != getattr(recipe, name) for name in stored_run.UNKNOWN_SETTINGS
    )
    is_asked = renamed or retired or restored or has_new_threshold or asked.joint_update == "now"
    if not (is_asked or new.classes or survey.of_known_classes or survey.moved([])):
        return None
    task = next_task(run, asked, settings, survey, new)
    if not (is_asked or new.classes or task.added or task.moved):
        return None
    changes = ClassChanges(
        added_photos=Counter(photo.class_name for photo in task.added),
        moved_photos=Counter(photo.class_name for photo in task.moved),
        retired=retired,
        restored=restored,
        renamed=renamed,
    )
    return _learn(
        run,
        asked,
        settings,
        survey,
        task,
        Update(run, new.classes, task.is_joint, changes=changes),
        on_task,
    )


def _without_task(run: Run, asked: UpdateSettings) -> Update:
    require_checkpoint(run)
    result_log.info("Nothing new to learn.")
    if asked.test not in (None, "none"):
        command = shlex.join(["recil", "evaluate", str(run.folder), str(asked.test)])
        log.warning(f"--test is used and remembered only with a task. To score it now: {command}")
    reconsider_held_back(run, asked)
    return Update(run, is_held_back=not run.results.tasks[-1].is_deployable)


def _learn(
    run: Run,
    asked: UpdateSettings,
    settings: Settings,
    survey: Survey,
    task: NextTask,
    update: Update,
    on_task: TaskHook | None,
) -> Update:
    results, number, catalog = run.results, len(run.results.tasks), task.catalog
    flags = check_validation_photos(survey, catalog, asked.has_gate)
    setup = set_up_task(run, settings, survey, task)
    flags += stored_run.changed_conditions(results, setup, "updated")
    warnings = [
        text for text in map(as_text, catalog.warnings) if text not in results.data_warnings
    ]
    log_intention(number, setup, update.changes, warnings, asked.dry_run)

    purpose, is_meter_chosen = f"an update of {results.name}", asked.meter is not None
    has_pace = task.is_joint or bool(update.classes)
    if asked.dry_run:
        with opened_meter(settings.meter, setup.device, purpose) as meter:
            stored_run.check_energy_source(results, meter, is_meter_chosen)
            return replace(
                update, forecast=forecast_setup(setup, meter, number) if has_pace else None
            )
    with metered_job(settings.meter, setup.device, purpose) as job:
        stored_run.check_energy_source(results, job.meter, is_meter_chosen)
        pace = measure_pace(setup, first=number) if has_pace else None
        stored = stored_run.changed_settings(run, asked)
        save_split(catalog, run.pending_split(number))
        results.status = "running"
        amend = partial(_amend, results, asked, stored, catalog, update.changes, warnings)
        try:
            run = carry_out(run, setup, job, pace, on_task, flags, amend)
        except BaseException:
            if len(results.tasks) == number:
                log.warning(f"task {number} did not finish. The next update starts it again.")
            raise
    log_new_classes(run.results.tasks[-1])
    log_deployment(run, asked.min_accuracy)
    return replace(
        update, run=run, has_task=True, is_held_back=not run.results.tasks[-1].is_deployable
    )


def _amend(
    results: Results,
    asked: UpdateSettings,
    settings: dict[str, Any],
    catalog: Catalog,
    changes: ClassChanges,
    warnings: Sequence[str],
    record: TaskRecord,
) -> None:
    """Apply all of an update's changes to the run and the record, except for adding the task."""
    record.by_update, record.changes = True, changes
    record.gate_failures = gate_failures(record, results.tasks, asked)
    record.held_back = bool(record.gate_failures)
    defaults = results.recipe
    record.replaced_settings = {
        name: results.settings.get(name, getattr(defaults, name))
        for name, value in settings.items()
        if results.settings.get(name) != value
    }
    results.settings, results.increments = settings, [*results.increments, catalog.increments[-1]]
    results.synthetic_data |= catalog.source.synthetic
    results.data_warnings += warnings
