"""Resumes a run after its last finished task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from recil.config.schedules import JointUpdates
from recil.config.settings import ResumeSettings, Settings, settings_of_kind
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.ingestion import name_faults
from recil.data.inputs import Inputs, with_test_photos
from recil.data.photo import Photo
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import decode_photos, rows_of
from recil.errors import InputError, explaining_memory, list_some
from recil.logs import log, result_log
from recil.publishing.publisher import Publisher
from recil.publishing.study import restore_link
from recil.recording.bookkeeping import reopened
from recil.recording.conditions import changed_conditions, check_energy_source
from recil.recording.job import metered_job
from recil.recording.recorder import recording
from recil.reports.task_messages import warn_of_ending
from recil.runner.pipelines import gpu_for, is_always_joint, stored_pipeline
from recil.runs.folder import Run
from recil.runs.results import TaskHook
from recil.runs.stored_run import changed_settings, rows_of_lost_exemplars, stored_catalog
from recil.runs.versions import repair_model, require_checkpoint, require_model


@using_pixels()
@explaining_memory()
def resume_run(
    folder: Path, changes: ResumeSettings, publishes: bool = True, on_task: TaskHook | None = None
) -> Run:
    """Learn the tasks that a stopped run has left, and return the run."""
    with reopened(folder) as run:
        results = run.results
        results.require_trained_by_recil()
        if results.is_complete:
            require_model(run)
        else:
            repair_model(run)
        require_checkpoint(run)
        if publishes:
            restore_link(run)
        if results.is_complete:
            result_log.info(f"{results.title} has finished all its tasks.")
            Publisher().close(run)
            warn_of_ending(run)
            return run

        stored_settings = changed_settings(run, changes)
        settings = settings_of_kind(results.kind, stored_settings)
        with metered_job(settings, gpu_for(settings), f"the run {results.name}") as job:
            check_energy_source(results, job.meter, is_chosen=changes.meter is not None)
            inputs, flags = _remaining_inputs(run, settings)
            pipeline = stored_pipeline(run, with_test_photos(inputs))
            flags += changed_conditions(results, pipeline.environment(), stored_settings, "resumed")
            job.start_gpu()
            pipeline.rehearse()
            number = len(results.tasks)
            log.info(f"Resuming {results.title} at task {number}, on {pipeline.computing}")
            results.settings = stored_settings
            with recording(run, job, flags) as recorder:
                pipeline.learn_remaining_tasks(recorder, on_task)
            return Run.open(folder)


def _remaining_inputs(run: Run, settings: Settings) -> tuple[Inputs, list[str]]:
    """Return the inputs of the remaining tasks, and flags for those tasks."""
    catalog = stored_catalog(run, settings)
    stored, faults = decode_photos(catalog.source, catalog.photos, framing_of(settings))
    exemplar_rows = rows_of_lost_exemplars(run, catalog, settings, stored)
    needed = _needed_photos(run, catalog, settings)
    needed = [photo for photo in needed if photo.file not in exemplar_rows]
    if missing := {photo.file: faults[photo.file] for photo in needed if photo.file in faults}:
        raise InputError(
            f"The tasks that are left need these photos of {settings.data} ({len(missing):,}): "
            f"{name_faults(missing)}.",
            "Put them back, or give --data the folder where the run's photos are now.",
        )
    rows = rows_of(stored) | exemplar_rows
    digests = {photo.file: stored[photo.file].digest for photo in needed}
    changed = [photo.file for photo in needed if photo.digest not in (None, digests[photo.file])]
    if not changed:
        return Inputs(settings, catalog, rows), []
    log.warning(f"photos have changed since the run began ({len(changed):,}): {list_some(changed)}")
    train = _with_digests(catalog.train, digests)
    val = _with_digests(catalog.val, digests)
    inputs = Inputs(settings, replace(catalog, train=train, val=val), rows)
    return inputs, ["resumed with photos that had changed"]


def _needed_photos(run: Run, catalog: Catalog, settings: Settings) -> list[Photo]:
    remaining = range(len(run.results.tasks), len(catalog.increments))
    joint_updates = JointUpdates.parse(settings.joint_update)
    if joint_updates.may_be_due(remaining) or is_always_joint(settings):
        return catalog.photos
    labels = catalog.method_labels_of(catalog.train)
    unlearned = [
        photo
        for photo, label in zip(catalog.train, labels, strict=True)
        if catalog.method_labels[label].task in remaining
    ]
    return unlearned + catalog.val


def _with_digests(photos: Sequence[Photo], digests: Mapping[str, str]) -> list[Photo]:
    return [replace(photo, digest=digests.get(photo.file, photo.digest)) for photo in photos]
