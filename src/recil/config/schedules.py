"""The schedules of a run: how many classes each task adds, and which tasks retrain on all data."""

import re
from dataclasses import dataclass
from typing import Self

from recil.errors import InputError


@dataclass(frozen=True)
class Increments:
    """The value of `--increments`.

    Attributes:
        steps: The number of new classes in each task, task 0 first.
        repeats_last: Whether the last step is repeated until all classes are used.
    """

    steps: tuple[int, ...]
    repeats_last: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse text such as `10,5,5`, `40,3...` or `b50inc10`, or raise `ValueError`."""
        if match := re.fullmatch(r"b(\d+)[ _-]?inc([1-9]\d*)", text.strip().lower()):
            base, step = map(int, match.groups())
            return cls((base, step) if base else (step,), repeats_last=True)
        if match := re.fullmatch(r"(\d+(?:\s*,\s*\d+)*)\s*,?\s*(\.\.\.|…)?", text.strip()):
            numbers, ellipsis = match.groups()
            steps = tuple(int(step) for step in numbers.split(","))
            if 0 not in steps:
                return cls(steps, repeats_last=bool(ellipsis))
            raise ValueError(
                "Each task must add classes, such as 10,5,5. For tasks that add new photos of the "
                "same classes, give --scenario domain in place of the increments."
            )
        raise ValueError(
            "Give each task's new classes as whole numbers from 1, such as 10,5,5. "
            "End with ... to repeat the last step, as in 40,3... The field's b50inc10 works too."
        )

    def __str__(self) -> str:
        text = ",".join(str(step) for step in self.steps)
        return f"{text}..." if self.repeats_last else text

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

        steps = list(self.steps)
        if self.repeats_last:
            steps += [steps[-1]] * class_count  # more than enough

        fitted = []
        classes_left = class_count
        for step in steps:
            if classes_left <= 0:
                break
            fitted.append(min(step, classes_left))
            classes_left -= step
        return fitted


@dataclass(frozen=True)
class JointUpdates:
    """The value of `--joint-update`: when to retrain on all data. At most one rule is set.

    Attributes:
        tasks: Retrain in the tasks with these numbers.
        every: Retrain in each task whose number is a multiple of this.
        below_percent: Retrain after a task whose accuracy was below this.
    """

    tasks: tuple[int, ...] = ()
    every: int | None = None
    below_percent: float | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `none`, or text such as `13,20`, `every:6` or `below:70`, or raise `ValueError`."""
        text = text.strip().lower()
        if text == "none":
            return cls()
        if re.fullmatch(r"\d+(\s*,\s*\d+)*", text):
            tasks = {int(task) for task in text.split(",")}
            return cls(tasks=tuple(sorted(tasks)))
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
        return ",".join(str(task) for task in self.tasks) or "none"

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
