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
    """Hold the lock at `path` during the block, or raise `LockHeldError` at once.

    `purpose`, such as "a baseline", is written to a file beside the lock, for any other process
    that finds it held.
    """
    holder_file = path.with_name(f"{path.name}-holder")
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise LockHeldError(_read_holder(holder_file) or "another recil") from None

    try:
        with suppress(OSError):  # a full disk is reported elsewhere
            holder_file.write_text(f"{purpose} ({_describe_process()})", encoding="utf-8")
        yield
    finally:
        holder_file.unlink(missing_ok=True)
        lock.release()


def _read_holder(holder_file: Path) -> str | None:
    try:
        return holder_file.read_text(encoding="utf-8")
    except OSError:
        return None


def _describe_process() -> str:
    where = "in a container on" if "RECIL_CONTAINER" in os.environ else "on"
    return f"process {os.getpid()} {where} {host_name()}, since {datetime.now():%Y-%m-%d %H:%M}"
