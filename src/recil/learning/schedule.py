"""A phase's training schedule: its epochs, optimiser and learning rate."""

import math
from typing import Annotated, Self

import torch
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from recil.config.declared import SettingsModel
from recil.config.presets import PROFILES
from recil.config.values import any_case

# L-BFGS needs a closure, and SparseAdam needs sparse gradients.
OPTIMISERS = {
    name.lower(): value
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and name not in ("Optimizer", "LBFGS", "SparseAdam")
}
# The run's --lr is meant for SGD. The others normalise their steps, and so need a lower rate.
_ADAPTIVE_SHARE_OF_MAIN_LR = 0.01
_MOST_PRACTICAL_EPOCHS = 12


def _require_optimiser(name: str) -> str:
    if name not in OPTIMISERS:
        raise ValueError(f"Give one of torch's optimisers: {', '.join(sorted(OPTIMISERS))}.")
    return name


def _parse_milestones(value: object) -> object:
    """Read milestones from text: `none` or empty (cosine decay), `[]` (constant), or a number."""
    if not isinstance(value, str | int):
        return value
    text = str(value).lower()
    if text in ("none", "null", "~", ""):
        return None
    if text == "[]":
        return ()
    return [value]


def _parse_none(value: object) -> object:
    return None if value == "none" else value


class Schedule(SettingsModel):
    """The epochs, optimiser and learning rate of one phase.

    The run's `--epoch-scale` multiplies the epochs and the milestones.

    Args:
        epochs: How many passes the phase makes over its images.
        least_steps: A phase on few images gets further epochs, until it takes this many steps.
        most_epochs: The limit on the epochs that `least_steps` may lead to.
        milestones: The epochs at which the learning rate falls tenfold. If None, it falls along a
            cosine to zero. If empty, it is constant.
        lr: The initial learning rate. If None, the run's `--lr` for SGD, and a hundredth of that
            for any other optimiser.
        lr_factor: Multiplies the learning rate, if `lr` is None.
        weight_decay: The optimiser's weight decay.
        momentum: SGD's momentum, or Adam's first beta.
        optimiser: The name of an optimiser in `torch.optim`, such as `sgd`, `adam` or `adamw`.
        warm_up: The share of all steps during which the learning rate rises from zero.
        frozen_statistics: Whether batch normalisation keeps its running statistics, which a task's
            few classes would skew.
    """

    epochs: int = Field(ge=1, le=1_000_000)
    least_steps: int = Field(default=0, ge=0, le=1_000_000_000)
    most_epochs: int = Field(default=1_000_000, ge=1, le=1_000_000)
    milestones: Annotated[tuple[PositiveInt, ...] | None, BeforeValidator(_parse_milestones)] = None
    lr: float | None = Field(default=None, gt=0)
    lr_factor: float = Field(default=1, gt=0)
    weight_decay: float = Field(default=5e-4, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    optimiser: Annotated[str, any_case, AfterValidator(_require_optimiser)] = "sgd"
    warm_up: float = Field(default=0, ge=0, lt=1)
    frozen_statistics: bool = False

    def scaled(self, epoch_scale: float, steps_per_epoch: int = 1) -> Self:
        """Return a copy with the epochs that the phase really takes, and its milestones to match.

        Args:
            epoch_scale: The run's factor on all epochs.
            steps_per_epoch: The number of batches in an epoch, which `least_steps` depends on.
        """
        least_epochs = min(self.least_steps / steps_per_epoch, self.most_epochs)
        factor = epoch_scale * max(1, least_epochs / self.epochs)

        def scale(epochs: int) -> int:
            return max(1, round(epochs * factor))

        milestones = self.milestones
        if milestones:
            milestones = tuple(scale(milestone) for milestone in milestones)
        changes = {"epochs": scale(self.epochs), "milestones": milestones, "least_steps": 0}
        return self.model_copy(update=changes)

    def rate(self, epoch: float, main_lr: float) -> float:
        """Return the learning rate at a point of the phase.

        With a warm-up it changes at every step, and otherwise only between epochs.

        Args:
            epoch: How many epochs have passed, with a fraction for the current one.
            main_lr: The run's `--lr`.
        """
        lr = self.lr
        if lr is None:
            share = 1 if self.optimiser == "sgd" else _ADAPTIVE_SHARE_OF_MAIN_LR
            lr = self.lr_factor * main_lr * share

        if self.warm_up:
            lr *= min(1, epoch / (self.warm_up * self.epochs))
        else:
            epoch = math.floor(epoch)

        if self.milestones is None:
            return lr * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        milestones_passed = sum(epoch >= milestone for milestone in self.milestones)
        return lr * 0.1**milestones_passed


OptionalSchedule = Annotated[Schedule | None, BeforeValidator(_parse_none)]


def short_adamw(epochs: int, lr: float | None = None) -> Schedule:
    """Return a short AdamW schedule for fine-tuning pretrained weights.

    It has a warm-up and a cosine decay, and keeps batch normalisation's statistics.

    Args:
        epochs: How many epochs it lasts under the `practical` profile's `epoch_scale`.
        lr: The learning rate. If None, a hundredth of the run's `--lr`.
    """
    return Schedule(
        epochs=_before_practical_scaling(epochs),
        lr=lr,
        optimiser="adamw",
        warm_up=0.15,
        frozen_statistics=True,
    )


def shortened(published: Schedule) -> Schedule:
    """Return a schedule with its own optimiser and rate, but as short as `PRACTICAL_EXPANSION`."""
    changes = PRACTICAL_EXPANSION.model_dump(include={"epochs", "least_steps", "most_epochs"})
    if published.milestones:
        factor = PRACTICAL_EXPANSION.epochs / published.epochs
        changes["milestones"] = tuple(round(factor * epoch) for epoch in published.milestones)
    return published.model_copy(update=changes)


def _practical_schedule(epochs: int, least_steps: int) -> Schedule:
    return Schedule(
        epochs=_before_practical_scaling(epochs),
        least_steps=_before_practical_scaling(least_steps),
        most_epochs=_before_practical_scaling(_MOST_PRACTICAL_EPOCHS),
        optimiser="adamw",
        lr_factor=3,
        warm_up=0.15,
    )


def _before_practical_scaling(count: int) -> int:
    """Return the number that the `practical` profile's `epoch_scale` turns into `count`."""
    return round(count / PROFILES["practical"]["epoch_scale"])


# The first task's schedule in PyCIL's methods with a linear head.
STANDARD_FIRST_TASK = Schedule(epochs=200, milestones=(60, 120, 170))

# All methods share these under `practical`, so that a comparison does not rank their tuning.
PRACTICAL_FIRST_TASK = _practical_schedule(epochs=3, least_steps=240)
PRACTICAL_EXPANSION = _practical_schedule(epochs=3, least_steps=40)
# A network that must keep its old classes keeps their statistics too.
PRACTICAL_LATER_TASK = PRACTICAL_EXPANSION.model_copy(update={"frozen_statistics": True})
