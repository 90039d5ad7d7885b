"""A task's plan: a list of gradient phases and plain steps.

A plan follows from counts alone. Its entries reach their models through callables, which the
loop calls as each entry starts.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import reduce
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.learning.schedule import Schedule
from recil.learning.task import Task
from recil.models.backbone import Backbone, Classifier


class Data(Enum):
    """Which images an entry of the plan works on."""

    NEW = auto()
    NEW_AND_EXEMPLARS = auto()
    EXEMPLARS = auto()


class Lifetime(Enum):
    """How long a frozen function stays the same, and so how long its outputs may be kept."""

    PHASE = auto()
    TASK = auto()
    UNTIL_JOINT_UPDATE = auto()


@dataclass(frozen=True)
class Frozen:
    """A fixed function of one image: `reduce(module(image))`, in eval mode, without gradients."""

    module: nn.Module
    reduce: Callable[[Any], Sequence[Tensor]]  # to what the loss needs, with a row for each image
    lifetime: Lifetime = Lifetime.TASK

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Sequence[Tensor]:
        return self.reduce(self.module(images))


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor
    frozen: Mapping[str, Sequence[Tensor]]  # each frozen function's outputs, by its name


@dataclass(frozen=True)
class Group:
    """Parameters that train, at a multiple of the schedule's rate and weight decay."""

    parameters: Sequence[nn.Parameter]
    lr_factor: float = 1
    decay_factor: float = 1


# One tensor, or terms by name. Training lowers their sum, and logs each.
Loss = Tensor | Mapping[str, Tensor]


@dataclass(frozen=True)
class Objective:
    """A phase, bound to its models."""

    model: nn.Module  # in train mode, but for `eval_modules` and the frozen functions' modules
    loss: Callable[[Batch], Loss]
    frozen: Mapping[str, Frozen] = field(default_factory=dict)
    groups: Sequence[Group] | None = None  # unless given, all of `model` that is not frozen
    eval_modules: Sequence[nn.Module] = ()
    gradient_limit: float | None = None  # clamps each entry
    head: nn.Module | None = None  # whose logits give the training accuracy, if not the model's


def total(loss: Loss) -> Tensor:
    return loss if isinstance(loss, Tensor) else reduce(torch.add, loss.values())


def classifying(network: Classifier) -> Objective:
    """The plainest objective: all of the network trains, by cross-entropy on all classes."""
    return Objective(
        network, lambda batch: F.cross_entropy(network(batch.images).logits, batch.labels)
    )


@dataclass(frozen=True)
class Phase:
    name: str
    schedule: Schedule
    bind: Callable[[Task], Objective]
    data: Data = Data.NEW_AND_EXEMPLARS


@dataclass(frozen=True)
class Step:
    """Work on weights, without images or gradients. It changes no shapes."""

    name: str
    run: Callable[[], None]
    flops: Callable[[], int] = lambda: 0


class ClassFeatures(NamedTuple):
    ids: Tensor  # of the class's training images
    pooled: Tensor  # a row for each


@dataclass(frozen=True)
class FeatureStep:
    """A step that is handed each class's features, from plain images in eval mode."""

    name: str
    backbone: Callable[[], Backbone]
    run: Callable[[list[ClassFeatures]], None]
    flops: Callable[[], int] = lambda: 0  # besides the forward passes, which the loop counts
    data: Data = Data.NEW
    working_bytes: Callable[[], int] = lambda: 0  # the most that `run` allocates, for the forecast


Plan = Sequence[Phase | Step | FeatureStep]
