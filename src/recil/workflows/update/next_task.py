"""Works out an update's task from what has changed, and from what the run's method can learn."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from recil import metric
from recil.config.joint_updates import JointUpdates
from recil.config.presets import FROZEN_BACKBONE_METHODS
from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.photo import Photo, by_class
from recil.data.survey import Survey
from recil.experiment.method_lookup import find_method
from recil.experiment.repair import require_checkpoint
from recil.experiment.stored_setup import stored_setup
from recil.learning.method import Method
from recil.learning.plan import Phase
from recil.learning.task import Revision, Task
from recil.runs.checkpoint import Checkpoint
from recil.runs.folder import Run
from recil.support.errors import InputError, name_some
from recil.support.logs import log, result_log
from recil.training.device import choose_device
from recil.workflows.update import growth
from recil.workflows.update.messages import by_class_in_words, how_to_retire
from recil.workflows.update.settings import UpdateSettings


class NextTask(NamedTuple):
    catalog: Catalog
    revision: Revision | None  # None in a joint task
    added: Sequence[Photo]  # the new photos of known classes that it takes
    moved: Sequence[Photo]  # the known photos that it takes out of their old class

    @property
    def is_joint(self) -> bool:
        return self.revision is None


def next_task(
    run: Run, asked: UpdateSettings, settings: Settings, survey: Survey, new: Catalog
) -> NextTask:
    added = growth.added_photos(survey, settings)
    moved = survey.moved([*added, *new.photos])
    if not _is_joint_due(run, settings, asked, has_new_photos=bool(new.classes or added)):
        require_checkpoint(run)
        task = _incremental(run, asked, settings, survey, new, added, moved)
    else:
        task = _joint(settings, survey, new, added, moved)
        if depleted := growth.depleted_classes(survey, moved, task.catalog):
            otherwise = (
                "Or leave --deploy-precision out. "
                if _changes_features(run, settings)
                else "With --joint-update none, an incremental method learns new classes without "
                "them. "
            )
            raise InputError(
                "A joint update needs the old training photos, and most or all are gone of "
                f"{name_some(depleted, most=20)}.",
                "Put them back, or give --data the folder that has them all. "
                + otherwise
                + how_to_retire(depleted),
            )
    catalog, trained = task.catalog, by_class(task.catalog.train)
    if emptied := [
        name for name in catalog.classes if not (trained[name] or name in catalog.retired)
    ]:
        raise InputError(
            f"All training photos of {name_some(emptied)} have moved to other classes.",
            how_to_retire(emptied),
        )
    return task


def _is_joint_due(
    run: Run, settings: Settings, asked: UpdateSettings, has_new_photos: bool
) -> bool:
    rule = asked.joint_update or settings.joint_update
    if rule == "now" or find_method(settings.method).always_joint:
        return True
    if _changes_features(run, settings):
        cause = f"{settings.method} must fit all photos again for another --deploy-precision."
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


def _changes_features(run: Run, settings: Settings) -> bool:
    """Return whether a closed-form head is to get features of another precision."""
    has_closed_form = settings.method in FROZEN_BACKBONE_METHODS
    return has_closed_form and settings.deploy_precision != run.results.recipe.deploy_precision


def _joint(
    settings: Settings, survey: Survey, new: Catalog, added: Sequence[Photo], moved: Sequence[Photo]
) -> NextTask:
    warnings = growth.unreadable(survey, survey.of_known_classes, settings.skip_unreadable)
    return NextTask(growth.for_joint_task(survey, new, added, moved, warnings), None, added, moved)


def _incremental(
    run: Run,
    asked: UpdateSettings,
    settings: Settings,
    survey: Survey,
    new: Catalog,
    added: Sequence[Photo],
    moved: Sequence[Photo],
) -> NextTask:
    """Return a task that takes as many of the changes to known classes as the method can."""

    def taking(added: Sequence[Photo], moved: Sequence[Photo]) -> tuple[NextTask, Revision]:
        catalog = growth.for_incremental_task(survey, new, added, moved)
        revision = _revision(survey.known, added, moved)
        return NextTask(catalog, revision, added, moved), revision

    for warning in growth.unreadable(survey, survey.of_known_classes, may_skip=True):
        log.warning(warning)
    task, revision = taking(added, moved)
    if not revision.changes_images:
        return task
    method = _restored_method(run, settings, survey)
    if method.can_revise(revision):
        return taking(added, _without_last_exemplars(method, survey, moved))[0]

    counts = revision.earlier_counts
    if asked.joint_update != "none" and not any(
        isinstance(one, Phase) for one in method.plan(Task(0, counts))
    ):
        joint = _joint(settings, survey, new, added, moved)
        trained = [one for one in survey.known.train if one.class_name not in survey.known.retired]
        if {*survey.gone(trained)} <= {*moved}:
            result_log.info(
                f"{settings.method} can take these changes only by fitting all photos again."
            )
            return joint

    digests = {photo.digest for photo in moved if photo.split == "train"}
    relabelled = [photo for photo in moved if photo.split == "val"]
    task, revision = taking([photo for photo in added if photo.digest not in digests], relabelled)
    if not method.can_revise(revision):
        task, _ = taking([photo for photo in added if photo.split == "val"], relabelled)
    taken = {*task.added, *task.moved}
    waiting = [photo for photo in added if photo not in taken] or [
        one for one in moved if one not in taken
    ]
    log.warning(
        f"{settings.method} cannot learn these new or moved photos without retraining: "
        f"{by_class_in_words(waiting)}. They wait for --joint-update now"
    )
    return task


def _revision(known: Catalog, added: Sequence[Photo], moved: Sequence[Photo]) -> Revision:
    earlier, left = by_class(known.train), set(moved)
    gained = Counter(one.class_name for one in added if one.split == "train")
    labels = dict(enumerate(known.classes))
    places = {
        label: tuple(place for place, photo in enumerate(earlier[name]) if photo in left)
        for label, name in labels.items()
    }
    return Revision(
        earlier_counts=tuple(len(earlier[name]) for name in known.classes),
        added={label: gained[name] for label, name in labels.items() if gained[name]},
        removed={label: own for label, own in places.items() if own},
        retired=frozenset(label for label, name in labels.items() if name in known.retired),
    )


def _restored_method(run: Run, settings: Settings, survey: Survey) -> Method:
    setup = stored_setup(run, settings, choose_device("cpu"), survey.known, {})
    return setup.restored_method(Checkpoint.load(run.folder / str(run.results.checkpoint)))


def _without_last_exemplars(method: Method, survey: Survey, moved: Sequence[Photo]) -> list[Photo]:
    """Return the moved photos, except those that a class needs so as to keep one exemplar."""
    left, train = set(moved), survey.known.train
    needed = {train[ids[0]] for ids in method.exemplars if all(train[one] in left for one in ids)}
    return [photo for photo in moved if photo not in needed]
