"""Finds how many of an update's changes to known classes a method can take without retraining."""

from collections import Counter
from collections.abc import Sequence

from recil.config.settings import Settings
from recil.data.photo import Photo, by_class
from recil.experiment.inputs import Inputs, check_memory
from recil.experiment.method_lookup import find_method
from recil.experiment.setup import stored_setup
from recil.learning.method import Method
from recil.learning.plan import Phase
from recil.learning.task import Revision, Task
from recil.runs.checkpoint import Checkpoint
from recil.runs.folder import Run
from recil.support.errors import InputError, name_some
from recil.support.logs import log, result_log
from recil.training.device import choose_device
from recil.workflows.update.changes import Changes
from recil.workflows.update.messages import by_class_in_words, how_to_retire, update_command
from recil.workflows.update.next_task import NextTask


def revising_task(run: Run, settings: Settings, changes: Changes, may_retrain: bool) -> NextTask:
    def taking(added: Sequence[Photo], removed: Sequence[Photo]) -> NextTask:
        return NextTask(taken := changes.only(added, removed), False, _revision(taken))

    _check_method(settings, changes)
    survey, added, removed = changes.survey, changes.added, changes.removed
    if not (revision := _revision(changes)).changes_images:
        return taking(added, removed)
    setup = stored_setup(run, Inputs(settings, survey.known, {}), choose_device("cpu"))
    method = setup.restored_method(Checkpoint.load(run.folder / str(run.results.checkpoint)))
    if method.can_revise(revision):
        task = taking(added, _without_last_exemplars(method, changes))
    else:
        steps = method.plan(Task(0, revision.earlier_counts))
        trained = [one for one in survey.known.train if one.class_name not in survey.known.retired]
        is_cheap = not any(isinstance(step, Phase) for step in steps)
        if may_retrain and is_cheap and {*survey.gone(trained)} <= {*removed}:
            result_log.info(
                f"{settings.method} can take these changes only by fitting all photos again."
            )
            return NextTask(changes, is_joint=True)
        stuck = {photo.digest for photo in removed if photo.split == "train"}
        unscored = [photo for photo in removed if photo.split == "val"]
        task = taking([photo for photo in added if photo.digest not in stuck], unscored)
        if not method.can_revise(_revision(task.changes)):
            task = taking([photo for photo in added if photo.split == "val"], unscored)
    taken = {*task.changes.added, *task.changes.removed}
    for verb, photos in (("learn these new", added), ("unlearn these removed", removed)):
        if waiting := [photo for photo in photos if photo not in taken]:
            log.warning(
                f"{settings.method} cannot {verb} photos without retraining: "
                f"{by_class_in_words(waiting)}. Run: {update_command(run, '--joint-update', 'now')}"
            )
    return task


def _check_method(settings: Settings, changes: Changes) -> None:
    """Refuse too few exemplars, and a class that has nothing to fit the novelty score to."""
    method, survey = find_method(settings.method), changes.survey
    if method.keeps_exemplars:
        classes = len(survey.known.classes + changes.new.classes)
        check_memory(settings, classes, "Start a new run with a --memory-total of")
    elif (
        settings.unknown and survey.vanished and method.class_statistics is Method.class_statistics
    ):
        raise InputError(
            f"To tell unknown parts, {settings.method} needs photos of "
            f"{name_some(survey.vanished)}.",
            f"Put them back, or give --unknown false. {how_to_retire(survey.vanished)}",
        )


def _revision(changes: Changes) -> Revision:
    known, removed = changes.survey.known, set(changes.removed)
    earlier, labels = by_class(known.train), dict(enumerate(known.classes))
    gained = Counter(one.class_name for one in changes.added if one.split == "train")
    places = {
        label: tuple(place for place, photo in enumerate(earlier[name]) if photo in removed)
        for label, name in labels.items()
    }
    return Revision(
        earlier_counts=tuple(len(earlier[name]) for name in known.classes),
        added={label: gained[name] for label, name in labels.items() if gained[name]},
        removed={label: own for label, own in places.items() if own},
        retired=frozenset(label for label, name in labels.items() if name in known.retired),
    )


def _without_last_exemplars(method: Method, changes: Changes) -> list[Photo]:
    """Return the removed photos, except those that a class needs so as to keep one exemplar."""
    removed, train = set(changes.removed), changes.survey.known.train
    gaining = {photo.class_name for photo in changes.added if photo.split == "train"}
    lost = (train[ids[0]] for ids in method.exemplars if all(train[one] in removed for one in ids))
    needed = {photo for photo in lost if photo.class_name not in gaining}
    return [photo for photo in changes.removed if photo not in needed]
