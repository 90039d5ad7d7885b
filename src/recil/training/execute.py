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
    new_ids = feed.ids_of(task.new_labels)
    processed = []
    for entry in method.plan(task):
        progress.describe(entry.name)
        if isinstance(entry, Phase):
            if entry.data is Data.EXEMPLARS:
                ids = torch.cat(method.exemplars)
            else:
                ids = torch.cat([new_ids, *method.exemplars[: task.old_classes]])
            objective = entry.bind(task)
            processed.append(
                train(method, objective, entry.schedule, recipe, feed, ids, progress.advance)
            )
        elif isinstance(entry, FeatureStep):
            # The training images are in label order.
            counts = list(task.new_image_counts)
            pooled = feed.pooled(entry.backbone(), new_ids)
            with torch.no_grad():
                entry.run(list(map(ClassFeatures, new_ids.split(counts), pooled.split(counts))))
            processed.append(len(new_ids))
        else:
            with torch.no_grad():
                entry.run()
            processed.append(0)
    return processed


def planned_images(method: Method, task: Task, epoch_scale: float) -> int:
    """How many images the task's phases will train on, over all their epochs."""
    quota = method.budget.quota(task.old_classes)
    per_epoch = {
        Data.EXEMPLARS: kept_count(task.image_counts, quota),
        Data.NEW_AND_EXEMPLARS: sum(task.new_image_counts)
        + kept_count(task.image_counts[: task.old_classes], quota),
    }
    return sum(
        entry.schedule.scaled(epoch_scale).epochs * per_epoch[entry.data]
        for entry in method.plan(task)
        if isinstance(entry, Phase)
    )
