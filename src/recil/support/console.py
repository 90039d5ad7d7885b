"""Lines, progress bars and one question. Without a terminal there are plain lines only."""

import select
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

# Markup is off, so that a class called [red] stays text.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

_PLAIN_LINE_PERIOD_S = 60
_PROMPT_TIMEOUT_S = 60


def say(text: str) -> None:
    console.print(text)


def warn(text: str) -> None:
    console.print(f"Warning: {text}", style="yellow")


def warn_aside(text: str) -> None:
    """Where the standard output is another program's input."""
    print(f"Warning: {text}", file=sys.stderr)


def table_lines() -> box.Box:
    return box.ROUNDED if console.is_terminal else box.ASCII2


def wait_for_enter() -> None:
    """Only where someone can answer, and not for ever, since they may have left."""
    if sys.stdin and sys.stdin.isatty() and console.is_terminal:
        say(f"Press Enter when that is done. It starts by itself in {_PROMPT_TIMEOUT_S} s.")
        if select.select([sys.stdin], [], [], _PROMPT_TIMEOUT_S)[0]:
            sys.stdin.readline()


class Bar:
    """Progress through `total` units of work, with the time left at the pace so far.

    A run's units are forecast seconds, so its time left is the forecast's, corrected as it goes.
    """

    def __init__(self, progress: Progress, title: str, total: float) -> None:
        self.title = title
        self.total = total
        self.done = 0.0
        self._progress = progress
        self._activity = ""
        self._units_per_step = 1.0
        self._row = progress.add_task(title, total=total, left="")
        self._started_s = self._printed_s = time.monotonic()

    def describe(self, activity: str) -> None:
        self._activity = activity
        self.advance(0)

    @contextmanager
    def stretch(self, units: float, steps: float, then: float) -> Iterator[None]:
        """In the block, `steps` make `units`. At its end, those and `then` more are done."""
        end = self.done + units + then
        self._units_per_step = units / max(steps, 1)
        yield
        self.done, self._units_per_step = end, 1

    def advance(self, units: float) -> None:
        self.done += units * self._units_per_step
        text = f"{self.title}: {self._activity}" if self._activity else self.title
        left = self.time_left()
        self._progress.update(
            self._row, description=text, completed=self.done, total=self.total, left=left
        )
        if not console.is_terminal and time.monotonic() - self._printed_s > _PLAIN_LINE_PERIOD_S:
            say(f"{text}, {self.done / self.total:.0%} of all, {left}")
            self._printed_s = time.monotonic()

    def time_left(self) -> str:
        if not self.done:
            return ""
        left_s = (time.monotonic() - self._started_s) * max(0, self.total / self.done - 1)
        return f"{timedelta(seconds=round(left_s))} left"


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Bar]:
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[left]}"),
        console=console,
        transient=True,
        refresh_per_second=2,  # drawing costs energy too
        disable=not console.is_terminal,
    ) as progress:
        yield Bar(progress, title, total)
