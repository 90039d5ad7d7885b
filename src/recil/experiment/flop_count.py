"""Counts a task's FLOPs on a copy of the method, outside the metered window."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple

import torch

from recil.footprint.flops import spent_flops
from recil.learning.method import Method
from recil.learning.plan import Batch, FeatureStep, Phase, Step, total
from recil.learning.task import Task
from recil.training.feed import Feed
from recil.training.loop import Work, prepare_modules

_IMAGES = 2  # the fewest that batch normalisation takes


class Cost(NamedTuple):
    """Of one entry of a plan."""

    flops_per_image: int
    frozen_flops_per_image: Mapping[str, int]
    other_flops: int


def rehearse(method: Method, task: Task, feed: Feed) -> list[Cost]:
    stand_in = deepcopy(method)
    stand_in.grow(task)
    stand_in.to(feed.device)
    ids = feed.ids_of(task.new_labels)[-1:].repeat(_IMAGES)
    return [_cost(entry, stand_in, task, feed, ids) for entry in stand_in.plan(task)]


def total_flops(costs: Sequence[Cost], done: Sequence[Work]) -> int:
    return sum(
        cost.flops_per_image * work.images
        + sum(flops * work.frozen[name] for name, flops in cost.frozen_flops_per_image.items())
        + cost.other_flops
        for cost, work in zip(costs, done, strict=True)
    )


def _cost(
    entry: Phase | Step | FeatureStep, method: Method, task: Task, feed: Feed, ids: torch.Tensor
) -> Cost:
    if isinstance(entry, Step):
        return Cost(0, {}, entry.flops())
    if isinstance(entry, FeatureStep):
        forward = spent_flops(lambda: feed.pooled(entry.backbone(), ids))
        return Cost(forward // _IMAGES, {}, entry.flops())
    objective = entry.bind(task)
    prepare_modules(method, objective)
    images, outputs = feed.images(ids), dict[str, Sequence[torch.Tensor]]()

    def forward_flops(name: str) -> int:
        return spent_flops(lambda: outputs.setdefault(name, objective.frozen[name](images)))

    frozen = {name: forward_flops(name) // _IMAGES for name in objective.frozen}
    batch = Batch(images, feed.labels(ids), outputs)
    step = spent_flops(lambda: total(objective.loss(batch)).backward())
    return Cost(step // _IMAGES, frozen, 0)
