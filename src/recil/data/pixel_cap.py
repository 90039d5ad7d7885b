"""Keeps the pixel stores under their cap, by dropping the photos that were used least recently.

A command that reads pixels holds a shared lock, and relies on rows staying where they are. So the
last such command to end does the dropping, also of the photos that a run has forgotten.
"""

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
    text = os.environ.get("RECIL_CACHE_GB") or _DEFAULT_CAP_GB
    with suppress(ValueError):
        if 0 <= (gigabytes := float(text)) < math.inf:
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
    row_bytes = [store.row_bytes + RECORD.itemsize for store in stores]
    sizes = np.repeat(row_bytes, [store.count() for store in stores])
    used_s = [store.read_records()["used_s"] for store in stores]
    last_use_s = np.concatenate([[], *used_s])
    if most_bytes and sizes.sum() <= most_bytes and FORGOTTEN not in last_use_s:
        return
    newest_first = np.argsort(-last_use_s, kind="stable")
    is_kept = np.zeros(len(sizes), bool)
    is_kept[newest_first] = sizes[newest_first].cumsum() <= most_bytes
    is_kept &= last_use_s != FORGOTTEN
    for store, own in zip(
        stores, np.split(is_kept, np.cumsum([*map(len, used_s)], dtype=int)), strict=False
    ):
        store.keep_only(own)
