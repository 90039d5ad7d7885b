"""One turn of the paper's Algorithm 1: learn the classes that the data has gained."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from recil.config.joint_updates import JointUpdates
from recil.config.routine_settings import UpdateSettings
from recil.config.settings import Settings
from recil.config.validation import validate
from recil.data import growth
from recil.data.catalog import Catalog
from recil.data.ingestion import rows_of
from recil.data.layout import as_text
from recil.data.survey import Survey, take_survey
from recil.errors import InputError, name_some
from recil.methods.registry import find_method
from recil.pipeline import stored_run
from recil.pipeline.deployment import reconsider_held_back, undo_last_task
from recil.pipeline.dry_run import forecast_setup
from recil.pipeline.metering import opened_meter
from recil.pipeline.pace import measure_pace
from recil.pipeline.run import carry_out
from recil.pipeline.setup import Setup, check_memory
from recil.pipeline.stopping import reopened
from recil.runs.folder import Run
from recil.runs.forecast import Forecast
from recil.runs.results import Results, TaskRecord
from recil.runs.split_file import save_split
from recil.terminal.console import progress_bar, say, warn
from recil.terminal.update import print_deployment, print_intention, print_survey
from recil.training.device import choose_device


@dataclass(frozen=True)
class Update:
    """What an update did. After a dry run, what it would do."""

    run: Run
    classes: Sequence[str] = ()
    is_joint: bool = False
    is_held_back: bool = False  # its model ended below `min_accuracy`, or could not be exported
    forecast: Forecast | None = None


def update_run(folder: Path, asked: UpdateSettings) -> Update:
    with reopened(folder) as run:
        if not run.results.is_complete:
            raise InputError(
                f"{run.results.name} has not finished its own tasks.",
                f"Go on with it first: recil resume {shlex.quote(str(folder))}",
            )
        if asked.undo:
            undo_last_task(run, asked)
            return Update(run)

        settings = validate(Settings, stored_run.changed_settings(run, asked))
        known = stored_run.stored_catalog(run, settings)
        survey = take_survey(known, settings, asked.settle_seconds, progress_bar)
        new, incomplete = growth.new_classes(survey, settings, progress_bar)
        print_survey(survey, incomplete)
        if new.classes or asked.joint_update == "now":
            return _learn(run, asked, settings, survey, new)
        say(f"Nothing new: {settings.data} has no class to learn, beyond {len(known.classes)}.")
        reconsider_held_back(run, asked)
        return Update(run)


def _learn(
    run: Run, asked: UpdateSettings, settings: Settings, survey: Survey, new: Catalog
) -> Update:
    results, number = run.results, len(run.results.tasks)
    is_joint = _is_joint(results, settings, asked.joint_update or settings.joint_update)
    if is_joint:
        catalog = growth.for_joint_task(survey, new, settings, progress_bar)
        _require_training_photos(survey, catalog)
    else:
        catalog = growth.for_incremental_task(survey, new)
    flags = _check_validation_photos(survey, catalog, asked.min_accuracy)
    setup = _set_up(run, settings, survey, catalog, is_joint)
    flags += stored_run.changed_conditions(results, setup, "updated")
    warnings = [
        text for text in map(as_text, catalog.warnings) if text not in results.data_warnings
    ]
    print_intention(number, survey, new, is_joint, warnings, asked.dry_run)

    with opened_meter(settings.meter, setup.device, f"an update of {results.name}") as meter:
        stored_run.check_energy_source(results, meter, is_chosen=asked.meter is not None)
        if asked.dry_run:
            return Update(run, new.classes, is_joint, forecast=forecast_setup(setup, meter, number))
        pace = measure_pace(setup, first=number)
        stored = stored_run.changed_settings(run, asked)
        stored_run.relink(run)
        save_split(catalog, run.pending_split(number))
        results.status = "running"
        amend = partial(_amend, results, asked, stored, catalog, warnings)
        try:
            run = carry_out(run, setup, meter, pace, flags, amend)
        except BaseException:
            if len(results.tasks) == number:
                say(f"Task {number} is not learned. The next update starts it again.")
            raise
    print_deployment(run, asked.min_accuracy)
    return Update(run, new.classes, is_joint, not run.results.tasks[-1].is_deployable)


def _amend(
    results: Results,
    asked: UpdateSettings,
    settings: dict[str, Any],
    catalog: Catalog,
    warnings: Sequence[str],
    record: TaskRecord,
) -> None:
    """All that an update changes in a run, besides adding its task."""
    record.by_update = True
    record.held_back = record.metrics.get("accuracy/top1", 0) < (asked.min_accuracy or 0)
    record.replaced_settings = {
        name: value for name, value in results.settings.items() if settings[name] != value
    }
    results.settings, results.increments = settings, catalog.increments
    results.synthetic_data |= catalog.source.synthetic
    results.data_warnings += warnings


def _is_joint(results: Results, settings: Settings, rule: str) -> bool:
    if rule == "now" or find_method(settings.method).always_joint:
        return True
    updates, accuracy = JointUpdates.parse(rule), results.tasks[-1].metrics.get("accuracy/top1")
    if updates.below_percent and accuracy is None:
        warn(f"{rule} cannot be applied, since the last task's accuracy is unknown")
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
    """Flags for what cannot be evaluated as before."""
    validated = {photo.class_name for photo in survey.here(catalog.val)}
    lacking = [name for name in catalog.classes if name not in validated]
    cause = f"no validation photo is left of {name_some(lacking, most=20)}"
    if not validated or (lacking and min_accuracy):
        raise InputError(
            f"The new model's accuracy could not be checked: {cause}.",
            "Put them back, or give --data the folder that has them."
            + " Or leave --min-accuracy out." * bool(validated),
        )
    gone, edited = survey.gone(catalog.val), survey.edited(survey.known.val)
    flags = [f"{len(edited):,} of the old validation photos have changed"] * bool(edited)
    if lacking:
        return [f"the accuracy on all classes is unknown: {cause}", *flags]
    return [f"{len(gone):,} of the old validation photos are gone"] * bool(gone) + flags


def _set_up(
    run: Run, settings: Settings, survey: Survey, catalog: Catalog, is_joint: bool
) -> Setup:
    rows = rows_of(survey.stored)
    if not is_joint:
        rows |= stored_run.rows_of_lost_exemplars(run, catalog, settings, survey.stored)
    # By their numbers, whichever rules called for them.
    tasks = run.results.tasks
    joint = [task.task for task in tasks if task.kind == "joint"] + [len(tasks)] * is_joint
    settings = settings.model_copy(update={"joint_update": str(JointUpdates(tuple(joint)))})
    evaluable = replace(catalog, val=survey.here(catalog.val))
    setup = stored_run.stored_setup(run, settings, choose_device(settings.device), evaluable, rows)
    if setup.method_type.keeps_exemplars:
        check_memory(settings, len(catalog.classes), "Start a new run with a --memory-total of")
    return setup
