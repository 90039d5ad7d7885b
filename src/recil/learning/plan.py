"""A task's plan: a list of phases, which train by gradients, and steps, which do not.

A plan is made from the task's counts alone. Its entries get their models through callables, which
the training loop calls as each entry starts.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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

# A scalar, or named scalar terms. Training minimises the terms' sum, and logs each term.
Loss = Tensor | Mapping[str, Tensor]


class Data(Enum):
    """Which training images an entry of the plan works on.

    Attributes:
        NEW: All images of the task's new classes.
        NEW_AND_EXEMPLARS: The old classes' exemplars, and all images of the new classes.
        EXEMPLARS: The method's current exemplars, which include the new classes' after herding.
        ADDED: The images that a revision adds, for each label of its `added`.
    """

    NEW = auto()
    NEW_AND_EXEMPLARS = auto()
    EXEMPLARS = auto()
    ADDED = auto()

    def split(self, per_class: int) -> tuple["Subset", "Subset"]:
        """Return the images to train on, and `per_class` held-out ones of each class.

        A class holds out at most half of its images.
        """
        return Subset(self, per_class, is_held_out=False), Subset(self, per_class, is_held_out=True)


@dataclass(frozen=True)
class Subset:
    """One of the two parts that `Data.split` returns. It can stand wherever a `Data` can."""

    whole: Data
    per_class: int
    is_held_out: bool

    def of(self, ids: Tensor) -> Tensor:
        """Return this part of one class's ids. The held-out ones are evenly spaced."""
        count = min(self.per_class, len(ids) // 2)
        positions = (2 * torch.arange(count) + 1) * len(ids) // (2 * max(count, 1))
        is_held_out = torch.isin(torch.arange(len(ids)), positions)
        return ids[is_held_out == self.is_held_out]


class Lifetime(Enum):
    """How long a `Frozen` function stays the same, and so how long its outputs may be cached.

    Attributes:
        PHASE: Until the phase ends.
        TASK: Until the task ends, as a teacher that is copied anew for each task does.
        UNTIL_JOINT_UPDATE: Across tasks, as a branch that is never trained again does.
    """

    PHASE = auto()
    TASK = auto()
    UNTIL_JOINT_UPDATE = auto()


@dataclass(frozen=True)
class Frozen:
    """A function of an image that training does not change, such as a teacher's logits.

    It computes `reduce(module(images))` in eval mode, without gradients. The loss finds the result
    in `batch.frozen`. The fast engine caches it where that saves work.

    Args:
        module: The network to run. It must not change during `lifetime`.
        reduce: Picks what the loss needs from the module's output, as a list of tensors. The first
            dimension of each is the batch.
        lifetime: How long the results stay valid.
    """

    module: nn.Module
    reduce: Callable[[Any], Sequence[Tensor]]
    lifetime: Lifetime = Lifetime.TASK

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Sequence[Tensor]:
        return self.reduce(self.module(images))


@dataclass(frozen=True)
class Batch:
    """The input of a loss. All its tensors are on the training device.

    It unpacks as `images, labels, frozen`.

    Attributes:
        images: Normalised, augmented images, batch × 3 × height × width. Under `frozen_stages`
            they may be those stages' output, which the backbone accepts in place of images.
        labels: Each image's label, as int64.
        frozen: The outputs of each of the objective's `Frozen` functions for these images, by name.
        ids: Each image's id, as `Method.exemplars` holds them. An id stays the same from task to
            task, unless an update changes old classes' images.
    """

    images: Tensor
    labels: Tensor
    frozen: Mapping[str, Sequence[Tensor]]
    ids: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.int64))

    def __iter__(self) -> Iterator[Any]:
        return iter((self.images, self.labels, self.frozen))


@dataclass(frozen=True)
class Group:
    """A parameter group of the optimiser.

    Args:
        parameters: The parameters to train. Those of frozen stages are skipped.
        lr_factor: Multiplies the schedule's learning rate.
        decay_factor: Multiplies the schedule's weight decay.
    """

    parameters: Sequence[nn.Parameter]
    lr_factor: float = 1
    decay_factor: float = 1


@dataclass(frozen=True)
class Objective:
    """What a phase trains: the model, the loss, and the frozen functions that the loss uses.

    Args:
        model: The module that is put in train mode, except for `eval_modules` and the modules of
            the frozen functions.
        loss: Maps a `Batch` to a scalar tensor, or to scalar terms by name, which are summed.
        frozen: The functions whose outputs the loss finds in `batch.frozen`, under the same names.
        groups: The parameters to train. If None, all of `model`'s that are in no frozen function.
        eval_modules: Modules that stay in eval mode. Their parameters may still be trained.
        gradient_limit: If given, each gradient value is clipped to ± this.
        head: The module whose output (batch × classes) gives the training accuracy. By default,
            the head of `model`, or else that of the method's network.
        after_backward: Called without gradients before each step of the optimiser. It may change
            the parameters' `grad`.
        optimiser: Builds the optimiser from torch's parameter groups, in place of the one that the
            schedule names. The schedule still sets the learning rate and the weight decay.
    """

    model: nn.Module
    loss: Callable[[Batch], Loss]
    frozen: Mapping[str, Frozen] = field(default_factory=dict)
    groups: Sequence[Group] | None = None
    eval_modules: Sequence[nn.Module] = ()
    gradient_limit: float | None = None
    head: nn.Module | None = None
    after_backward: Callable[[], object] | None = None
    optimiser: Callable[[list[dict[str, Any]]], torch.optim.Optimizer] | None = None


@dataclass(frozen=True)
class Phase:
    """An entry of a plan that trains by gradients.

    Args:
        name: Its name in the progress bar and in the results.
        schedule: Its epochs, optimiser and learning rate.
        bind: Returns the objective for a task. It is called when the phase starts.
        data: The images to train on.
        replays: How many random batches of the old classes' exemplars follow each batch of `data`.
            All have the same size, so `chunk(1 + replays)` parts them.
    """

    name: str
    schedule: Schedule
    bind: Callable[[Task], Objective]
    data: Data | Subset = Data.NEW_AND_EXEMPLARS
    replays: int = 0


@dataclass(frozen=True)
class Step:
    """An entry of a plan that works on weights, without images or gradients.

    Args:
        name: Its name in the progress bar.
        run: Does the work. It must not create a module, which is left to `Method.grow`.
        flops: Returns the FLOPs of `run`.
    """

    name: str
    run: Callable[[], None]
    flops: Callable[[], int] = lambda: 0


class ClassFeatures(NamedTuple):
    """The features of one class's training images.

    Attributes:
        ids: The images' ids, as `Method.exemplars` holds them, on the CPU.
        pooled: Their feature vectors, images × width, on the training device.
    """

    ids: Tensor
    pooled: Tensor


@dataclass(frozen=True)
class FeatureStep:
    """An entry of a plan that works on each class's features, without gradients.

    Args:
        name: Its name in the progress bar.
        backbone: Returns the backbone that computes the features, when the step starts. It runs in
            eval mode, on images without augmentation.
        run: Does the work. It gets one `ClassFeatures` for each class in `data`.
        flops: Returns the FLOPs of `run`. recil counts the backbone's forward passes itself.
        data: The images whose features are computed.
        working_bytes: Returns the peak memory of `run`, for the forecast.
        needs_images: Whether `backbone` is another network than the method's, and so cannot take
            the output of the stages that `frozen_stages` has split off.
    """

    name: str
    backbone: Callable[[], Backbone]
    run: Callable[[list[ClassFeatures]], None]
    flops: Callable[[], int] = lambda: 0
    data: Data | Subset = Data.NEW
    working_bytes: Callable[[], int] = lambda: 0
    needs_images: bool = False


@dataclass(frozen=True)
class ImageStep:
    """An entry of a plan that makes its own passes over images, with or without gradients.

    recil also runs it on a copy of the method and a few images, to count its FLOPs and to time it.

    Args:
        name: Its name in the progress bar.
        run: Does the work, with the method in eval mode and in fp32. It gets shuffled batches of
            the run's batch size, without augmentation, and may go through them once.
        flops: Returns the FLOPs of what recil does not count, such as a decomposition. It counts
            convolutions, matrix products and attention.
        data: The images of the batches.
    """

    name: str
    run: Callable[[Iterable[Batch]], None]
    flops: Callable[[], int] = lambda: 0
    data: Data | Subset = Data.NEW


PlanEntry = Phase | Step | FeatureStep | ImageStep
Plan = Sequence[PlanEntry]


def total(loss: Loss) -> Tensor:
    """Return the sum of a loss's terms."""
    if isinstance(loss, Tensor):
        return loss
    return reduce(torch.add, loss.values())


def classifying(network: Classifier) -> Objective:
    """Return the objective that trains all of `network` by cross-entropy on all classes."""
    return Objective(network, _CrossEntropy(network))


@dataclass(frozen=True)
class _CrossEntropy:
    """A loss that compares equal to another on the same network, which a closure would not.

    That lets a sweep see that two methods train their first task in the same way.
    """

    network: Classifier

    def __call__(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self.network(batch.images).logits, batch.labels)
