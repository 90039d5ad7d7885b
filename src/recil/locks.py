"""File locks that the kernel releases, so that a killed process leaves no stale lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from recil.host import host_name


class LockHeldError(Exception):
    """Another process holds the lock. The message says which."""


@contextmanager
def holding(path: Path, purpose: str) -> Iterator[None]:
    """Hold the lock at `path`, or raise `LockHeldError` at once."""
    note = path.with_name(f"{path.name}-holder")
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        holder = ""
        with suppress(OSError):
            holder = note.read_text(encoding="utf-8")
        raise LockHeldError(holder or "another recil") from None
    try:
        where = "in a container on" if "RECIL_CONTAINER" in os.environ else "on"
        since = f"{datetime.now():%Y-%m-%d %H:%M}"
        with suppress(OSError):  # a full disk is reported elsewhere
            text = f"{purpose} (process {os.getpid()} {where} {host_name()}, since {since})"
            note.write_text(text, encoding="utf-8")
        yield
    finally:
        note.unlink(missing_ok=True)
        lock.release()
