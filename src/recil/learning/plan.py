"""A task's plan: a list of phases, which train by gradients, and steps, which do not.

A plan is made from the task's counts alone. Its entries get their models through callables, which
the training loop calls as each entry starts.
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
    ADDED = auto()  # the images that a revision adds, for each label of its `added`


class Lifetime(Enum):
    """How long a `Frozen` function stays the same, and so how long its outputs may be cached."""

    PHASE = auto()
    TASK = auto()
    UNTIL_JOINT_UPDATE = auto()


@dataclass(frozen=True)
class Frozen:
    """A function of an image that training does not change, such as a teacher's logits.

    It computes `reduce(module(images))` in eval mode, without gradients. The loss finds the result
    in `batch.frozen`.
    """

    module: nn.Module
    reduce: Callable[[Any], Sequence[Tensor]]  # picks what the loss needs, one row per image
    lifetime: Lifetime = Lifetime.TASK

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Sequence[Tensor]:
        return self.reduce(self.module(images))


class Batch(NamedTuple):
    """The input of a loss: images, labels, and the outputs of the frozen functions."""

    images: Tensor
    labels: Tensor
    frozen: Mapping[str, Sequence[Tensor]]  # each frozen function's outputs, by its name


@dataclass(frozen=True)
class Group:
    """Parameters to train, with factors on the schedule's learning rate and weight decay."""

    parameters: Sequence[nn.Parameter]
    lr_factor: float = 1
    decay_factor: float = 1


# One tensor, or named terms. Training minimises the terms' sum, and logs each term.
Loss = Tensor | Mapping[str, Tensor]


@dataclass(frozen=True)
class Objective:
    """What a phase trains: the model, the loss, and the frozen functions that the loss uses.

    `groups` limits training to some parameters, each group at its own rate. `eval_modules` stay in
    eval mode. `gradient_limit` clips each gradient value. `head` gives the training accuracy.
    """

    model: nn.Module  # in train mode, except `eval_modules` and the frozen functions' modules
    loss: Callable[[Batch], Loss]
    frozen: Mapping[str, Frozen] = field(default_factory=dict)
    groups: Sequence[Group] | None = None  # if None, all of `model` that is not frozen
    eval_modules: Sequence[nn.Module] = ()
    gradient_limit: float | None = None  # clips each gradient value to ± this
    head: nn.Module | None = None  # gives the training accuracy; by default the model's head


def total(loss: Loss) -> Tensor:
    return loss if isinstance(loss, Tensor) else reduce(torch.add, loss.values())


def classifying(network: Classifier) -> Objective:
    """Return the objective that trains all of `network` by cross-entropy on all classes."""
    return Objective(network, _CrossEntropy(network))


@dataclass(frozen=True)
class _CrossEntropy:
    """Unlike a function, it is equal to another of the same network."""

    network: Classifier

    def __call__(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.images).logits, batch.labels)


@dataclass(frozen=True)
class Phase:
    """Gradient training on the objective that `bind(task)` returns when the phase starts."""

    name: str
    schedule: Schedule
    bind: Callable[[Task], Objective]
    data: Data = Data.NEW_AND_EXEMPLARS


@dataclass(frozen=True)
class Step:
    """A step that works on weights, without images or gradients. It must not change shapes."""

    name: str
    run: Callable[[], None]
    flops: Callable[[], int] = lambda: 0


class ClassFeatures(NamedTuple):
    """The features of one class's training images."""

    ids: Tensor  # the images' ids
    pooled: Tensor  # one feature vector per image


@dataclass(frozen=True)
class FeatureStep:
    """A step whose `run` gets each class's features, computed in eval mode without augmentation."""

    name: str
    backbone: Callable[[], Backbone]
    run: Callable[[list[ClassFeatures]], None]
    flops: Callable[[], int] = lambda: 0  # besides the forward passes, which the loop counts
    data: Data = Data.NEW
    working_bytes: Callable[[], int] = lambda: 0  # the peak memory of `run`, for the forecast


Plan = Sequence[Phase | Step | FeatureStep]
