"""Learns the classes added to a run's data, as one iteration of the paper's Algorithm 1."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from recil import metric
from recil.config.joint_updates import JointUpdates
from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.ingestion import rows_of
from recil.data.labelled import read_labelled
from recil.data.layout import as_text
from recil.data.survey import Survey, take_survey
from recil.experiment import stored_run
from recil.experiment.forecast.dry_run import forecast_setup
from recil.experiment.forecast.forecast import Forecast
from recil.experiment.forecast.pace import measure_pace
from recil.experiment.job import metered_job
from recil.experiment.metering import opened_meter
from recil.experiment.method_lookup import find_method
from recil.experiment.run import carry_out
from recil.experiment.setup import Setup, check_memory, with_test_photos
from recil.experiment.stopping import reopened
from recil.runs.folder import Run
from recil.runs.results import Results, TaskHook, TaskRecord
from recil.runs.split_file import save_split
from recil.support.errors import InputError, name_some
from recil.support.logs import log, result_log
from recil.support.validation import validate
from recil.training.device import choose_device
from recil.workflows.update import growth
from recil.workflows.update.deployment import reconsider_held_back, undo_last_task
from recil.workflows.update.messages import log_deployment, log_intention, log_survey
from recil.workflows.update.settings import UpdateSettings


@dataclass(frozen=True)
class Update:
    """The result of an update: what it did or, after a dry run, what it would do."""

    run: Run
    classes: Sequence[str] = ()
    is_joint: bool = False
    is_held_back: bool = False  # the model scored below `min_accuracy`, or could not be exported
    forecast: Forecast | None = None


def update_run(folder: Path, asked: UpdateSettings, on_task: TaskHook | None) -> Update:
    with reopened(folder) as run:
        if not run.results.is_complete:
            raise InputError(
                f"{run.results.name} has not finished the tasks that it started with.",
                f"Go on with it first: recil resume {shlex.quote(str(folder))}",
            )
        if asked.undo:
            undo_last_task(run, asked)
            return Update(run)

        settings = validate(Settings, stored_run.changed_settings(run, asked))
        known = stored_run.stored_catalog(run, settings)
        survey = take_survey(known, settings, asked.settle_seconds)
        new, incomplete = growth.new_classes(survey, settings)
        log_survey(survey, incomplete)
        if new.classes or asked.joint_update == "now":
            return _learn(run, asked, settings, survey, new, on_task)
        result_log.info(
            f"Nothing new: {settings.data} has no class to add to the {len(known.classes)} known."
        )
        if asked.test and settings.test:
            read_labelled(Path(settings.test), known.classes)
            command = shlex.join(["recil", "evaluate", str(folder), settings.test])
            result_log.info(f"--test is scored with the next task. To score it now: {command}")
        reconsider_held_back(run, asked)
        return Update(run)


def _learn(
    run: Run,
    asked: UpdateSettings,
    settings: Settings,
    survey: Survey,
    new: Catalog,
    on_task: TaskHook | None,
) -> Update:
    results, number = run.results, len(run.results.tasks)
    is_joint = _is_joint(results, settings, asked.joint_update or settings.joint_update)
    if is_joint:
        catalog = growth.for_joint_task(survey, new, settings)
        _require_training_photos(survey, catalog)
    else:
        catalog = growth.for_incremental_task(survey, new)
    flags = _check_validation_photos(survey, catalog, asked.min_accuracy)
    setup = _set_up(run, settings, survey, catalog, is_joint)
    flags += stored_run.changed_conditions(results, setup, "updated")
    warnings = [
        text for text in map(as_text, catalog.warnings) if text not in results.data_warnings
    ]
    log_intention(number, survey, new, is_joint, warnings, asked.dry_run)

    purpose, is_meter_chosen = f"an update of {results.name}", asked.meter is not None
    if asked.dry_run:
        with opened_meter(settings.meter, setup.device, purpose) as meter:
            stored_run.check_energy_source(results, meter, is_meter_chosen)
            return Update(run, new.classes, is_joint, forecast=forecast_setup(setup, meter, number))
    with metered_job(settings.meter, setup.device, purpose) as job:
        stored_run.check_energy_source(results, job.meter, is_meter_chosen)
        pace = measure_pace(setup, first=number)
        stored = stored_run.changed_settings(run, asked)
        stored_run.relink(run)
        save_split(catalog, run.pending_split(number))
        results.status = "running"
        amend = partial(_amend, results, asked, stored, catalog, warnings)
        try:
            run = carry_out(run, setup, job, pace, on_task, flags, amend)
        except BaseException:
            if len(results.tasks) == number:
                log.warning(f"task {number} did not finish. The next update starts it again.")
            raise
    log_deployment(run, asked.min_accuracy)
    return Update(run, new.classes, is_joint, not run.results.tasks[-1].is_deployable)


def _amend(
    results: Results,
    asked: UpdateSettings,
    settings: dict[str, Any],
    catalog: Catalog,
    warnings: Sequence[str],
    record: TaskRecord,
) -> None:
    """Apply all of an update's changes to the run and the record, except for adding the task."""
    record.by_update = True
    record.held_back = record.metrics.get(metric.ACCURACY_TOP1, 0) < (asked.min_accuracy or 0)
    record.replaced_settings = {
        name: results.settings.get(name)
        for name, value in settings.items()
        if results.settings.get(name) != value
    }
    results.settings, results.increments = settings, catalog.increments
    results.synthetic_data |= catalog.source.synthetic
    results.data_warnings += warnings


def _is_joint(results: Results, settings: Settings, rule: str) -> bool:
    if rule == "now" or find_method(settings.method).always_joint:
        return True
    updates = JointUpdates.parse(rule)
    accuracy = results.tasks[-1].metrics.get(metric.ACCURACY_TOP1)
    if updates.below_percent and accuracy is None:
        log.warning(f"{rule} cannot be applied, since the last task's accuracy is unknown")
    return updates.is_due(len(results.tasks), accuracy)


def _require_training_photos(survey: Survey, catalog: Catalog) -> None:
    if depleted := growth.depleted_classes(survey.known, catalog):
        raise InputError(
            "A joint update needs the old training photos, and most or all are gone of "
            f"{name_some(depleted, most=20)}.",
            "Put them back, or give --data the folder that has them all. "
            "With --joint-update none, an incremental method learns new classes without them.",
        )


def _check_validation_photos(
    survey: Survey, catalog: Catalog, min_accuracy: float | None
) -> list[str]:
    """Return flags for validation photos that are gone or changed.

    Raise `InputError` if none is left, or if a class has none and `min_accuracy` must be checked.
    """
    validated = {photo.class_name for photo in survey.here(catalog.val)}
    lacking = [name for name in catalog.classes if name not in validated]
    cause = f"no validation photo is left of {name_some(lacking, most=20)}"
    if not validated or (lacking and min_accuracy):
        raise InputError(
            f"The new model's accuracy could not be checked: {cause}.",
            "Put them back, or give --data the folder that has them."
            + (" Or leave --min-accuracy out." if validated else ""),
        )
    gone, edited = survey.gone(catalog.val), survey.edited(survey.known.val)
    flags = [f"{len(edited):,} of the old validation photos have changed"] if edited else []
    if lacking:
        return [f"the accuracy on all classes is unknown: {cause}", *flags]
    return [f"{len(gone):,} of the old validation photos are gone", *flags] if gone else flags


def _set_up(
    run: Run, settings: Settings, survey: Survey, catalog: Catalog, is_joint: bool
) -> Setup:
    rows = rows_of(survey.stored)
    if not is_joint:
        rows |= stored_run.rows_of_lost_exemplars(run, catalog, settings, survey.stored)
    # List the joint tasks by number, since each update may have used another rule.
    joint = [task.task for task in run.results.tasks if task.kind == "joint"]
    if is_joint:
        joint.append(len(run.results.tasks))
    settings = settings.model_copy(update={"joint_update": str(JointUpdates(tuple(joint)))})
    evaluable = replace(catalog, val=survey.here(catalog.val))
    setup = stored_run.stored_setup(run, settings, choose_device(settings.device), evaluable, rows)
    if setup.method_type.keeps_exemplars:
        check_memory(settings, len(catalog.classes), "Start a new run with a --memory-total of")
    return with_test_photos(setup)
