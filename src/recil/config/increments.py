"""Parses `--increments`, the number of new classes in each task."""

import re
from dataclasses import dataclass
from typing import Self

from recil.support.errors import InputError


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
