"""Carries out a task's plan."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import accumulate, chain, zip_longest

import torch
from torch import Tensor

from recil.learning.exemplars import kept_count
from recil.learning.method import Method
from recil.learning.plan import ClassFeatures, Data, FeatureStep, Phase, Step
from recil.learning.task import Revision, Task
from recil.logs import Progress
from recil.models.backbone import Backbone
from recil.training.engine import TrainingSetup
from recil.training.frozen_cache import EARLY_STAGES, FrozenCache
from recil.training.loader import ImageLoader
from recil.training.loop import Work, train

# Returns a context that yields a faster form of a frozen backbone.
Faster = Callable[[Backbone], AbstractContextManager[Backbone]]
Train = Callable[..., Work]  # it takes the arguments of `train`


def learn_task(
    method: Method,
    task: Task,
    training: TrainingSetup,
    loader: ImageLoader,
    cache: FrozenCache,
    progress: Progress,
    faster: Faster = nullcontext,
    train: Train = train,
) -> list[Work]:
    """Grow `method` for `task`, run its plan, and return the work of each entry.

    `cache` must last as long as `method` does: from one joint task to the next. The steps that no
    phase follows take their features from a `faster` backbone.
    """
    done, phases_left = [], len(phases_of(method, task))
    with training.engine.heap():
        for entry in entries(method, task, partial(training.engine.place, method, loader.device)):
            progress.describe(entry.name)
            passes_before = cache.early_passes
            form = nullcontext if phases_left > 0 else faster
            work = _carry_out(entry, method, task, training, loader, cache, progress, form, train)
            done.append(work._replace(early_passes=cache.early_passes - passes_before))
            phases_left -= isinstance(entry, Phase)
    cache.end_task(method.exemplar_ids)
    return done


def fit_head(
    method: Method, task: Task, training: TrainingSetup, loader: ImageLoader, faster: Faster
) -> None:
    """Grow a new frozen-backbone method for a joint task, and fit its head without any tuning."""
    *_, fitting = entries(method, task, partial(training.engine.place, method, loader.device))
    cache, progress = FrozenCache(training, loader), Progress("Fitting", 1)
    _carry_out(fitting, method, task, training, loader, cache, progress, faster)


def phases_of(method: Method, task: Task) -> list[Phase]:
    """Return the phases of the task's plan, without those of a revision."""
    plan = method.plan(task) if task.new_classes else []
    return [entry for entry in plan if isinstance(entry, Phase)]


def entries(
    method: Method, task: Task, place: Callable[[], object]
) -> Iterator[Phase | Step | FeatureStep]:
    """Yield the entries of the task's revision, then grow the method and yield those of its plan.

    `place` moves the method to its device.
    """
    if revision := task.revision:
        if method.exemplars:
            method.exemplars = _revised_exemplars(method.exemplars, task, revision)
        place()
        yield from method.revising(task, revision)
    if task.new_classes:
        method.grow(task)
        place()
        yield from method.plan(task)


def _revised_exemplars(exemplars: list[Tensor], task: Task, revision: Revision) -> list[Tensor]:
    """Return the exemplars under their new ids, without removed images and with the added ones.

    Added and earlier images alternate, so that trimming a class keeps some of each.
    """
    earlier_starts = [0, *accumulate(revision.earlier_counts)]
    starts, added = [0, *accumulate(task.image_counts)], added_ids(task)
    revised = []
    for label, ids in enumerate(exemplars):
        places = enumerate(revision.places_kept(label), starts[label])
        new_ids = {earlier_starts[label] + place: new_id for new_id, place in places}
        kept = [new_ids[one] for one in ids.tolist() if one in new_ids]
        in_turn = chain(*zip_longest(added.get(label, ()), kept))
        revised.append(torch.tensor([one for one in in_turn if one is not None]))
    return revised


def added_ids(task: Task) -> dict[int, range]:
    """Return the ids of the images that the task's revision adds. Ids follow the labels' order."""
    ends, added = list(accumulate(task.image_counts)), task.revision.added if task.revision else {}
    return {label: range(ends[label] - count, ends[label]) for label, count in added.items()}


def _carry_out(
    entry: Phase | Step | FeatureStep,
    method: Method,
    task: Task,
    training: TrainingSetup,
    loader: ImageLoader,
    cache: FrozenCache,
    progress: Progress,
    faster: Faster,
    train: Train = train,
) -> Work:
    if isinstance(entry, Step):
        with torch.no_grad():
            entry.run()
        return Work(0, {})
    by_class = _ids_by_class(entry.data, method, task, loader)
    ids = torch.cat([torch.empty(0, dtype=torch.int64), *by_class])
    cache.prepare_inputs(ids)
    if isinstance(entry, FeatureStep):
        with torch.no_grad(), faster(entry.backbone()) as backbone:
            pooled = cache.pooled(backbone, ids) if by_class else torch.empty(0)
            entry.run(list(map(ClassFeatures, by_class, pooled.split([*map(len, by_class)]))))
        return Work(len(ids), {})
    objective = entry.bind(task)
    work = train(method, objective, entry.schedule, training, loader, cache, ids, progress.advance)
    return work._replace(phase=entry.name)


def refill(cache: FrozenCache, names: Collection[str], method: Method, task: Task) -> None:
    """Recompute, after a resume, the cache entries `names` as they were when `task` ended."""
    if not (names and len(method.exemplar_ids)):
        return
    if EARLY_STAGES in names:
        cache.prepare_inputs(method.exemplar_ids)
    for phase in phases_of(method, task):
        frozen = {name: one for name, one in phase.bind(task).frozen.items() if name in names}
        cache.prepare(frozen, method.exemplar_ids, uses=math.inf)


def _ids_by_class(
    data: Data, method: Method, task: Task, loader: ImageLoader
) -> list[torch.Tensor]:
    if data is Data.EXEMPLARS:
        return method.exemplars
    if data is Data.ADDED:
        return [torch.tensor(ids) for ids in added_ids(task).values()]
    new = [loader.ids_of(range(label, label + 1)) for label in task.new_labels]
    return new if data is Data.NEW else [*method.exemplars[: task.old_classes], *new]


def image_count(data: Data, method: Method, task: Task) -> int:
    """Return how many images `data` will select, from the task's counts alone."""
    quota = method.budget.quota(task.old_classes)
    if data is Data.EXEMPLARS:
        return kept_count(task.image_counts, quota)
    old = 0 if data is Data.NEW else kept_count(task.image_counts[: task.old_classes], quota)
    return old + sum(task.new_image_counts)


def planned_images(method: Method, task: Task, training: TrainingSetup) -> int:
    """Return how many images the task's phases will train on, over all their epochs."""
    phases = [
        (one.schedule, image_count(one.data, method, task)) for one in phases_of(method, task)
    ]
    return sum(training.scheduled(schedule, images).epochs * images for schedule, images in phases)
