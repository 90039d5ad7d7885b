"""Carries out a task's plan."""

import math
from collections.abc import Collection

import torch

from recil.learning.exemplars import kept_count
from recil.learning.method import Method
from recil.learning.plan import ClassFeatures, Data, FeatureStep, Phase, Step
from recil.learning.task import Task
from recil.support.progress import Progress
from recil.training.engine import TrainingSetup
from recil.training.frozen_cache import FrozenCache
from recil.training.loader import ImageLoader
from recil.training.loop import Work, train


def learn_task(
    method: Method,
    task: Task,
    training: TrainingSetup,
    loader: ImageLoader,
    cache: FrozenCache,
    progress: Progress,
) -> list[Work]:
    """Grow `method` for `task`, run its plan, and return the work of each entry.

    `cache` must last as long as `method` does: from one joint task to the next.
    """
    method.grow(task)
    training.engine.place(method, loader.device)
    with training.engine.heap():
        done = [
            _carry_out(entry, method, task, training, loader, cache, progress)
            for entry in method.plan(task)
        ]
    cache.end_task(method.exemplar_ids)
    return done


def _carry_out(
    entry: Phase | Step | FeatureStep,
    method: Method,
    task: Task,
    training: TrainingSetup,
    loader: ImageLoader,
    cache: FrozenCache,
    progress: Progress,
) -> Work:
    progress.describe(entry.name)
    if isinstance(entry, Phase):
        ids = torch.cat(_ids_by_class(entry.data, method, task, loader))
        objective = entry.bind(task)
        work = train(
            method, objective, entry.schedule, training, loader, cache, ids, progress.advance
        )
        return work._replace(phase=entry.name)
    with torch.no_grad():
        if isinstance(entry, Step):
            entry.run()
            return Work(0, {})
        by_class = _ids_by_class(entry.data, method, task, loader)
        pooled = loader.pooled_by_class(entry.backbone(), by_class)
        entry.run(list(map(ClassFeatures, by_class, pooled)))
        return Work(sum(map(len, by_class)), {})


def refill(cache: FrozenCache, names: Collection[str], method: Method, task: Task) -> None:
    """Recompute, after a resume, the cache entries `names` as they were when `task` ended."""
    for entry in method.plan(task):
        if names and len(method.exemplar_ids) and isinstance(entry, Phase):
            frozen = {name: one for name, one in entry.bind(task).frozen.items() if name in names}
            cache.prepare(frozen, method.exemplar_ids, uses=math.inf)


def _ids_by_class(
    data: Data, method: Method, task: Task, loader: ImageLoader
) -> list[torch.Tensor]:
    if data is Data.EXEMPLARS:
        return method.exemplars
    new = [loader.ids_of(range(label, label + 1)) for label in task.new_labels]
    return new if data is Data.NEW else [*method.exemplars[: task.old_classes], *new]


def image_count(data: Data, method: Method, task: Task) -> int:
    """Return how many images `data` will select, from the task's counts alone."""
    quota = method.budget.quota(task.old_classes)
    if data is Data.EXEMPLARS:
        return kept_count(task.image_counts, quota)
    old = 0 if data is Data.NEW else kept_count(task.image_counts[: task.old_classes], quota)
    return old + sum(task.new_image_counts)


def planned_images(method: Method, task: Task, epoch_scale: float) -> int:
    """Return how many images the task's phases will train on, over all their epochs."""
    return sum(
        entry.schedule.scaled(epoch_scale).epochs * image_count(entry.data, method, task)
        for entry in method.plan(task)
        if isinstance(entry, Phase)
    )
