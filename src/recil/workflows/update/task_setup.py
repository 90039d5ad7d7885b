"""Builds the set-up of an update's task, and checks that its model can be judged."""

from dataclasses import replace

from recil.config.joint_updates import JointUpdates
from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.ingestion import rows_of
from recil.data.photo import by_class
from recil.data.survey import Survey
from recil.experiment.setup import Setup, check_memory, check_unknown, with_test_photos
from recil.experiment.stored_setup import rows_of_lost_exemplars, stored_setup
from recil.learning.method import Method
from recil.runs.folder import Run
from recil.support.errors import InputError, name_some
from recil.training.device import choose_device
from recil.workflows.update.messages import (
    how_to_retire,
)
from recil.workflows.update.next_task import NextTask


def check_validation_photos(survey: Survey, catalog: Catalog, has_gate: bool) -> list[str]:
    """Return flags for validation photos that are gone or changed.

    Raise `InputError` if none is left, or if a class has none and a gate must check it.
    """
    val = [photo for photo in catalog.val if photo.class_name not in catalog.retired]
    validated = {photo.class_name for photo in survey.here(val)}
    lacking = [name for name in catalog.classes if name not in validated | {*catalog.retired}]
    cause = f"no validation photo is left of {name_some(lacking, most=20)}"
    if not validated or (lacking and has_gate):
        raise InputError(
            f"The new model's accuracy could not be checked: {cause}.",
            f"Put them back, or give --data the folder that has them. {how_to_retire(lacking)}",
        )
    gone, edited = survey.gone(val), survey.edited(survey.known.val)
    flags = [f"{len(edited):,} of the old validation photos have changed"] if edited else []
    if lacking:
        return [f"the accuracy on all classes is unknown: {cause}", *flags]
    return [f"{len(gone):,} of the old validation photos are gone", *flags] if gone else flags


def set_up_task(run: Run, settings: Settings, survey: Survey, task: NextTask) -> Setup:
    rows, catalog = rows_of(survey.stored), task.catalog
    if not task.is_joint:
        rows |= rows_of_lost_exemplars(run, survey.known, settings, survey.stored)
    # List the joint tasks by number, since each update may have used another rule.
    joint = [one.task for one in run.results.tasks if one.kind == "joint"]
    if task.is_joint:
        joint.append(len(run.results.tasks))
    settings = settings.model_copy(update={"joint_update": str(JointUpdates(tuple(joint)))})
    val = [photo for photo in survey.here(catalog.val) if photo.class_name not in catalog.retired]
    device = choose_device(settings.device)
    setup = stored_setup(run, settings, device, replace(catalog, val=val), rows)
    if setup.method_type.keeps_exemplars:
        check_memory(settings, len(catalog.classes), "Start a new run with a --memory-total of")
    check_unknown(settings, catalog)
    _require_photos_for_novelty(setup, survey)
    return with_test_photos(replace(setup, revision=task.revision))


def _require_photos_for_novelty(setup: Setup, survey: Survey) -> None:
    """Refuse if a class has nothing left that the novelty score could be fitted to."""
    method = setup.method_type
    keeps_something = (
        method.keeps_exemplars or method.class_statistics is not Method.class_statistics
    )
    catalog, present = setup.catalog, by_class(survey.here(setup.catalog.photos))
    lacking = [name for name in catalog.classes if not (present[name] or name in catalog.retired)]
    if lacking and setup.settings.unknown and not keeps_something:
        raise InputError(
            f"To tell unknown parts, {setup.settings.method} needs photos of {name_some(lacking)}.",
            f"Put them back, or give --unknown false. {how_to_retire(lacking)}",
        )
