"""A cache of decoded photos, shared by all runs, so that each photo is decoded once per size.

Two files grow in step: `pixels` holds one uint8 square per row, and `index` one record per row.
A record is written after its pixels, so a row cut short by a crash has none, and is overwritten.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from recil.data.decoding import Decoded
from recil.data.sources import Source
from recil.support.errors import InputError, reason_for, writing_to
from recil.support.host import usable_cores

_RECORD = np.dtype([("key", "V16"), ("digest", "V8"), ("taken_s", "<f8"), ("brightest", "u1")])
# Part of every key. Increase it when a change to decoding changes the pixels.
_DECODER_VERSION = 2
# Limits memory, since each thread holds one photo at full size.
MOST_THREADS = 8
_CHUNK_BYTES = 1 << 25
_MOST_CHUNK_PHOTOS = 1024


class Stored(NamedTuple):
    row: int
    digest: str  # of the pixels
    taken_s: float  # NaN if the file does not say
    brightest: int


class PixelStore:
    def __init__(self, folder: Path, size_px: int) -> None:
        self._size_px = size_px
        self._row_bytes = 3 * size_px**2
        self._pixels_path = folder / f"{size_px}px.pixels"
        self._index_path = folder / f"{size_px}px.index"
        self._lock = FileLock(folder / f"{size_px}px.lock")

    def add(
        self, source: Source, files: Sequence[str], advance: Callable[[int], None]
    ) -> tuple[dict[str, Stored], dict[str, str]]:
        """Decode the files not yet stored. Return the stored ones and the others' errors."""
        keys = _keys_of(source, files)
        faults = {file: "not found" for file in files if file not in keys}

        def load(file: str) -> Decoded | None:
            try:
                return source.load(file, self._size_px)
            except Exception as error:  # each decoder and archive format raises its own type
                faults[file] = reason_for(error)
                return None

        chunk_size = max(MOST_THREADS, min(_MOST_CHUNK_PHOTOS, _CHUNK_BYTES // self._row_bytes))
        # Threads are enough, since the decoders release the GIL.
        with self._lock, ThreadPoolExecutor(min(usable_cores(), MOST_THREADS)) as pool:
            stored = self._stored()
            new = [file for file, key in keys.items() if key not in stored]
            self._require_space(len(new))
            advance(len(files) - len(new))
            for start in range(0, len(new), chunk_size):
                chunk, decoded = new[start : start + chunk_size], {}
                for file, photo in zip(chunk, pool.map(load, chunk), strict=True):
                    if photo:
                        decoded[keys[file]] = photo
                    advance(1)
                self._append(decoded, stored)
        return {file: stored[key] for file, key in keys.items() if key in stored}, faults

    def find(self, source: Source, files: Sequence[str]) -> dict[str, Stored]:
        """Return those of the files that are stored already."""
        stored = self._stored()
        return {file: stored[key] for file, key in _keys_of(source, files).items() if key in stored}

    def add_pixels(self, squares: Iterable[NDArray[np.uint8]]) -> list[int]:
        """Store photos whose files may be gone, and return their rows."""
        keyed = [(_key(square.tobytes()), square) for square in squares]
        with self._lock:
            stored = self._stored()
            new = {key: Decoded(Image.fromarray(one)) for key, one in keyed if key not in stored}
            self._append(new, stored)
        return [stored[key].row for key, _ in keyed]

    def pixels(self) -> NDArray[np.uint8]:
        """Return all stored photos, memory-mapped as row × height × width × RGB."""
        shape = (self._count(), self._size_px, self._size_px, 3)
        if not shape[0]:
            return np.empty(shape, np.uint8)
        return np.asarray(np.memmap(self._pixels_path, np.uint8, "r", shape=shape))

    def capture_times_s(self) -> NDArray[np.float64]:
        """Return each row's capture time, which is NaN if its file did not state one."""
        count = self._count()
        return np.fromfile(self._index_path, _RECORD, count)["taken_s"] if count else np.empty(0)

    def digests(self) -> NDArray[np.int64]:
        """Return the digest of each row's pixels, as a number."""
        count = self._count()
        records = np.fromfile(self._index_path, _RECORD, count) if count else np.empty(0, _RECORD)
        return records["digest"].copy().view(np.int64)

    def _count(self) -> int:
        return min(
            path.stat().st_size // row_bytes if path.exists() else 0
            for path, row_bytes in (
                (self._pixels_path, self._row_bytes),
                (self._index_path, _RECORD.itemsize),
            )
        )

    def _stored(self) -> dict[bytes, Stored]:
        count = self._count()
        records = np.fromfile(self._index_path, _RECORD, count).tolist() if count else []
        return {
            key: Stored(row, digest.hex(), *rest)
            for row, (key, digest, *rest) in enumerate(records)
        }

    def _append(self, photos: dict[bytes, Decoded], stored: dict[bytes, Stored]) -> None:
        count, records = self._count(), []
        with (
            writing_to(self._pixels_path.parent),
            self._index_path.open("ab") as index,
            self._pixels_path.open("ab") as pixels,
        ):
            # Truncate the index first, so that a stale record can never describe new pixels.
            index.truncate(count * _RECORD.itemsize)
            pixels.truncate(count * self._row_bytes)
            for row, (key, photo) in enumerate(photos.items(), count):
                content = photo.square.tobytes()
                pixels.write(content)
                digest, brightest = pixels_digest(content), int(np.frombuffer(content, "u1").max())
                records.append((key, digest, photo.taken_s, brightest))
                stored[key] = Stored(row, digest.hex(), photo.taken_s, brightest)
            pixels.flush()
            os.fsync(pixels.fileno())
            index.write(np.array(records, _RECORD).tobytes())

    def _require_space(self, photo_count: int) -> None:
        folder = self._pixels_path.parent
        needed, free = photo_count * self._row_bytes, shutil.disk_usage(folder).free
        if needed > free:
            raise InputError(
                f"The decoded photos need {needed / 1e9:.2f} GB, "
                f"but {folder} has {free / 1e9:.2f} GB free.",
                "Make room, or set RECIL_HOME to a folder on a larger disk.",
            )


def _keys_of(source: Source, files: Sequence[str]) -> dict[str, bytes]:
    """Return the key of each file that exists."""
    keys = {}
    for file in files:
        with suppress(OSError, KeyError):
            keys[file] = _key(os.fsencode(f"{_DECODER_VERSION} {source.fingerprint(file)}"))
    return keys


def pixels_digest(content: bytes) -> bytes:
    return _key(content)[:8]


def _key(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]
