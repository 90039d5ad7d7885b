"""Finds what has changed in a run's data, and has it learned as one more task."""

import shlex
from pathlib import Path
from typing import Any

from recil.config.commands import UpdateSettings
from recil.config.declared import MODEL
from recil.config.resolve import refuse_unused_threshold_options
from recil.config.settings import Settings, settings_of_kind
from recil.data.catalog import AnySettings
from recil.data.framing import framing_of
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import open_store
from recil.errors import InputError, explaining_memory
from recil.logs import log, result_log
from recil.publishing.study import restore_link
from recil.recording.bookkeeping import publish, reopened, save_and_deploy
from recil.reports import update_messages
from recil.runs.folder import Run
from recil.runs.results import TaskHook
from recil.runs.stored_run import changed_settings
from recil.runs.versions import repair_model, require_checkpoint
from recil.updates.changes import find_changes
from recil.updates.request import StationOptions, Update, UpdateRequest
from recil.updates.rollback import reconsider_held_back, undo_last_task


@using_pixels()
@explaining_memory()
def update_run(
    folder: Path,
    asked: UpdateSettings,
    on_task: TaskHook | None,
    station: StationOptions | None = None,
) -> Update:
    """Bring a run up to date with its photos and with the options that are `asked` for."""
    with reopened(folder) as run:
        run.results.require_trained_by_recil()
        if run.results.is_domain_incremental:
            raise InputError(
                f"{run.results.name} is domain-incremental, and an update adds no context.",
                "Start a new run with the further contexts.",
            )
        if not run.results.is_complete:
            raise InputError(
                f"{run.results.name} has not finished the tasks that it started with.",
                f"Go on with it first: recil resume {shlex.quote(str(folder))}",
            )

        has_model = repair_model(run)
        if asked.undo:
            return Update(undo_last_task(run, asked))
        if station:
            restore_link(run)
        elif not asked.dry_run:  # first, so that even a refused update leaves MLflow right
            publish(run)

        stored_settings = changed_settings(run, asked)
        settings = settings_of_kind(run.results.kind, stored_settings)
        if station:  # its meter may be down today, or be another than the office's
            stored_settings["meter"] = run.results.settings["meter"]
        if asked.effort and "effort" not in type(settings).model_fields:
            raise InputError("--effort applies only to a run of `learn`.", "Leave it out.")
        refuse_unused_threshold_options(asked.model_dump(exclude_none=True), settings)
        changes = find_changes(run, asked, settings)
        update_messages.log_survey(
            run, changes.survey, changes.removed, changes.incomplete, changes.warnings
        )

        update = None
        is_due = not has_model or _asks_for_new_model(run, asked, settings)
        if changes or is_due:
            # Imported here, so that an update with nothing to learn is over at once.
            from recil.updates.learning import learn_changes

            if run.is_served:
                settings = _without_absent_folders(settings, asked)
            baseline = station.baseline if station else None
            request = UpdateRequest(asked, settings, stored_settings, baseline)
            update = learn_changes(run, request, changes, is_due, on_task)
        if not asked.dry_run:
            open_store(framing_of(settings)).forget({photo.digest for photo in changes.forgotten})
        if update is None:
            update = _update_without_task(run, asked, stored_settings)
        update_messages.log_lingering(update.run)
        return update


def _without_absent_folders(settings: AnySettings, asked: UpdateSettings) -> AnySettings:
    """Leave out the remembered photos that a station's copy of the run lacks, for this update."""
    absent: dict[str, None] = {}
    for name in ("test", "threshold_photos"):
        folder = getattr(settings, name)
        if folder and not getattr(asked, name) and not Path(folder).exists():
            log.warning(f"{folder} is not here, so the new model is not checked on its photos")
            absent[name] = None
    return settings.model_copy(update=absent)


def _asks_for_new_model(run: Run, asked: UpdateSettings, settings: Settings) -> bool:
    """Return whether the options call for a task, even if no photo has changed."""
    if asked.joint_update == "now":
        return True
    if asked.max_error is not None and update_messages.lacks_its_limit(run):
        return True
    earlier = run.results.typed_settings
    names = settings.names_with(MODEL)
    return any(getattr(settings, name) != getattr(earlier, name) for name in names)


def _update_without_task(
    run: Run, asked: UpdateSettings, stored_settings: dict[str, Any]
) -> Update:
    """Do what needs no learning: store the remembered options, and reconsider a held-back model."""
    require_checkpoint(run)
    result_log.info("Nothing new to learn.")
    if asked.test not in (None, "none"):
        command = shlex.join(["recil", "evaluate", str(run.folder), str(asked.test)])
        log.warning(f"--test is used and remembered only with a task. To score it now: {command}")
    remembered = {name: stored_settings[name] for name in ("deleted", "keep_models")}
    is_stored = remembered.items() <= run.results.settings.items()
    if not (is_stored or asked.dry_run):
        run.results.settings |= remembered
        save_and_deploy(run)
        publish(run)
    reconsider_held_back(run, asked)
    return Update(run)
