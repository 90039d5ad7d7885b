"""How long and how fast a phase trains."""

import math
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PositiveInt

from recil.config.settings import Declared


def _milestones(value: object) -> object:
    """Text forms too: `none` or nothing for a cosine, `[]` for a constant rate, or one number."""
    if not isinstance(value, str | int):
        return value
    return {"none": None, "null": None, "~": None, "": None, "[]": ()}.get(
        str(value).lower(), [value]
    )


class Schedule(Declared):
    """SGD whose rate falls tenfold at each milestone or, with none, along a cosine to zero."""

    epochs: PositiveInt
    milestones: Annotated[tuple[PositiveInt, ...] | None, BeforeValidator(_milestones)] = None
    lr: float | None = Field(default=None, gt=0)  # None stands for the run's main rate
    weight_decay: float = Field(default=5e-4, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)

    def scaled(self, epoch_scale: float) -> Self:
        def scale(epochs: int) -> int:
            return max(1, round(epochs * epoch_scale))

        milestones = self.milestones and tuple(map(scale, self.milestones))
        return self.model_copy(update={"epochs": scale(self.epochs), "milestones": milestones})

    def rate(self, epoch: int, main_lr: float) -> float:
        lr = self.lr or main_lr
        if self.milestones is None:
            return lr * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        return lr * 0.1 ** sum(epoch >= milestone for milestone in self.milestones)


# What PyCIL's methods with a linear head share for their first task.
STANDARD_FIRST_TASK = Schedule(epochs=200, milestones=(60, 120, 170))
