"""Counts a task's FLOPs on a copy of the method, outside the metered window."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from recil.learning.method import Method
from recil.learning.plan import Batch, FeatureStep, ImageStep, Phase, PlanEntry, Step, total
from recil.learning.task import Task
from recil.models.flops import spent_flops
from recil.training.execute import entries, run_image_step
from recil.training.loader import ImageLoader
from recil.training.loop import EntryWork, prepare_modules

_BATCH_SIZE = 2  # the smallest that batch normalisation accepts


class EntryFlops(NamedTuple):
    """The FLOPs of one entry of a method's plan."""

    flops_per_image: int
    frozen_flops_per_image: Mapping[str, int]  # by the name of a phase's frozen function
    other_flops: int  # of a step, whatever its number of images
    flops_per_step: int = 0  # of what a phase does after each backward pass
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
    images = loader.images(batch_ids)
    batch = Batch(images, loader.labels(batch_ids), {}, batch_ids.to(loader.device))

    early_flops = 0
    if early_stages := method_copy.early_stages:
        early_stages.eval()
        early_flops = spent_flops(partial(early_stages, batch.images)) // _BATCH_SIZE
        batch = replace(batch, images=early_stages(images))

    costs = []
    for entry in entries(method_copy, task, lambda: method_copy.to(loader.device)):
        cost = _entry_flops(entry, method_copy, task, batch, images)
        costs.append(cost._replace(early_flops_per_image=early_flops))
    return costs


def total_flops(costs: Sequence[EntryFlops], done: Sequence[EntryWork]) -> int:
    """Return a task's FLOPs, from each entry's costs and the images that it has processed."""
    flops = 0
    for cost, work in zip(costs, done, strict=True):
        flops += cost.flops_per_image * work.images
        for name, flops_per_image in cost.frozen_flops_per_image.items():
            flops += flops_per_image * work.frozen.get(name, 0)
        flops += cost.flops_per_step * work.steps
        flops += cost.early_flops_per_image * work.early_passes
        flops += cost.other_flops
    return flops


def _entry_flops(
    entry: PlanEntry, method: Method, task: Task, batch: Batch, images: Tensor
) -> EntryFlops:
    """`batch` holds the output of any frozen early stages for `images`."""
    if isinstance(entry, Step):
        return EntryFlops(0, {}, other_flops=entry.flops())
    if isinstance(entry, FeatureStep):
        inputs = images if entry.needs_images else batch.images
        backbone = entry.backbone().eval()
        with torch.no_grad():
            forward_flops = spent_flops(partial(backbone, inputs))
        return EntryFlops(forward_flops // _BATCH_SIZE, {}, other_flops=entry.flops())
    if isinstance(entry, ImageStep):
        return _image_step_flops(entry, method, batch)
    return _phase_flops(entry, method, task, _repeated(batch, 1 + entry.replays))


def _image_step_flops(step: ImageStep, method: Method, batch: Batch) -> EntryFlops:
    """Run the step on one batch and on two, to tell what grows with the images."""
    one_batch = spent_flops(partial(run_image_step, step, method, [batch]))
    two_batches = spent_flops(partial(run_image_step, step, method, [batch, batch]))
    per_batch = two_batches - one_batch
    return EntryFlops(per_batch // _BATCH_SIZE, {}, max(0, one_batch - per_batch) + step.flops())


def _repeated(batch: Batch, times: int) -> Batch:
    images = torch.cat([batch.images] * times)
    return Batch(images, batch.labels.repeat(times), {}, batch.ids.repeat(times))


def _phase_flops(phase: Phase, method: Method, task: Task, batch: Batch) -> EntryFlops:
    objective = phase.bind(task)
    prepare_modules(method, objective)
    frozen_outputs: dict[str, Sequence[Tensor]] = {}

    def run_frozen_function(name: str) -> None:
        frozen_outputs[name] = objective.frozen[name](batch.images)

    def run_training_step() -> None:
        losses = objective.loss(replace(batch, frozen=frozen_outputs))
        total(losses).backward()

    images = len(batch.labels)
    frozen_flops = {}
    for name in objective.frozen:
        frozen_flops[name] = spent_flops(partial(run_frozen_function, name)) // images
    flops_per_image = spent_flops(run_training_step) // images
    with torch.no_grad():
        flops_per_step = spent_flops(objective.after_backward) if objective.after_backward else 0
    return EntryFlops(flops_per_image, frozen_flops, other_flops=0, flops_per_step=flops_per_step)
