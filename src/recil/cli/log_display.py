"""Shows recil's log: results on the standard output, and all else on the standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from recil.logs import log, progress_log, result_log
from recil.reports.terminal.console import console, say


class _Display(RichHandler):
    def __init__(self) -> None:
        super().__init__(console=Console(stderr=True, soft_wrap=True))
        self._bar = Progress(
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            transient=True,
            auto_refresh=False,
            redirect_stdout=console.is_terminal,
        )
        self._row = self._bar.add_task("", total=1)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed terminal stops the run by its signal, not as a failure
            self._show(record)

    def _show(self, record: logging.LogRecord) -> None:
        if record.name == result_log.name:
            self.hide_bar()
            say(record.getMessage())
        elif record.name != progress_log.name or not self.console.is_terminal:
            super().emit(record)
        elif (share := getattr(record, "share_done", None)) is None:
            self.hide_bar()
        else:
            self._bar.start()
            self._bar.update(
                self._row, description=record.getMessage(), completed=share, refresh=True
            )

    def render(self, *, record: logging.LogRecord, **_: Any) -> Text:
        """Return a plain line. Rich's columns would break a long path or command in two."""
        if record.levelno >= logging.WARNING:
            return Text(f"Warning: {record.getMessage()}", style="yellow")
        return Text(record.getMessage())

    def hide_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


@contextmanager
def showing_logs(quiet: bool) -> Iterator[None]:
    display = _Display()
    earlier_levels = {logger: logger.level for logger in (log, result_log, progress_log)}
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    result_log.setLevel(logging.INFO)
    if display.console.is_terminal and not quiet:
        progress_log.setLevel(logging.DEBUG)
    log.addHandler(display)
    log.propagate = False  # a library may have given the root logger a handler
    try:
        yield
    finally:
        with suppress(OSError):
            display.hide_bar()  # a process that was killed has not ended its bar
        log.removeHandler(display)
        log.propagate = True
        for logger, level in earlier_levels.items():
            logger.setLevel(level)
