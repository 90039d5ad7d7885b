"""Counts a task's FLOPs on a copy of the method, outside the metered window."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple

import torch

from recil.learning.method import Method
from recil.learning.plan import Batch, FeatureStep, Phase, Step, total
from recil.learning.task import Task
from recil.models.flops import spent_flops
from recil.training.execute import entries
from recil.training.loader import ImageLoader
from recil.training.loop import Work, prepare_modules

_IMAGES = 2  # the smallest batch that batch normalisation accepts


class EntryFlops(NamedTuple):
    """The FLOPs of one entry of a method's plan: a `Phase`, a `Step` or a `FeatureStep`."""

    flops_per_image: int
    frozen_flops_per_image: Mapping[str, int]
    other_flops: int
    early_flops_per_image: int = 0  # of the frozen early stages, which the others leave out


def count_task_flops(
    method: Method, task: Task, loader: ImageLoader, ids: torch.Tensor | None = None
) -> list[EntryFlops]:
    """Count on two copies of the last of `ids`, which are by default the new classes' images."""
    stand_in = deepcopy(method).to(loader.device)
    ids = (loader.ids_of(task.new_labels) if ids is None else ids)[-1:].repeat(_IMAGES)
    batch, early_flops = Batch(loader.images(ids), loader.labels(ids), {}), 0
    if early := stand_in.early_stages:
        early_flops = spent_flops(lambda: early.eval()(batch.images)) // _IMAGES
        batch = batch._replace(images=early(batch.images))
    return [
        _entry_flops(entry, stand_in, task, batch)._replace(early_flops_per_image=early_flops)
        for entry in entries(stand_in, task, lambda: stand_in.to(loader.device))
    ]


def total_flops(costs: Sequence[EntryFlops], done: Sequence[Work]) -> int:
    return sum(
        cost.flops_per_image * work.images
        + sum(flops * work.frozen[name] for name, flops in cost.frozen_flops_per_image.items())
        + cost.early_flops_per_image * work.early_passes
        + cost.other_flops
        for cost, work in zip(costs, done, strict=True)
    )


def _entry_flops(
    entry: Phase | Step | FeatureStep, method: Method, task: Task, batch: Batch
) -> EntryFlops:
    if isinstance(entry, Step):
        return EntryFlops(0, {}, entry.flops())
    if isinstance(entry, FeatureStep):
        with torch.no_grad():
            forward = spent_flops(lambda: entry.backbone().eval()(batch.images))
        return EntryFlops(forward // _IMAGES, {}, entry.flops())
    objective = entry.bind(task)
    prepare_modules(method, objective)
    outputs = dict[str, Sequence[torch.Tensor]]()

    def forward_flops(name: str) -> int:
        return spent_flops(lambda: outputs.setdefault(name, objective.frozen[name](batch.images)))

    frozen = {name: forward_flops(name) // _IMAGES for name in objective.frozen}
    step = spent_flops(lambda: total(objective.loss(batch._replace(frozen=outputs))).backward())
    return EntryFlops(step // _IMAGES, frozen, 0)
