"""Counts a task's FLOPs on a copy of the method, outside the metered window."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from recil.learning.method import Method
from recil.learning.plan import Batch, FeatureStep, Phase, Step, total
from recil.learning.task import Task
from recil.models.flops import spent_flops
from recil.training.execute import entries
from recil.training.loader import ImageLoader
from recil.training.loop import EntryWork, prepare_modules

_BATCH_SIZE = 2  # the smallest that batch normalisation accepts


class EntryFlops(NamedTuple):
    """The FLOPs of one entry of a method's plan: a `Phase`, a `Step` or a `FeatureStep`."""

    flops_per_image: int
    frozen_flops_per_image: Mapping[str, int]  # by the name of a phase's frozen function
    other_flops: int  # as a step declares them
    early_flops_per_image: int = 0  # of the frozen early stages, which the others leave out


def count_task_flops(
    method: Method, task: Task, loader: ImageLoader, ids: Tensor | None = None
) -> list[EntryFlops]:
    """Return the FLOPs of each entry of the task's plan.

    They are counted on copies of the last of `ids`, which are by default the new classes' images.
    """
    method_copy = deepcopy(method).to(loader.device)
    if ids is None:
        ids = loader.ids_of(task.new_labels)
    batch_ids = ids[-1:].repeat(_BATCH_SIZE)
    batch = Batch(loader.images(batch_ids), loader.labels(batch_ids), {})

    early_flops = 0
    if early_stages := method_copy.early_stages:
        early_stages.eval()
        early_flops = spent_flops(partial(early_stages, batch.images)) // _BATCH_SIZE
        batch = batch._replace(images=early_stages(batch.images))

    costs = []
    for entry in entries(method_copy, task, lambda: method_copy.to(loader.device)):
        cost = _entry_flops(entry, method_copy, task, batch)
        costs.append(cost._replace(early_flops_per_image=early_flops))
    return costs


def total_flops(costs: Sequence[EntryFlops], done: Sequence[EntryWork]) -> int:
    """Return a task's FLOPs, from each entry's costs and the images that it has processed."""
    flops = 0
    for cost, work in zip(costs, done, strict=True):
        flops += cost.flops_per_image * work.images
        for name, flops_per_image in cost.frozen_flops_per_image.items():
            flops += flops_per_image * work.frozen[name]
        flops += cost.early_flops_per_image * work.early_passes
        flops += cost.other_flops
    return flops


def _entry_flops(
    entry: Phase | Step | FeatureStep, method: Method, task: Task, batch: Batch
) -> EntryFlops:
    if isinstance(entry, Step):
        return EntryFlops(0, {}, other_flops=entry.flops())
    if isinstance(entry, FeatureStep):
        with torch.no_grad():
            forward_flops = spent_flops(lambda: entry.backbone().eval()(batch.images))
        return EntryFlops(forward_flops // _BATCH_SIZE, {}, other_flops=entry.flops())
    return _phase_flops(entry, method, task, batch)


def _phase_flops(phase: Phase, method: Method, task: Task, batch: Batch) -> EntryFlops:
    objective = phase.bind(task)
    prepare_modules(method, objective)
    frozen_outputs: dict[str, Sequence[Tensor]] = {}

    def run_frozen_function(name: str) -> None:
        frozen_outputs[name] = objective.frozen[name](batch.images)

    def run_training_step() -> None:
        losses = objective.loss(batch._replace(frozen=frozen_outputs))
        total(losses).backward()

    frozen_flops = {}
    for name in objective.frozen:
        frozen_flops[name] = spent_flops(partial(run_frozen_function, name)) // _BATCH_SIZE
    step_flops = spent_flops(run_training_step)
    return EntryFlops(step_flops // _BATCH_SIZE, frozen_flops, other_flops=0)
