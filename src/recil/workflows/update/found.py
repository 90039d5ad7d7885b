"""Finds what an update has to learn. That needs no torch, so finding nothing is cheap."""

from typing import NamedTuple

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.survey import Survey, take_survey
from recil.experiment import stored_run
from recil.runs.folder import Run
from recil.runs.results import ClassChanges
from recil.support.errors import InputError
from recil.workflows.update import growth
from recil.workflows.update.classes import renames, require_no_merge, with_names, with_retirements
from recil.workflows.update.messages import (
    log_survey,
)
from recil.workflows.update.settings import UpdateSettings


class Found(NamedTuple):
    survey: Survey
    new: Catalog  # the new classes
    changes: ClassChanges  # those that the options ask for
    is_asked: bool  # whether the options call for a task, whatever the photos are


def find_changes(run: Run, asked: UpdateSettings, settings: Settings) -> Found | None:
    """Compare the data and the options with the run. Return None if there is nothing to learn."""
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
    has_new_settings = any(
        getattr(settings, name) != getattr(recipe, name) for name in stored_run.MODEL_SETTINGS
    )
    is_asked = bool(
        renamed or retired or restored or has_new_settings or asked.joint_update == "now"
    )
    if not (is_asked or new.classes or survey.of_known_classes or survey.moved([])):
        return None
    changes = ClassChanges(retired=retired, restored=restored, renamed=renamed)
    return Found(survey, new, changes, is_asked)
