"""Remembers when the user's command or call began, so that a job's bill includes its start-up."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Self

from recil.host import cpu_time_s, peak_memory_bytes


class Usage(NamedTuple):
    """A moment: its Unix time, and the CPU time and the most memory that had been used by then."""

    unix_s: float
    cpu_s: float
    peak_memory_bytes: int

    @classmethod
    def now(cls) -> Self:
        return cls(time.time(), cpu_time_s(), peak_memory_bytes())

    @classmethod
    def at_process_start(cls) -> Self:
        """Return the process's start. Until now it has only imported, which keeps one core busy."""
        now = cls.now()
        importing_s = time.process_time()
        return now._replace(unix_s=now.unix_s - importing_s, cpu_s=now.cpu_s - importing_s)


_start: ContextVar[Usage | None] = ContextVar("start", default=None)


@contextmanager
def job_starting(start: Usage) -> Iterator[None]:
    """Let the first job in the block begin at `start`, unless an outer block set an earlier one."""
    token = _start.set(_start.get() or start)
    try:
        yield
    finally:
        _start.reset(token)


def take_job_start() -> Usage:
    """Return when the current job began. A second job of the same call begins when it asks."""
    start = _start.get() or Usage.now()
    _start.set(None)
    return start
