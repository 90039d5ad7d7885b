"""Decides which task an update's changes call for, and checks that it can be learned and judged."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from recil import metric
from recil.config.joint_updates import JointUpdates
from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.photo import Photo, by_class
from recil.experiment.inputs import Inputs, check_unknown, with_test_photos
from recil.experiment.learner import learner_type
from recil.runs.folder import Run
from recil.runs.versions import require_checkpoint
from recil.support.errors import InputError, name_some
from recil.support.logs import log, result_log
from recil.workflows.update.changes import Changes
from recil.workflows.update.messages import by_class_in_words, how_to_retire
from recil.workflows.update.settings import UpdateSettings

if TYPE_CHECKING:
    from recil.learning.task import Revision


class NextTask(NamedTuple):
    changes: Changes  # those that the run's method can take
    is_joint: bool
    revision: "Revision | None" = None


def next_task(run: Run, asked: UpdateSettings, settings: Settings, changes: Changes) -> NextTask:
    if _is_joint_due(run, settings, asked, bool(changes.new.classes or changes.added)):
        return NextTask(changes, is_joint=True)
    require_checkpoint(run)
    if settings.is_closed_form:
        return NextTask(changes, is_joint=False)
    from recil.workflows.update.revision import revising_task  # it loads torch

    return revising_task(run, settings, changes, may_retrain=asked.joint_update != "none")


def _is_joint_due(
    run: Run, settings: Settings, asked: UpdateSettings, has_new_photos: bool
) -> bool:
    rule, kind = asked.joint_update or settings.joint_update, learner_type(settings)
    if rule == "now" or kind.always_joint(settings):
        return True
    if asked.effort and not run.results.recipe.is_closed_form:
        raise InputError("--effort applies only to a run of `learn`.", "Leave it out.")
    names = ("effort", "deploy_precision") if kind.fits_head(settings) else ()
    if changed := [
        one for one in names if getattr(settings, one) != getattr(run.results.recipe, one)
    ]:
        option = changed[0].replace("_", "-")
        cause = f"{settings.method} must fit all photos again for another --{option}."
        if asked.joint_update == "none":
            raise InputError(cause, "Leave out --joint-update none.")
        result_log.info(cause)
        return True
    updates, tasks = JointUpdates.parse(rule), run.results.tasks
    accuracy = tasks[-1].metrics.get(metric.ACCURACY_TOP1)
    if not has_new_photos:  # a new name or a retirement is no reason to retrain
        return False
    if updates.below_percent and accuracy is None:
        log.warning(f"{rule} cannot be applied, since the last task's accuracy is unknown")
    return updates.is_due(len(tasks), accuracy)


def inputs_of(task: NextTask, run: Run, settings: Settings) -> Inputs:
    survey, kind = task.changes.survey, learner_type(settings)
    catalog = task.changes.catalog()
    gone = [one for one in survey.gone(catalog.train) if one.class_name not in catalog.retired]
    if task.is_joint and not (gone and kind.keeps_features(run, settings)):
        _require_old_photos(catalog, gone, settings)
        catalog = task.changes.catalog(needs_pixels=True)
    trained = by_class(catalog.train)
    if emptied := [
        name for name in catalog.classes if not (trained[name] or name in catalog.retired)
    ]:
        raise InputError(
            f"All training photos of {name_some(emptied)} have been moved or deleted.",
            how_to_retire(emptied),
        )
    check_unknown(settings, catalog)
    rows = {one.file: survey.stored[one.file].row for one in survey.here(catalog.photos)}
    # The joint tasks are listed, since each update may have used another rule.
    joint = [one.task for one in run.results.tasks if one.kind == "joint"]
    joint += [len(run.results.tasks)] if task.is_joint else []
    inputs = Inputs(settings, catalog, rows, joint_tasks=joint, revision=task.revision)
    return with_test_photos(replace(inputs, rows=rows | kind.stored_rows(run, survey, inputs)))


def _require_old_photos(catalog: Catalog, gone: list[Photo], settings: Settings) -> None:
    """Refuse a task that starts from the pixels, if it would lose too much of what was learned."""
    had, lost = (Counter(one.class_name for one in photos) for photos in (catalog.train, gone))
    remedy = "Put them back, or give --data the folder that has them all. "
    if depleted := [name for name in lost if 2 * lost[name] > had[name]]:
        raise InputError(
            "A joint update needs the old training photos, and most or all are gone of "
            f"{name_some(depleted, most=20)}.",
            f"{remedy}With --joint-update none, and no other --deploy-precision or --effort, an "
            f"incremental method learns without them. {how_to_retire(depleted)}",
        )
    if gone and settings.is_closed_form and settings.deleted == "keep":
        raise InputError(
            f"This update would unlearn photos that are gone but kept: {by_class_in_words(gone)}.",
            f"{remedy}To go on without them, add --deleted forget.",
        )
    if gone:
        log.warning(f"a joint update unlearns the photos that are gone: {by_class_in_words(gone)}")


def validation_flags(inputs: Inputs, has_floor: bool) -> list[str]:
    """Return flags for classes that cannot be scored. Raise if all are, or a floor must hold."""
    catalog = inputs.catalog
    answered = [name for name in catalog.classes if name not in catalog.retired]
    unscored = {*replace(catalog, val=inputs.validation_photos).incomplete}
    lacking = [name for name in answered if name in unscored]
    cause = f"no validation photo is left of {name_some(lacking, most=20)}"
    if lacking and (has_floor or lacking == answered):
        raise InputError(
            f"The new model's accuracy could not be checked: {cause}.",
            f"Add photos, or give --data the folder that has them. {how_to_retire(lacking)}",
        )
    if lacking:
        return [f"the accuracy on all classes is unknown: {cause}"]
    gone = sum(one.class_name not in catalog.retired for one in catalog.val) - len(
        inputs.validation_photos
    )
    return [f"{gone:,} of the old validation photos are gone"] if gone else []
