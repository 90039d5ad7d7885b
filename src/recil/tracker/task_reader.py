"""Turns the lines of a program's output into the tasks of a tracker."""

import re
from collections import deque
from contextlib import suppress
from datetime import datetime
from typing import Any

from recil.errors import InputError
from recil.logs import log
from recil.tracker.log_formats import LogFormat
from recil.tracker.program import Line
from recil.tracker.tracker import Tracker

_SHOWN_LINES = 10
_SHOWN_CHARACTERS = 200
_SHORTEST_TASK_S = 1e-5
# As Python's logging writes it. One without fractions of a second would be too coarse.
_TIMESTAMP = re.compile(r"\W?(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[.,]\d+(?:Z|[+-]\d\d:?\d\d)?)")
_HELD_BACK = "its first and last line arrived together, so its time and energy may be far too low"


class TaskReader:
    """Starts and ends tasks as their lines arrive, and logs their figures.

    Without a pattern for the start, a task starts with the program or as the one before ends.
    Without one for the end, it ends as the next one starts or, with neither, at its accuracy.

    Attributes:
        metered_s: The length of all windows so far.
    """

    def __init__(self, tracker: Tracker, log_format: LogFormat, started_s: float) -> None:
        self.metered_s = 0.0
        self._tracker = tracker
        self._format = log_format
        self._unmatched = dict(log_format.patterns)
        self._last_lines: deque[str] = deque(maxlen=_SHOWN_LINES)
        self._class_totals: list[int] = []
        self._last_mark_s = started_s
        self._is_open = False
        self._figures: dict[str, Any] = {}  # those that are not yet logged
        self._awaits_accuracy = False  # of the task that has ended last
        self._has_started_over = False
        if log_format.task_starts is None:
            self._start_task(started_s)

    @property
    def has_started(self) -> bool:
        return "--task-starts" not in self._unmatched

    def read(self, line: Line) -> None:
        self._last_lines.append(line.text[:_SHOWN_CHARACTERS])
        start = self._search("--task-starts", line)
        end = self._search("--task-ends", line)
        accuracy = self._search("--accuracy", line)
        if self._has_started_over:
            return

        self._figures |= self._format.figures(line.text, self._class_totals)
        if self._format.task_starts:
            self._follow_marked_starts(line, start, is_end=bool(end))
        elif end or (accuracy and not self._format.task_ends):
            self._end_task(self._time_of(line))
            self._start_task(self._last_mark_s)
        elif accuracy and self._awaits_accuracy:  # so the next task has not really started
            self._tracker.discard_task()
            self._is_open = False
            self._log_figures()
            self._start_task(self._time_of(line))

    def finish(self, ended_s: float) -> None:
        """End the last task, for a program that has succeeded."""
        if not self._is_open:
            return
        if self._format.task_starts or not self._format.patterns:
            self._end_task(ended_s)
        else:  # what follows the last end is no task
            self._tracker.discard_task()

    def unmatched_error(self) -> InputError | None:
        """Return the error for the first pattern that has matched no line, if there is one."""
        for option, pattern in self._unmatched.items():
            lines = "".join(f"\n    {line}" for line in self._last_lines)
            shown = f"Its last lines were:{lines}" if lines else "It has printed nothing."
            return InputError(
                f"No line of the program has matched {option} '{pattern}'. {shown}",
                "Check the pattern against those lines. power.csv and the job's figures are kept.",
            )
        return None

    def _search(self, option: str, line: Line) -> re.Match[str] | None:
        pattern = self._format.patterns.get(option)
        match = re.search(pattern, line.text) if pattern else None
        if match:
            self._unmatched.pop(option, None)
        return match

    def _follow_marked_starts(self, line: Line, start: re.Match[str] | None, is_end: bool) -> None:
        if self._is_open and (start or is_end):
            self._end_task(self._time_of(line))
        elif not self._is_open:
            self._log_figures()
        if start is None:
            return

        known_count = self._class_totals[-1] if self._class_totals else 0
        total = self._format.class_total(start, known_count)
        if self._format.starts_over(start, known_count):
            self._has_started_over = True
            log.warning(
                "the program has started over, as for another seed, and the rest is not recorded. "
                "Track each seed with a command of its own."
            )
            return
        if total is not None:
            self._class_totals.append(total)
        self._start_task(self._time_of(line), None if total is None else total - known_count)

    def _start_task(self, unix_s: float, new_classes: int | None = None) -> None:
        self._tracker.start_task(new_classes, unix_s=unix_s)
        self._last_mark_s = unix_s
        self._is_open = True

    def _end_task(self, unix_s: float) -> None:
        duration_s = max(unix_s - self._last_mark_s, _SHORTEST_TASK_S)
        self._last_mark_s += duration_s
        self.metered_s += duration_s
        flags = [_HELD_BACK] if duration_s == _SHORTEST_TASK_S else []
        self._tracker.end_task(unix_s=self._last_mark_s, flags=flags)
        self._is_open = False
        self._awaits_accuracy = True
        self._log_figures(even_if_none=self._format.accuracy is None)

    def _log_figures(self, even_if_none: bool = False) -> None:
        figures = self._figures
        self._figures = {}
        if not self.metered_s or not (figures or even_if_none):
            return
        self._awaits_accuracy = False
        try:
            self._tracker.log(**figures)
        except InputError as error:  # it must not end the program
            log.warning(f"a figure from the output is left out: {error.cause} {error.remedy}")

    def _time_of(self, line: Line) -> float:
        """Return when a line was written: by its own timestamp if that fits, else as it arrived."""
        if stamp := _TIMESTAMP.match(line.text):
            with suppress(ValueError):
                written_s = datetime.fromisoformat(stamp[1]).timestamp()
                # It is cut to milliseconds. One of another time zone lies outside this span.
                if self._last_mark_s - 0.001 <= written_s <= line.arrived_s:
                    return max(written_s, self._last_mark_s)
        return line.arrived_s
