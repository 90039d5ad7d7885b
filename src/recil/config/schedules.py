"""Parses `--increments`, the number of new classes in each task."""

import re
from dataclasses import dataclass
from typing import Self

from recil.errors import InputError


@dataclass(frozen=True)
class Increments:
    steps: tuple[int, ...]
    repeats_last: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d+(?:\s*,\s*\d+)*)\s*,?\s*(\.\.\.|…)?", text.strip())
        steps = tuple(int(step) for step in match[1].split(",")) if match else ()
        if not match or 0 in steps:
            raise ValueError(
                "Give each task's new classes as whole numbers from 1, such as 10,5,5. "
                "End with ... to repeat the last step, as in 40,3..."
            )
        return cls(steps, repeats_last=bool(match[2]))

    def __str__(self) -> str:
        return ",".join(map(str, self.steps)) + ("..." if self.repeats_last else "")

    def fit(self, class_count: int, truncate: bool) -> list[int]:
        """Return each task's new classes for data with `class_count` classes.

        The last task may get fewer than its step asks for.
        """
        needed = sum(self.steps)
        if needed > class_count and not truncate:
            raise InputError(
                f"The sequence needs {needed} classes, but the data has {class_count}.",
                "Add --truncate true to cut the sequence to the data, "
                "or run `custom` with --increments of your own.",
            )
        steps = self.steps + (self.steps[-1:] * class_count if self.repeats_last else ())
        fitted: list[int] = []
        left = class_count
        for step in steps:
            if left > 0:
                fitted.append(min(step, left))
            left -= step
        return fitted


@dataclass(frozen=True)
class JointUpdates:
    tasks: tuple[int, ...] = ()
    every: int | None = None
    below_percent: float | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip().lower()
        if text == "none":
            return cls()
        if re.fullmatch(r"\d+(\s*,\s*\d+)*", text):
            return cls(tasks=tuple(sorted({int(task) for task in text.split(",")})))
        if match := re.fullmatch(r"every:\s*([1-9]\d*)", text):
            return cls(every=int(match[1]))
        match = re.fullmatch(r"below:\s*(\d+(?:\.\d+)?)%?", text)
        # A value under 1 was almost surely meant as a fraction, and would never trigger an update.
        if match and 1 <= float(match[1]) <= 100:
            return cls(below_percent=float(match[1]))
        raise ValueError(
            "Give none, task numbers such as 13,20, every:6, "
            "or below:70 with an accuracy from 1 to 100 percent."
        )

    def __str__(self) -> str:
        if self.every:
            return f"every:{self.every}"
        if self.below_percent:
            return f"below:{self.below_percent:g}"
        return ",".join(map(str, self.tasks)) or "none"

    def is_due(self, task: int, previous_accuracy: float | None) -> bool:
        """Return whether `task` is trained jointly. Task 0 always is."""
        if task == 0 or task in self.tasks:
            return True
        if self.every:
            return task % self.every == 0
        if self.below_percent and previous_accuracy is not None:
            return previous_accuracy < self.below_percent
        return False

    def may_be_due(self, tasks: range) -> bool:
        """Return whether any of `tasks` would be trained jointly if accuracy fell low enough."""
        return any(self.is_due(task, previous_accuracy=0) for task in tasks)
