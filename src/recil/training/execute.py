"""Carries out a task's plan."""

from typing import Protocol

import torch

from recil.learning.exemplars import kept_count
from recil.learning.method import Method
from recil.learning.plan import ClassFeatures, Data, FeatureStep, Phase
from recil.learning.task import Task
from recil.training.feed import Feed
from recil.training.loop import Recipe, train


class Progress(Protocol):
    def describe(self, activity: str) -> None: ...

    def advance(self, images: int) -> None: ...


def learn_task(
    method: Method, task: Task, recipe: Recipe, feed: Feed, progress: Progress
) -> list[int]:
    """Learn `task`, and return how many images each entry of its plan processed."""
    method.grow(task)
    method.to(feed.device)
    processed = []
    for entry in method.plan(task):
        progress.describe(entry.name)
        if isinstance(entry, Phase):
            ids = torch.cat(_ids_by_class(entry.data, method, task, feed))
            objective = entry.bind(task)
            processed.append(
                train(method, objective, entry.schedule, recipe, feed, ids, progress.advance)
            )
        elif isinstance(entry, FeatureStep):
            by_class = _ids_by_class(entry.data, method, task, feed)
            pooled = feed.pooled_by_class(entry.backbone(), by_class)
            with torch.no_grad():
                entry.run(list(map(ClassFeatures, by_class, pooled)))
            processed.append(sum(map(len, by_class)))
        else:
            with torch.no_grad():
                entry.run()
            processed.append(0)
    return processed


def _ids_by_class(data: Data, method: Method, task: Task, feed: Feed) -> list[torch.Tensor]:
    if data is Data.EXEMPLARS:
        return method.exemplars
    new = [feed.ids_of(range(label, label + 1)) for label in task.new_labels]
    return new if data is Data.NEW else [*method.exemplars[: task.old_classes], *new]


def planned_images(method: Method, task: Task, epoch_scale: float) -> int:
    """How many images the task's phases will train on, over all their epochs."""
    quota = method.budget.quota(task.old_classes)
    per_epoch = {
        Data.NEW: sum(task.new_image_counts),
        Data.EXEMPLARS: kept_count(task.image_counts, quota),
        Data.NEW_AND_EXEMPLARS: sum(task.new_image_counts)
        + kept_count(task.image_counts[: task.old_classes], quota),
    }
    return sum(
        entry.schedule.scaled(epoch_scale).epochs * per_epoch[entry.data]
        for entry in method.plan(task)
        if isinstance(entry, Phase)
    )
