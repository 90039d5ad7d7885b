"""Plans the update of an experiment, whose method may take only some changes without retraining."""

from collections import Counter
from dataclasses import replace

from recil.config.commands import UpdateSettings
from recil.config.settings import ExperimentSettings
from recil.data.framing import framing_of
from recil.data.inputs import Inputs, check_memory, with_test_photos
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import decode_photos
from recil.errors import InputError, list_some
from recil.learning.frozen_method import FrozenBackboneMethod
from recil.learning.method import Method
from recil.learning.plan import Phase
from recil.learning.task import Revision, Task
from recil.logs import log, result_log
from recil.reports.update_messages import by_class_in_words, how_to_retire, update_command
from recil.runs.folder import Run
from recil.runs.stored_run import rows_of_lost_exemplars
from recil.runs.versions import require_checkpoint
from recil.training.checkpoint import Checkpoint
from recil.training.device import choose_device
from recil.training.method_lookup import find_method
from recil.training.setup import stored_setup
from recil.updates.changes import Changes
from recil.updates.next_task import (
    NextTask,
    gone_training_photos,
    is_joint_due,
    require_most_photos,
    task_inputs,
    warn_of_unlearning,
)


def plan_method_task(
    run: Run, asked: UpdateSettings, settings: ExperimentSettings, changes: Changes, is_due: bool
) -> NextTask | None:
    """Return the task, or None if the method can take no change and no task `is_due` anyway."""
    method_type = find_method(settings.method)
    has_closed_form_head = issubclass(method_type, FrozenBackboneMethod)
    fitted_to = ["deploy_precision"] if has_closed_form_head else []
    if method_type.always_joint or is_joint_due(run, asked, settings, changes, fitted_to):
        return _joint_task(run, settings, changes)

    require_checkpoint(run)
    _check_method(method_type, settings, changes)
    taken = changes
    if _revision(changes).changes_images:
        method = _restored_method(run, settings, changes)
        if method.can_revise(_revision(changes)):
            taken = changes.only(changes.added, _without_last_exemplars(method, changes))
        elif asked.joint_update != "none" and _can_refit_cheaply(method, changes):
            cause = f"{settings.method} can take these changes only by fitting all photos again."
            result_log.info(cause)
            return _joint_task(run, settings, changes)
        else:
            taken = _without_unlearning(method, changes)
        _warn_of_waiting_photos(run, settings, changes, taken)
    if not (taken or is_due):
        return None
    unlearns_exactly = has_closed_form_head and not settings.is_method_flag_on("tune")
    lingering = {} if unlearns_exactly else _lingering_photos(run, taken)
    return NextTask(taken, False, _incremental_inputs(run, settings, taken), lingering)


def _joint_task(run: Run, settings: ExperimentSettings, changes: Changes) -> NextTask:
    catalog = changes.catalog()
    gone = gone_training_photos(changes, catalog)
    require_most_photos(catalog, gone)
    warn_of_unlearning(gone)
    inputs = task_inputs(run, settings, changes, changes.catalog(needs_pixels=True), is_joint=True)
    _verify_pixels(inputs, changes)
    return NextTask(changes, True, with_test_photos(inputs))


def _incremental_inputs(run: Run, settings: ExperimentSettings, changes: Changes) -> Inputs:
    inputs = task_inputs(run, settings, changes, changes.catalog(), is_joint=False)
    _verify_pixels(inputs, changes)
    survey = changes.survey
    exemplar_rows = rows_of_lost_exemplars(run, survey.known, settings, survey.stored)
    rows = {**inputs.rows, **exemplar_rows}
    return with_test_photos(replace(inputs, rows=rows, revision=_revision(changes)))


def _verify_pixels(inputs: Inputs, changes: Changes) -> None:
    present = changes.survey.here(inputs.catalog.photos)
    decode_photos(inputs.catalog.source, present, framing_of(inputs.settings))


def _restored_method(run: Run, settings: ExperimentSettings, changes: Changes) -> Method:
    inputs = Inputs(settings, changes.survey.known, rows={}, joint_tasks=run.results.joint_tasks)
    setup = stored_setup(run.initial_weights_file, inputs, choose_device("cpu"))
    return setup.restored_method(Checkpoint.load(run.folder / str(run.results.checkpoint)))


def _can_refit_cheaply(method: Method, changes: Changes) -> bool:
    """Return whether a joint task takes no gradient step, and has all the photos that it needs."""
    known = changes.survey.known
    plan = method.plan(Task(0, _revision(changes).earlier_counts))
    if any(isinstance(entry, Phase) for entry in plan):
        return False
    trained = [photo for photo in known.train if photo.class_name not in known.retired]
    return set(changes.survey.gone(trained)) <= set(changes.removed)


def _without_unlearning(method: Method, changes: Changes) -> Changes:
    """Return the changes that remove no training photo, or else only those to validation."""
    stuck = {photo.digest for photo in changes.removed if photo.split == "train"}
    removed = [photo for photo in changes.removed if photo.split == "val"]
    added = [photo for photo in changes.added if photo.digest not in stuck]
    if not method.can_revise(_revision(changes.only(added, removed))):
        added = [photo for photo in changes.added if photo.split == "val"]
    return changes.only(added, removed)


def _warn_of_waiting_photos(
    run: Run, settings: ExperimentSettings, changes: Changes, taken: Changes
) -> None:
    done = {*taken.added, *taken.removed}
    actions = {"learn these new": changes.added, "unlearn these removed": changes.removed}
    for action, photos in actions.items():
        if waiting := [photo for photo in photos if photo not in done]:
            log.warning(
                f"{settings.method} cannot {action} photos without retraining: "
                f"{by_class_in_words(waiting)}. Run: {update_command(run, '--joint-update', 'now')}"
            )


def _lingering_photos(run: Run, changes: Changes) -> dict[str, int]:
    earlier = Counter(run.results.tasks[-1].lingering_photos)
    removed = Counter(photo.class_name for photo in changes.removed if photo.split == "train")
    return dict(earlier + removed)


def _check_method(method: type[Method], settings: ExperimentSettings, changes: Changes) -> None:
    """Refuse too few exemplars, and a class that has nothing to fit the novelty score to."""
    survey = changes.survey
    has_own_statistics = method.class_statistics is not Method.class_statistics
    if method.keeps_exemplars:
        class_count = len(survey.known.classes + changes.new.classes)
        check_memory(settings, class_count, "Start a new run with a --memory-total of")
    elif settings.unknown and survey.vanished and not has_own_statistics:
        raise InputError(
            f"To tell unknown parts, {settings.method} needs photos of "
            f"{list_some(survey.vanished)}.",
            f"Put them back, or give --unknown false. {how_to_retire(survey.vanished)}",
        )


def _revision(changes: Changes) -> Revision:
    """Describe the changes to known classes as a method sees them: by label and by position."""
    known = changes.survey.known
    earlier = by_class(known.train)
    removed = set(changes.removed)
    gained = Counter(photo.class_name for photo in changes.added if photo.split == "train")
    labels = dict(enumerate(known.classes))
    removed_positions = {
        label: tuple(position for position, photo in enumerate(earlier[name]) if photo in removed)
        for label, name in labels.items()
    }
    return Revision(
        earlier_counts=tuple(len(earlier[name]) for name in known.classes),
        added={label: gained[name] for label, name in labels.items() if gained[name]},
        removed={label: positions for label, positions in removed_positions.items() if positions},
        retired=frozenset(label for label, name in labels.items() if name in known.retired),
    )


def _without_last_exemplars(method: Method, changes: Changes) -> list[Photo]:
    """Return the removed photos, except those that a class needs so as to keep one exemplar."""
    train = changes.survey.known.train
    removed = set(changes.removed)
    gaining = {photo.class_name for photo in changes.added if photo.split == "train"}
    needed = set()
    for ids in method.exemplars:
        exemplars = [train[image_id] for image_id in ids]
        if removed.issuperset(exemplars) and exemplars[0].class_name not in gaining:
            needed.add(exemplars[0])
    return [photo for photo in changes.removed if photo not in needed]
