"""Learns the changes that an update has found, as one task."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.layout import as_text
from recil.data.survey import Survey
from recil.experiment import stored_run
from recil.experiment.forecast.dry_run import forecast_setup
from recil.experiment.job import metered_job
from recil.experiment.metering import opened_meter
from recil.experiment.run import carry_out
from recil.experiment.stored_setup import changed_conditions, check_energy_source
from recil.runs.folder import Run
from recil.runs.results import ClassChanges, Results, TaskHook, TaskRecord
from recil.runs.split_file import save_split
from recil.support.logs import log
from recil.training.device import explaining_memory
from recil.workflows.update.found import Found
from recil.workflows.update.gate import gate_failures
from recil.workflows.update.messages import (
    log_deployment,
    log_intention,
    log_new_classes,
)
from recil.workflows.update.next_task import NextTask, next_task
from recil.workflows.update.outcome import Update
from recil.workflows.update.settings import UpdateSettings
from recil.workflows.update.task_setup import check_validation_photos, set_up_task


@explaining_memory()
def learn_changes(
    run: Run,
    asked: UpdateSettings,
    settings: Settings,
    found: Found,
    on_task: TaskHook | None,
) -> Update | None:
    """Return the update, or None if the run's method can take none of the changes."""
    task = next_task(run, asked, settings, found.survey, found.new)
    if not (found.is_asked or found.new.classes or task.added or task.moved):
        return None
    changes = ClassChanges(
        added_photos=Counter(photo.class_name for photo in task.added),
        moved_photos=Counter(photo.class_name for photo in task.moved),
        **found.changes.model_dump(exclude_defaults=True),
    )
    update = Update(run, found.new.classes, task.is_joint, changes=changes)
    return _learn(run, asked, settings, found.survey, task, update, on_task)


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
    setup = set_up_task(run, settings, survey.verified(settings), task)
    flags += changed_conditions(results, setup, "updated")
    warnings = [
        text for text in map(as_text, catalog.warnings) if text not in results.data_warnings
    ]
    log_intention(number, setup, update.changes, warnings, asked.dry_run)

    purpose, is_meter_chosen = f"an update of {results.name}", asked.meter is not None
    has_forecast = task.is_joint or bool(update.classes)
    if asked.dry_run:
        with opened_meter(settings.meter, setup.device, purpose) as meter:
            check_energy_source(results, meter, is_meter_chosen)
            return replace(
                update, forecast=forecast_setup(setup, meter, number) if has_forecast else None
            )
    with metered_job(settings.meter, setup.device, purpose) as job:
        check_energy_source(results, job.meter, is_meter_chosen)
        job.start_device(settings, setup.device)
        stored = stored_run.changed_settings(run, asked)
        save_split(catalog, run.pending_split(number))
        results.status = "running"
        amend = partial(_amend, results, asked, stored, catalog, update.changes, warnings)
        try:
            run = carry_out(run, setup, job, None, on_task, flags, amend)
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
