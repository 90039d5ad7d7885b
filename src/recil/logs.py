"""recil's loggers and progress reports. The library never prints: the command shows its logs."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

# Receives warnings and, at INFO, what recil is doing.
log = logging.getLogger("recil")
# Receives intermediate results at INFO, such as each task's figures.
result_log = log.getChild("results")
# Receives progress reports: at INFO once a minute, and at DEBUG often enough to draw a bar.
progress_log = log.getChild("progress")

_BAR_PERIOD_S = 0.5  # drawing costs energy too
_LINE_PERIOD_S = 60


class Progress:
    """Progress through `total` units of work, with the time left at the pace so far.

    For a run, a unit is one forecast second, so the time left is the forecast scaled by that pace.
    """

    def __init__(self, title: str, total: float) -> None:
        self.title = title
        self.total = total
        self.done = 0.0
        self._activity = ""
        self._units_per_step = 1.0
        self._started_s = time.monotonic()
        self._last_bar_s = self._started_s
        self._last_line_s = self._started_s

    def describe(self, activity: str) -> None:
        """Say what is being done now. It is shown after the title."""
        self._activity = activity
        self._report(logging.DEBUG)

    @contextmanager
    def stage(self, units: float, steps: float, units_after: float) -> Iterator[None]:
        """Spread `units` over the block's `steps`, and add `units_after` when the block ends."""
        done_at_end = self.done + units + units_after
        self._units_per_step = units / max(steps, 1)
        yield
        self.done = done_at_end
        self._units_per_step = 1

    def advance(self, steps: float) -> None:
        """Count steps as done, and report if it is time to. Outside a stage, a step is a unit."""
        self.done += steps * self._units_per_step
        now_s = time.monotonic()
        if now_s - self._last_line_s > _LINE_PERIOD_S:
            self._last_line_s = now_s
            self._report(logging.INFO)
        elif now_s - self._last_bar_s > _BAR_PERIOD_S:
            self._report(logging.DEBUG)

    def _report(self, level: int) -> None:
        now_s = time.monotonic()
        self._last_bar_s = now_s
        share_done = min(1, self.done / self.total) if self.total else 0

        text = self.title
        if self._activity:
            text += f": {self._activity}"
        text += f", {share_done:.0%} overall"
        if share_done:
            left_s = (now_s - self._started_s) * (1 / share_done - 1)
            text += f", {timedelta(seconds=round(left_s))} left"
        progress_log.log(level, text, extra={"share_done": share_done})


@contextmanager
def reporting_progress(title: str, total: float) -> Iterator[Progress]:
    """Yield a `Progress`. A final log record without `share_done` marks the end of the work."""
    try:
        yield Progress(title, total)
    finally:
        progress_log.debug(f"{title}: ended")
