"""A phase's training schedule: its epochs, optimiser and learning rate."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt

from recil.config.declared import SettingsModel
from recil.config.presets import PROFILES
from recil.config.values import any_case

# The run's --lr is meant for SGD. AdamW normalises its steps, so it needs a lower learning rate.
_SHARE_OF_MAIN_LR = {"sgd": 1, "adamw": 0.01}
_MOST_PRACTICAL_EPOCHS = 12


def _milestones(value: object) -> object:
    """Read milestones from text: `none` or empty (cosine decay), `[]` (constant), or a number."""
    if not isinstance(value, str | int):
        return value
    return {"none": None, "null": None, "~": None, "": None, "[]": ()}.get(
        str(value).lower(), [value]
    )


class Schedule(SettingsModel):
    """The epochs, optimiser and learning rate of one phase.

    The learning rate falls tenfold at each milestone epoch. If `milestones` is None, it falls along
    a cosine to zero. A phase on few images gets further epochs until it has taken `least_steps`
    steps, or has reached `most_epochs`.
    """

    epochs: int = Field(ge=1, le=1_000_000)
    least_steps: int = Field(default=0, ge=0, le=1_000_000_000)
    most_epochs: int = Field(default=1_000_000, ge=1, le=1_000_000)
    milestones: Annotated[tuple[PositiveInt, ...] | None, BeforeValidator(_milestones)] = None
    lr: float | None = Field(default=None, gt=0)  # if None, derived from the run's --lr
    lr_factor: float = Field(default=1, gt=0)  # multiplies a derived learning rate
    weight_decay: float = Field(default=5e-4, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)  # AdamW's first beta
    optimiser: Annotated[Literal["sgd", "adamw"], any_case] = "sgd"
    warm_up: float = Field(default=0, ge=0, lt=1)  # the share of all steps spent warming up
    # Freeze batch normalisation's running statistics, which a task's few classes would skew.
    frozen_statistics: bool = False

    def scaled(self, epoch_scale: float, steps_per_epoch: int = 1) -> Self:
        """Return a copy with the epochs that the phase takes, and its milestones moved alike."""
        wanted = min(self.least_steps / steps_per_epoch, self.most_epochs)
        factor = epoch_scale * max(1, wanted / self.epochs)

        def scale(epochs: int) -> int:
            return max(1, round(epochs * factor))

        milestones = self.milestones and tuple(map(scale, self.milestones))
        scaled = {"epochs": scale(self.epochs), "milestones": milestones, "least_steps": 0}
        return self.model_copy(update=scaled)

    def rate(self, epoch: float, main_lr: float) -> float:
        """Return the learning rate after `epoch` epochs.

        With a warm-up it changes at every step, and otherwise only between epochs.
        """
        lr = self.lr or self.lr_factor * main_lr * _SHARE_OF_MAIN_LR[self.optimiser]
        if self.warm_up:
            lr *= min(1, epoch / (self.warm_up * self.epochs))
        else:
            epoch = math.floor(epoch)
        if self.milestones is None:
            return lr * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        return lr * 0.1 ** sum(epoch >= milestone for milestone in self.milestones)


OptionalSchedule = Annotated[
    Schedule | None, BeforeValidator(lambda value: None if value == "none" else value)
]
# The first task's schedule in PyCIL's methods with a linear head.
STANDARD_FIRST_TASK = Schedule(epochs=200, milestones=(60, 120, 170))


def short_adamw(epochs: int, lr: float | None = None) -> Schedule:
    """Return a short AdamW schedule for fine-tuning pretrained weights.

    It lasts `epochs` epochs once the `practical` profile's `epoch_scale` has been applied.
    """
    unscaled_epochs = round(epochs / PROFILES["practical"]["epoch_scale"])
    return Schedule(
        epochs=unscaled_epochs, lr=lr, optimiser="adamw", warm_up=0.15, frozen_statistics=True
    )


def _budgeted(epochs: int, least_steps: int) -> Schedule:
    unscaled = 1 / PROFILES["practical"]["epoch_scale"]
    return Schedule(
        epochs=round(epochs * unscaled),
        least_steps=round(least_steps * unscaled),
        most_epochs=round(_MOST_PRACTICAL_EPOCHS * unscaled),
        optimiser="adamw",
        lr_factor=3,
        warm_up=0.15,
    )


# What all methods share under `practical`, so that a comparison does not rank their tuning.
PRACTICAL_FIRST_TASK = _budgeted(epochs=3, least_steps=240)
PRACTICAL_EXPANSION = _budgeted(epochs=3, least_steps=40)
# A network that must keep its old classes keeps their statistics too.
PRACTICAL_LATER_TASK = PRACTICAL_EXPANSION.model_copy(update={"frozen_statistics": True})
