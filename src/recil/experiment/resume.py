"""Resumes a run after its last finished task."""

from dataclasses import replace
from pathlib import Path

from recil.config.joint_updates import JointUpdates
from recil.config.settings import ResumeSettings, Settings
from recil.data.framing import framing_of
from recil.data.ingestion import name_faults
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import decode_photos, rows_of
from recil.experiment import stored_run
from recil.experiment.conditions import changed_conditions, check_energy_source
from recil.experiment.inputs import Inputs, with_test_photos
from recil.experiment.job import metered_job
from recil.experiment.learner import learner_type
from recil.experiment.messages import warn_of_findings
from recil.experiment.stopping import reopened
from recil.experiment.task_loop import working_on
from recil.runs.folder import Run
from recil.runs.results import TaskHook
from recil.runs.tracking.publisher import Publisher
from recil.runs.versions import repair_model, require_checkpoint, require_model
from recil.support.errors import InputError, explaining_memory, name_some
from recil.support.logs import log, result_log
from recil.support.validation import validate


@using_pixels()
@explaining_memory()
def resume_run(
    folder: Path, changes: ResumeSettings, publishes: bool = True, on_task: TaskHook | None = None
) -> Run:
    with reopened(folder) as run:
        results = run.results
        (require_model if results.is_complete else repair_model)(run)
        require_checkpoint(run)
        if publishes:
            stored_run.relink(run)
        if results.is_complete:
            result_log.info(f"{results.title} has finished all its tasks.")
            Publisher().close(run)
            warn_of_findings(run)
            return run

        stored = stored_run.changed_settings(run, changes)
        settings = validate(Settings, stored)
        kind = learner_type(settings)
        with metered_job(settings.meter, kind.gpu_for(settings), f"the run {results.name}") as job:
            check_energy_source(results, job.meter, is_chosen=changes.meter is not None)
            inputs, flags = _find_photos(run, settings)
            learner = kind.for_stored_run(run, with_test_photos(inputs))
            flags += changed_conditions(results, learner, job.gpu, "resumed")
            job.start_gpu(settings)
            learner.rehearse()
            log.info(
                f"Resuming {results.title} at task {len(results.tasks)}, on {learner.computing}"
            )
            results.settings = stored
            with working_on(run, learner, job, on_task) as loop:
                loop.learn_the_rest(flags)
            return Run.open(folder)


def _find_photos(run: Run, settings: Settings) -> tuple[Inputs, list[str]]:
    """Return the inputs of the remaining tasks, and flags for those tasks."""
    catalog = stored_run.stored_catalog(run, settings)
    stored, faults = decode_photos(catalog.source, catalog.photos, framing_of(settings))
    exemplars = stored_run.rows_of_lost_exemplars(run, catalog, settings, stored)
    left = range(len(run.results.tasks), len(catalog.increments))
    retrains = JointUpdates.parse(settings.joint_update).may_be_due(left) or learner_type(
        settings
    ).always_joint(settings)
    learned = {name for task in run.results.tasks for name in task.classes}
    needed = [photo for photo in catalog.train if retrains or photo.class_name not in learned]
    needed = [photo for photo in needed + catalog.val if photo.file not in exemplars]
    if missing := {photo.file: faults[photo.file] for photo in needed if photo.file in faults}:
        raise InputError(
            f"The tasks that are left need these photos of {settings.data} ({len(missing):,}): "
            f"{name_faults(missing)}.",
            "Put them back, or give --data the folder where the run's photos are now.",
        )
    changed = [one.file for one in needed if one.digest not in (None, stored[one.file].digest)]
    if changed:
        log.warning(
            f"photos have changed since the run began ({len(changed):,}): {name_some(changed)}"
        )
    flags = ["resumed with photos that had changed"] if changed else []
    if changed:
        digests = {one.file: stored[one.file].digest for one in needed}
        train, val = (
            [replace(one, digest=digests.get(one.file, one.digest)) for one in photos]
            for photos in (catalog.train, catalog.val)
        )
        catalog = replace(catalog, train=train, val=val)
    return Inputs(settings, catalog, rows_of(stored) | exemplars), flags
