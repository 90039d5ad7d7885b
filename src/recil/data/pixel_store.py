"""Decoded photos, shared by all runs, so that each photo is decoded once for each size.

Two files grow in step: `pixels` holds one uint8 square a row, and `keys` one digest a row. A key
is written after its pixels, so a row that a crash cut short has no key, and is overwritten.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from recil.data.sources import Source
from recil.errors import InputError, name_some

_KEY_BYTES = 16
# Part of every key. Raise it when a file would decode to other pixels than before.
_DECODER_VERSION = 1


class PixelStore:
    def __init__(self, folder: Path, size_px: int) -> None:
        self._size_px = size_px
        self._pixels_path = folder / f"{size_px}px.pixels"
        self._keys_path = folder / f"{size_px}px.keys"
        self._lock = FileLock(folder / f"{size_px}px.lock")

    def add(
        self, source: Source, files: Sequence[str], advance: Callable[[int], None]
    ) -> NDArray[np.int64]:
        """Decode the files that are not stored yet, and return the row of each."""
        found: list[int] = []
        unreadable: list[str] = []
        with self._lock, self._pixels_path.open("ab") as pixels:
            rows = self._stored_rows()
            stored_count = len(rows)
            pixels.truncate(stored_count * self._size_px**2 * 3)
            try:
                for file in files:
                    try:
                        key = _key(source, file)
                        decoded = None if key in rows else source.load(file, self._size_px)
                    except Exception as error:  # each decoder and archive format has its own
                        unreadable.append(f"{file} ({type(error).__name__})")
                        continue
                    if decoded is not None:
                        pixels.write(decoded.tobytes())
                        rows[key] = len(rows)
                    found.append(rows[key])
                    advance(1)
            finally:
                pixels.flush()
                os.fsync(pixels.fileno())
                with self._keys_path.open("ab") as keys:
                    keys.truncate(stored_count * _KEY_BYTES)
                    keys.writelines(list(rows)[stored_count:])
        if unreadable:
            raise InputError(
                f"These photos cannot be decoded: {name_some(unreadable, most=20)}.",
                "Replace them, or move them out of the data. The others need no decoding again.",
            )
        return np.array(found, dtype=np.int64)

    def pixels(self) -> NDArray[np.uint8]:
        """All stored photos, memory-mapped as row × height × width × RGB."""
        count = self._keys_path.stat().st_size // _KEY_BYTES
        shape = (count, self._size_px, self._size_px, 3)
        return np.asarray(np.memmap(self._pixels_path, np.uint8, "r", shape=shape))

    def _stored_rows(self) -> dict[bytes, int]:
        keys = self._keys_path.read_bytes() if self._keys_path.exists() else b""
        rows_on_disk = self._pixels_path.stat().st_size // (self._size_px**2 * 3)
        count = min(len(keys) // _KEY_BYTES, rows_on_disk)
        return {keys[row * _KEY_BYTES : (row + 1) * _KEY_BYTES]: row for row in range(count)}


def _key(source: Source, file: str) -> bytes:
    text = f"{_DECODER_VERSION} {source.fingerprint(file)}"
    return hashlib.blake2b(os.fsencode(text), digest_size=_KEY_BYTES).digest()
