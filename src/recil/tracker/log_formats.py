"""Reads a task's marks in a program's output: by the user's patterns, or as PyCIL logs them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from recil import metric
from recil.config.tracking import PatternSettings
from recil.errors import InputError


@dataclass(frozen=True)
class LogFormat:
    """The patterns for the line before a task, the line after it, and its accuracy."""

    task_starts: str | None
    task_ends: str | None
    accuracy: str | None

    @property
    def patterns(self) -> dict[str, str]:
        """Those that are given, by their option."""
        patterns = {
            "--task-starts": self.task_starts,
            "--task-ends": self.task_ends,
            "--accuracy": self.accuracy,
        }
        return {option: pattern for option, pattern in patterns.items() if pattern}

    def class_total(self, start: re.Match[str], known_count: int) -> int | None:
        """Return how many classes are known after the task that a line starts, if it says so."""
        groups = start.groupdict()
        with suppress(ValueError):
            if groups.get("total"):
                return int(groups["total"])
            if groups.get("classes"):
                return known_count + int(groups["classes"])
        return None

    def starts_over(self, start: re.Match[str], known_count: int) -> bool:
        """Return whether a line starts the first task again, as for another seed."""
        total = self.class_total(start, known_count)
        return total is not None and total < known_count

    def figures(self, line: str, class_totals: Sequence[int]) -> dict[str, Any]:
        """Return the arguments for `Tracker.log` that a line holds.

        `class_totals` has the number of known classes after each task so far.
        """
        match = re.search(self.accuracy, line) if self.accuracy else None
        if match is None:
            return {}
        groups = match.groupdict()
        if groups.get("fraction"):
            return {"accuracy": 100 * _number(groups["fraction"])}
        return {"accuracy": _number(groups.get("accuracy") or match[1])}


def _number(text: str | None) -> float:
    """Return a number, which may end a sentence or have a decimal comma, or else NaN."""
    try:
        return float((text or "").strip(" .,%").replace(",", "."))
    except ValueError:
        return math.nan


_PYCIL_NUMBER = r"(?:np\.float\d+\()?([\d.]+)"  # NumPy 2 wraps each


class PyCilFormat(LogFormat):
    """The log of PyCIL, and of the frameworks that derive from its trainer."""

    def starts_over(self, start: re.Match[str], known_count: int) -> bool:
        return int(start["known"]) < known_count

    def figures(self, line: str, class_totals: Sequence[int]) -> dict[str, Any]:
        by_group = {
            group: float(number)
            for group, number in re.findall(rf"'([\w-]+)': {_PYCIL_NUMBER}", line)
        }
        if re.search(r"\bNME: \{", line):
            return {metric.ACCURACY_NME: by_group.get("total")}
        figures = super().figures(line, class_totals)
        if not figures:
            return {}

        figures[metric.ACCURACY_NEW] = by_group.get("new")
        if len(class_totals) > 1:
            figures[metric.ACCURACY_OLD] = by_group.get("old")
        # It groups classes in tens unless told otherwise, so a group may not be a task.
        groups = [f"{first:02}-{total - 1:02}" for first, total in pairwise([0, *class_totals])]
        if all(group in by_group for group in groups):
            figures["accuracy_by_task"] = [by_group[group] for group in groups]
        return figures


_PYCIL = PyCilFormat(
    task_starts=r"Learning on (?P<known>\d+)-(?P<total>\d+)",
    task_ends=r"\bCNN: \{",
    accuracy=rf"\bCNN: \{{'total': {_PYCIL_NUMBER}",
)


def log_format_for(settings: PatternSettings) -> LogFormat:
    own = LogFormat(settings.task_starts, settings.task_ends, settings.accuracy)
    if settings.log_format is None:
        return own
    if own.patterns:
        raise InputError(
            f"--log-format has its own patterns, so {next(iter(own.patterns))} does not apply.",
            "Give either a format or patterns.",
        )
    return _PYCIL
