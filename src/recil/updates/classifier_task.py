"""Plans the update of a classifier, which can take every change exactly."""

from dataclasses import replace

from recil.config.commands import UpdateSettings
from recil.config.settings import ClassifierSettings
from recil.data.catalog import Catalog
from recil.data.inputs import with_test_photos
from recil.data.photo import by_class
from recil.data.taught import is_taught
from recil.errors import InputError
from recil.reports.update_messages import by_class_in_words
from recil.runs.folder import Run
from recil.runs.versions import has_checkpoint, require_checkpoint
from recil.updates.changes import Changes
from recil.updates.next_task import (
    PUT_THEM_BACK,
    NextTask,
    gone_training_photos,
    is_joint_due,
    require_most_photos,
    task_inputs,
    warn_of_unlearning,
)


def plan_classifier_task(
    run: Run, asked: UpdateSettings, settings: ClassifierSettings, changes: Changes
) -> NextTask:
    """Decide whether the task starts from the pixels, and check that it has what it needs."""
    fitted_to = ("effort", "deploy_precision")
    is_joint = is_joint_due(run, asked, settings, changes, fitted_to)
    if not is_joint:
        require_checkpoint(run)

    catalog = changes.catalog()
    gone = gone_training_photos(changes, catalog)
    needs_pixels = is_joint and not (gone and _has_usable_features(run, settings))
    if needs_pixels:
        require_most_photos(catalog, gone)
        if gone and settings.deleted == "keep":
            named = by_class_in_words(gone)
            raise InputError(
                f"This update would unlearn photos that are gone but kept: {named}.",
                f"{PUT_THEM_BACK} To go on without them, add --deleted forget.",
            )
        warn_of_unlearning(gone)
        catalog = changes.catalog(needs_pixels=True)

    has_data = not all(map(is_taught, changes.survey.stored))
    if run.is_served and not has_data:
        catalog = _cross_validated(catalog)
    inputs = task_inputs(run, settings, changes, catalog, is_joint)
    return NextTask(changes, is_joint, with_test_photos(inputs))


def _cross_validated(catalog: Catalog) -> Catalog:
    """Do without the data's validation photos. The run has features only of its training photos."""
    taught = [replace(photo, split="train") for photo in catalog.val if is_taught(photo.file)]
    members = by_class([*catalog.train, *taught])
    train = [photo for name in catalog.classes for photo in members[name]]
    return replace(catalog, train=train, val=[], is_cross_validated=True)


def _has_usable_features(run: Run, settings: ClassifierSettings) -> bool:
    """Return whether even a joint task can use the stored features, and so needs no old photo."""
    last = run.results.tasks[-1]
    stays_in_fp32 = settings.deploy_precision == last.precision == "fp32"
    keeps_effort = settings.effort == run.results.settings["effort"]
    return stays_in_fp32 and keeps_effort and has_checkpoint(run, last)
