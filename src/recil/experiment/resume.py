"""Resumes a run after its last finished task."""

from pathlib import Path

from recil.config.joint_updates import JointUpdates
from recil.config.settings import ResumeSettings, Settings
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.ingestion import name_faults, rows_of
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import decode_photos
from recil.experiment import stored_run
from recil.experiment.forecast.pace import measure_pace
from recil.experiment.job import metered_job
from recil.experiment.messages import warn_of_findings
from recil.experiment.method_lookup import find_method
from recil.experiment.repair import mend_model, require_checkpoint
from recil.experiment.run import carry_out
from recil.experiment.setup import with_test_photos
from recil.experiment.stopping import reopened
from recil.experiment.stored_setup import (
    changed_conditions,
    check_energy_source,
    rows_of_lost_exemplars,
    stored_setup,
)
from recil.runs.folder import Run
from recil.runs.results import TaskHook
from recil.runs.tracking.publisher import Publisher
from recil.support.errors import InputError, name_some
from recil.support.logs import log, result_log
from recil.support.validation import validate
from recil.training.device import choose_device, explaining_memory


@using_pixels()
@explaining_memory()
def resume_run(
    folder: Path, changes: ResumeSettings, publishes: bool = True, on_task: TaskHook | None = None
) -> Run:
    with reopened(folder) as run:
        results = run.results
        mend_model(run, changes)
        require_checkpoint(run)
        if publishes:
            stored_run.relink(run)
        if results.is_complete:
            result_log.info(f"{results.title} has finished all its tasks.")
            Publisher().close(run)
            run.save()
            warn_of_findings(run)
            return run

        stored = stored_run.changed_settings(run, changes)
        settings = validate(Settings, stored)
        device = choose_device(settings.device)
        with metered_job(settings.meter, device, f"the run {results.name}") as job:
            check_energy_source(results, job.meter, is_chosen=changes.meter is not None)
            catalog = stored_run.stored_catalog(run, settings)
            rows, flags = _find_photos(run, catalog, settings)
            setup = stored_setup(run, settings, device, catalog, rows)
            setup = with_test_photos(setup)
            flags += changed_conditions(results, setup, "resumed")
            job.start_device(settings, device)
            pace = measure_pace(setup) if setup.takes_steps else None
            log.info(f"Resuming {results.title} at task {len(results.tasks)}, on {setup.computing}")
            results.settings, results.status = stored, "running"
            return carry_out(run, setup, job, pace, on_task, flags)


def _find_photos(
    run: Run, catalog: Catalog, settings: Settings
) -> tuple[dict[str, int], list[str]]:
    """Return each photo file's row in the pixel store, and flags for the remaining tasks."""
    stored, faults = decode_photos(catalog.source, catalog.photos, framing_of(settings))
    exemplars = rows_of_lost_exemplars(run, catalog, settings, stored)
    left = range(len(run.results.tasks), len(catalog.increments))
    updates = JointUpdates.parse(settings.joint_update)
    retrains = find_method(settings.method).always_joint or updates.may_be_due(left)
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
    return rows_of(stored) | exemplars, flags
