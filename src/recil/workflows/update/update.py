"""Learns what has changed in a run's data, as one iteration of the paper's Algorithm 1."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recil.config.declared import MODEL
from recil.config.resolve import require_thresholds
from recil.config.settings import Settings
from recil.data.framing import framing_of
from recil.data.layout import as_text
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import open_store
from recil.experiment.stopping import reopened
from recil.experiment.stored_run import changed_settings, relink
from recil.runs.folder import Run
from recil.runs.frames import frame_shape, warn_of_other_frames
from recil.runs.results import ClassChanges, TaskHook
from recil.runs.versions import commit, repair_model, require_checkpoint
from recil.support.errors import InputError, explaining_memory
from recil.support.logs import log, result_log
from recil.support.validation import validate
from recil.workflows.update import messages
from recil.workflows.update.changes import Changes, find_changes
from recil.workflows.update.rollback import publish, reconsider_held_back, undo_last_task
from recil.workflows.update.settings import UpdateSettings

if TYPE_CHECKING:
    from recil.energy.baseline import Baseline
    from recil.experiment.forecast.forecast import Forecast


@dataclass(frozen=True)
class Update:
    """The result of an update: what it did or, after a dry run, what it would do."""

    run: Run
    classes: Sequence[str] = ()
    is_joint: bool = False
    forecast: "Forecast | None" = None
    changes: ClassChanges = field(default_factory=ClassChanges)  # to the classes that it had
    has_task: bool = False  # whether it added a task to the run

    @property
    def is_held_back(self) -> bool:
        """Whether the last model has failed the gate, or could not be exported."""
        return not self.run.results.tasks[-1].is_deployable


@dataclass(frozen=True)
class Station:
    """An operator is waiting, so the update skips the idle baseline and tells MLflow last."""

    baseline: "Baseline | None" = None  # the idle power that the station has measured


@using_pixels()
@explaining_memory()
def update_run(
    folder: Path, asked: UpdateSettings, on_task: TaskHook | None, station: Station | None = None
) -> Update:
    with reopened(folder) as run:
        if not run.results.is_complete:
            raise InputError(
                f"{run.results.name} has not finished the tasks that it started with.",
                f"Go on with it first: recil resume {shlex.quote(str(folder))}",
            )
        has_model = repair_model(run)
        if asked.undo:
            return Update(undo_last_task(run, asked))
        if station:
            relink(run)
        elif not asked.dry_run:  # first, so that even a refused update leaves MLflow right
            publish(run)
        stored = changed_settings(run, asked)
        settings, recipe = validate(Settings, stored), run.results.recipe
        if station:  # its meter may be down today, or be another than the office's
            stored["meter"] = recipe.meter
        require_thresholds(asked.model_dump(exclude_none=True), settings)
        changes = find_changes(run, asked, settings)
        messages.log_survey(changes, run)
        is_due = asked.joint_update == "now" or not has_model
        is_due |= asked.max_error is not None and messages.lacks_its_limit(run)
        is_due |= any(
            getattr(settings, one) != getattr(recipe, one) for one in Settings.names_with(MODEL)
        )
        update = None
        if changes or is_due:
            update = _learn(
                run, asked, settings, stored, changes, is_due, on_task, station or Station()
            )
        if not asked.dry_run:
            open_store(framing_of(settings)).forget({photo.digest for photo in changes.forgotten})
        update = update or _without_task(run, asked, stored)
        messages.log_lingering(update.run)
        return update


def _learn(
    run: Run,
    asked: UpdateSettings,
    settings: Settings,
    stored: dict[str, Any],
    changes: Changes,
    is_due: bool,
    on_task: TaskHook | None,
    station: Station,
) -> Update | None:
    """Learn the changes as one task. Return None if the run's method can take none of them."""
    # Imported here, so that an update with nothing to learn is over at once.
    from recil.experiment.conditions import changed_conditions, check_energy_source
    from recil.experiment.forecast.dry_run import forecast_with
    from recil.experiment.job import metered_job
    from recil.experiment.learner import learner_type
    from recil.experiment.metering import opened_meter
    from recil.experiment.task_loop import working_on
    from recil.workflows.update.gate import find_reasons_to_hold_back
    from recil.workflows.update.next_task import inputs_of, next_task, validation_flags

    results = run.results
    task = next_task(run, asked, settings, changes)
    if not (task.changes or is_due):
        return None
    inputs, kind = inputs_of(task, run, settings), learner_type(settings)
    flags, catalog = validation_flags(inputs, asked.has_floor), inputs.catalog
    learner, gpu = kind.for_stored_run(run, inputs), kind.gpu_for(settings)
    flags += changed_conditions(results, learner, gpu, "updated")
    warnings = [
        text for text in map(as_text, catalog.warnings) if text not in results.data_warnings
    ]
    if not asked.effort:
        store, fresh = open_store(framing_of(settings)), [*task.changes.added, *changes.new.photos]
        warn_of_other_frames(run, (frame_shape(store.read(inputs.rows[one.file])) for one in fresh))
    update = Update(run, changes.new.classes, task.is_joint, changes=task.changes.counts)
    messages.log_intention(len(results.tasks), task.changes, task.is_joint, warnings, asked.dry_run)

    purpose, is_meter_chosen = f"an update of {results.name}", asked.meter is not None
    if asked.dry_run:
        with opened_meter(settings.meter, gpu, purpose) as meter:
            check_energy_source(results, meter, is_meter_chosen)
            if not (task.is_joint or update.classes):
                return update
            return replace(update, forecast=forecast_with(learner, meter, gpu, len(results.tasks)))
    with metered_job(settings.meter, gpu, purpose) as job:
        check_energy_source(results, job.meter, is_meter_chosen)
        job.baseline = station.baseline
        job.start_gpu(settings)
        with working_on(run, learner, job, on_task) as loop:
            learned = loop.learn(task.is_joint, flags)
            record, earlier = learned.record, results.settings
            record.by_update, record.changes = True, update.changes
            record.findings = find_reasons_to_hold_back(run, learned, inputs, asked)
            record.held_back = bool(record.findings)
            record.replaced_settings = {
                name: earlier[name] for name in stored if earlier[name] != stored[name]
            }
            is_exact = kind.fits_head(settings) and not settings.method_settings.get("tune")
            if not (task.is_joint or is_exact):
                trained = (one.class_name for one in task.changes.removed if one.split == "train")
                record.lingering_photos = Counter(results.tasks[-1].lingering_photos) + Counter(
                    trained
                )
            results.settings, results.increments = (
                stored,
                [*results.increments, catalog.increments[-1]],
            )
            results.synthetic_data |= catalog.source.synthetic
            results.data_warnings += warnings
            loop.commit(record)
    run = Run.open(run.folder)
    messages.log_new_classes(record)
    messages.log_deployment(run, asked.min_accuracy)
    return replace(update, run=run, has_task=True)


def _without_task(run: Run, asked: UpdateSettings, stored: dict[str, Any]) -> Update:
    require_checkpoint(run)
    result_log.info("Nothing new to learn.")
    if asked.test not in (None, "none"):
        command = shlex.join(["recil", "evaluate", str(run.folder), str(asked.test)])
        log.warning(f"--test is used and remembered only with a task. To score it now: {command}")
    remembered = run.results.settings | {name: stored[name] for name in ("deleted", "keep_models")}
    if remembered != run.results.settings and not asked.dry_run:
        run.results.settings = remembered
        commit(run)
        publish(run)
    reconsider_held_back(run, asked)
    return Update(run)
