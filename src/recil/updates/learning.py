"""Learns an update's changes as one task: plan it, learn it, pass it through the gate, commit."""

from dataclasses import replace

from recil.config.settings import ClassifierSettings
from recil.data.framing import framing_of
from recil.data.layout import as_text
from recil.data.pixel_store import open_store
from recil.energy.sources import opened_meter
from recil.inference.frames import frame_shape, warn_of_unusual_frame_shapes
from recil.logs import reporting_progress
from recil.recording.conditions import changed_conditions, check_energy_source
from recil.recording.job import metered_job
from recil.recording.recorder import RunChanges, recording
from recil.reports import update_messages
from recil.runner.dry_run import forecast_pipeline
from recil.runner.pipelines import Pipeline, stored_pipeline
from recil.runs.folder import Run
from recil.runs.forecast import Forecast
from recil.runs.results import TaskHook
from recil.updates.changes import Changes
from recil.updates.classifier_task import plan_classifier_task
from recil.updates.gate import find_reasons_to_hold_back
from recil.updates.next_task import NextTask, validation_flags
from recil.updates.request import Update, UpdateRequest


def learn_changes(
    run: Run, request: UpdateRequest, changes: Changes, is_due: bool, on_task: TaskHook | None
) -> Update | None:
    """Learn the changes. Return None if the method can take none, and no task `is_due` anyway."""
    asked = request.asked
    results = run.results
    task = _plan_task(run, request, changes, is_due)
    if task is None:
        return None

    catalog = task.inputs.catalog
    flags = validation_flags(task.inputs, asked.has_min_accuracy)
    pipeline = stored_pipeline(run, task.inputs)
    flags += changed_conditions(results, pipeline.environment(), request.stored_settings, "updated")
    warnings = [as_text(warning) for warning in catalog.warnings]
    warnings = [warning for warning in warnings if warning not in results.data_warnings]
    if not asked.effort:
        _warn_of_other_frames(run, task)
    update = Update(run, changes.new.classes, task.is_joint, changes=task.changes.counts)
    update_messages.log_intention(
        number=len(results.tasks),
        new=changes.new,
        changes=update.changes,
        is_joint=task.is_joint,
        warnings=warnings,
        dry_run=asked.dry_run,
    )
    if asked.dry_run:
        return replace(update, forecast=_forecast(run, request, task, pipeline))

    run_changes = RunChanges(request.stored_settings, warnings, catalog.source.synthetic)
    with metered_job(request.settings, pipeline.gpu, f"an update of {results.name}") as job:
        check_energy_source(results, job.meter, is_chosen=asked.meter is not None)
        job.baseline = request.baseline
        job.start_gpu()
        with recording(run, job, flags) as recorder:
            with reporting_progress("Starting", 1) as progress:
                learned = pipeline.learn_task(recorder, progress)
                result = learned.assessment.result
                result.changes = update.changes
                result.lingering_photos = dict(task.lingering_photos)
                findings = find_reasons_to_hold_back(run, learned, task.inputs, asked)
                record = recorder.commit(learned.window, result, findings, run_changes)
                if on_task:
                    on_task(record)
            pipeline.finish(recorder)

    run = Run.open(run.folder)
    update_messages.log_new_classes(run.results.tasks[-1])
    update_messages.log_deployment(run, asked)
    return replace(update, run=run, has_task=True)


def _plan_task(run: Run, request: UpdateRequest, changes: Changes, is_due: bool) -> NextTask | None:
    if isinstance(request.settings, ClassifierSettings):
        return plan_classifier_task(run, request.asked, request.settings, changes)
    from recil.updates.method_task import plan_method_task  # it loads torch

    return plan_method_task(run, request.asked, request.settings, changes, is_due)


def _warn_of_other_frames(run: Run, task: NextTask) -> None:
    store = open_store(framing_of(task.inputs.settings))
    new_photos = [*task.changes.added, *task.changes.new.photos]
    rows = (task.inputs.rows[photo.file] for photo in new_photos)
    warn_of_unusual_frame_shapes(run, (frame_shape(store.read(row)) for row in rows))


def _forecast(
    run: Run, request: UpdateRequest, task: NextTask, pipeline: Pipeline
) -> Forecast | None:
    """Check the meter, and forecast the task if it is one that takes time."""
    purpose = f"an update of {run.results.name}"
    with opened_meter(request.settings.meter, pipeline.gpu, purpose) as meter:
        check_energy_source(run.results, meter, is_chosen=request.asked.meter is not None)
        if not (task.is_joint or task.changes.new.classes):
            return None
        return forecast_pipeline(pipeline, meter, first=len(run.results.tasks))
