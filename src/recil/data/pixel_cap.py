"""Keeps the pixel stores under their size cap, by evicting the least recently used photos.

A command that reads pixels relies on rows staying where they are, and so holds a shared lock. The
last such command to end does the evicting, also of the photos that a run has forgotten.
"""

# filelock has no shared lock that can be tried as an exclusive one.
import fcntl
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from recil.data.store_files import FORGOTTEN, RECORD, StoreFiles
from recil.errors import InputError
from recil.host import home_folder

_DEFAULT_CAP_GB = 20


def cap_bytes() -> float:
    """Return the most that all stores together may hold, as RECIL_CACHE_GB says."""
    text = os.environ.get("RECIL_CACHE_GB") or _DEFAULT_CAP_GB
    with suppress(ValueError):
        gigabytes = float(text)
        if 0 <= gigabytes < math.inf:
            return 1e9 * gigabytes
    raise InputError(f"RECIL_CACHE_GB cannot be {text!r}.", "Set it to a number, such as 20.")


@contextmanager
def using_pixels() -> Iterator[None]:
    """Keep all rows in place during the block, or the function that this decorates."""
    most_bytes = cap_bytes()
    with _lock_file() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        try:
            yield
        finally:
            with suppress(OSError):  # another command is still at work, or the disk has failed
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _shrink_to(most_bytes)


def empty_stores() -> None:
    """Delete all decoded photos, or raise `InputError` if a command is using them."""
    with _lock_file() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                "Another recil is using the decoded photos.", "Wait until it has ended."
            ) from None
        _shrink_to(0)


def _lock_file() -> IO[str]:
    return (home_folder("locks") / "pixels.lock").open("a")


def _shrink_to(most_bytes: float) -> None:
    stores = StoreFiles.all_in(home_folder("pixels"))
    if not stores:
        return
    uses_by_store = [store.read_records()["used_s"] for store in stores]
    row_counts = [len(uses) for uses in uses_by_store]

    # These arrays run over the rows of all stores, one store after the other.
    last_use_s = np.concatenate(uses_by_store)
    sizes_bytes = np.repeat([store.row_bytes + RECORD.itemsize for store in stores], row_counts)
    is_forgotten = last_use_s == FORGOTTEN
    if most_bytes and sizes_bytes.sum() <= most_bytes and not is_forgotten.any():
        return
    newest_first = np.argsort(-last_use_s, kind="stable")
    is_kept = np.zeros(len(sizes_bytes), bool)
    is_kept[newest_first] = sizes_bytes[newest_first].cumsum() <= most_bytes
    is_kept &= ~is_forgotten

    start = 0
    for store, row_count in zip(stores, row_counts, strict=True):
        store.keep_only(is_kept[start : start + row_count])
        start += row_count
