"""The decisions and checks that an update's task needs, whichever kind its run is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from recil.config.commands import UpdateSettings
from recil.config.schedules import JointUpdates
from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.inputs import Inputs, check_reserved_class_names
from recil.data.photo import Photo, by_class
from recil.errors import InputError, list_some
from recil.logs import log, result_log
from recil.reports.update_messages import by_class_in_words, how_to_retire
from recil.runs.folder import Run
from recil.updates.changes import Changes

PUT_THEM_BACK = "Put them back, or give --data the folder that has them all."


class NextTask(NamedTuple):
    changes: Changes  # those that the run's method can take
    is_joint: bool
    inputs: Inputs
    # By class: photos that are taken out, but stay in the network's weights.
    lingering_photos: Mapping[str, int] = {}


def is_joint_due(
    run: Run, asked: UpdateSettings, settings: Settings, changes: Changes, fitted_to: Sequence[str]
) -> bool:
    """Return whether the update must learn all photos again.

    Args:
        fitted_to: The names of the settings that the method cannot change in any other way.
    """
    rule = asked.joint_update or settings.joint_update
    if rule == "now":
        return True
    earlier = run.results.typed_settings
    if changed := [name for name in fitted_to if getattr(settings, name) != getattr(earlier, name)]:
        option = changed[0].replace("_", "-")
        cause = f"{settings.method} must fit all photos again for another --{option}."
        if asked.joint_update == "none":
            raise InputError(cause, "Leave out --joint-update none.")
        result_log.info(cause)
        return True
    if not (changes.new.classes or changes.added):  # a new name is no reason to retrain
        return False
    joint_updates = JointUpdates.parse(rule)
    accuracy = run.results.last_accuracy
    if joint_updates.below_percent and accuracy is None:
        log.warning(f"{rule} cannot be applied, since the last task's accuracy is unknown")
    return joint_updates.is_due(len(run.results.tasks), accuracy)


def gone_training_photos(changes: Changes, catalog: Catalog) -> list[Photo]:
    """Return the photos that the model is still to know, but whose files are gone."""
    gone = changes.survey.gone(catalog.train)
    return [photo for photo in gone if photo.class_name not in catalog.retired]


def require_most_photos(catalog: Catalog, gone: Sequence[Photo]) -> None:
    """Refuse a task that starts from the pixels, if it would lose most of a class."""
    had = Counter(photo.class_name for photo in catalog.train)
    lost = Counter(photo.class_name for photo in gone)
    if depleted := [name for name in lost if 2 * lost[name] > had[name]]:
        raise InputError(
            "A joint update needs the old training photos, and most or all are gone of "
            f"{list_some(depleted, most=20)}.",
            f"{PUT_THEM_BACK} With --joint-update none, and no other --deploy-precision or "
            f"--effort, an incremental method learns without them. {how_to_retire(depleted)}",
        )


def warn_of_unlearning(gone: Sequence[Photo]) -> None:
    if gone:
        log.warning(f"a joint update unlearns the photos that are gone: {by_class_in_words(gone)}")


def task_inputs(
    run: Run, settings: Settings, changes: Changes, catalog: Catalog, is_joint: bool
) -> Inputs:
    """Check the catalog after the changes, and return it with the photos that are present."""
    trained = by_class(catalog.train)
    emptied = [name for name in catalog.classes if not (trained[name] or name in catalog.retired)]
    if emptied:
        raise InputError(
            f"All training photos of {list_some(emptied)} have been moved or deleted.",
            how_to_retire(emptied),
        )
    check_reserved_class_names(settings, catalog)
    survey = changes.survey
    rows = {photo.file: survey.stored[photo.file].row for photo in survey.here(catalog.photos)}
    # The joint tasks are listed, since each update may have used another rule.
    joint_tasks = run.results.joint_tasks
    if is_joint:
        joint_tasks.append(len(run.results.tasks))
    return Inputs(settings, catalog, rows, joint_tasks=joint_tasks)


def validation_flags(inputs: Inputs, has_min_accuracy: bool) -> list[str]:
    """Return flags for classes that cannot be scored. Raise if all are, or a floor must hold."""
    catalog = inputs.catalog
    answered = [name for name in catalog.classes if name not in catalog.retired]
    unscored = set(replace(catalog, val=inputs.validation_photos).incomplete)
    lacking = [name for name in answered if name in unscored]
    cause = f"no validation photo is left of {list_some(lacking, most=20)}"
    if lacking and (has_min_accuracy or lacking == answered):
        raise InputError(
            f"The new model's accuracy could not be checked: {cause}.",
            f"Add photos, or give --data the folder that has them. {how_to_retire(lacking)}",
        )
    if lacking:
        return [f"the accuracy on all classes is unknown: {cause}"]
    expected = sum(photo.class_name not in catalog.retired for photo in catalog.val)
    gone = expected - len(inputs.validation_photos)
    return [f"{gone:,} of the old validation photos are gone"] if gone else []
