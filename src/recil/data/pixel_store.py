"""A cache of decoded photos, shared by all runs, so that each content is decoded once per framing.

Two files grow in step: `.squares` holds one uint8 square per row, and `.records` one record per
row. A record has a checksum of itself and a digest of its pixels, so whatever a crash or a bad
disk leaves is noticed. Rows move only while no command uses any store (see pixel_cap.py).
"""

import hashlib
import math
import os
import shutil
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from recil.data.decoding import Decoded, Framing
from recil.data.photo import Photo
from recil.data.source import Source
from recil.data.store_files import FORGOTTEN, RECORD, StoreFiles, Writer
from recil.errors import InputError, reason_for, writing_to
from recil.host import home_folder, in_parallel, usable_cores
from recil.logs import reporting_progress

# Part of every key. Increase it when a change to decoding changes the pixels.
_DECODER_VERSION = b"2"
# Limits memory, since each thread holds one photo at full size.
_MOST_THREADS = 8
_SEALED_BYTES = RECORD.fields["seal"][1]  # type: ignore[index]


class Stored(NamedTuple):
    row: int
    digest: str  # of the pixels
    taken_s: float  # NaN if the file does not say
    brightest: int
    used_bits: int


class _Index(NamedTuple):
    by_content: dict[bytes, Stored]
    by_place: dict[bytes, Stored]  # by the file that last had it, which then need not be read


class PixelStore:
    def __init__(self, folder: Path, framing: Framing) -> None:
        self._framing, self._files = framing, StoreFiles.of(folder, framing)
        self._lock = FileLock(self._files.lock)

    def add(
        self,
        source: Source,
        files: Sequence[str],
        advance: Callable[[int], None],
        verifies: bool = True,
    ) -> tuple[dict[str, Stored], dict[str, str]]:
        """Decode the files not yet stored. Return the stored ones and the others' errors.

        If it `verifies`, damaged pixels are decoded again. Without that, they must not be read.
        """
        places, faults = _places_of(source, files)
        with self._lock:
            index = self._index()
            found = {file: one for file in places if (one := index.by_place.get(places[file]))}
            if verifies:
                found = {file: one for file, one in found.items() if self._is_whole(one)}
            others = [file for file in places if file not in found]
            advance(len(files) - len(others))

            def look_at(file: str) -> tuple[bytes, Decoded | None] | None:
                try:
                    key = _key(_DECODER_VERSION, content := source.read(file))
                    is_stored = key in index.by_content and self._is_whole(index.by_content[key])
                    return key, None if is_stored else source.decode(file, content, self._framing)
                except Exception as error:  # each decoder and archive format raises its own type
                    faults[file] = reason_for(error)
                    return None

            # Threads are enough, since the decoders release the GIL.
            seen = in_parallel(look_at, others, min(usable_cores(), _MOST_THREADS))
            self._require_space(len(others) - max(0, len(index.by_content) - len(found)))
            with writing_to(self._files.squares.parent), self._files.opened() as writer:
                for file, read in zip(others, seen, strict=True):
                    if read:
                        found[file] = self._put(writer, index, places[file], *read)
                    advance(1)
            self._files.mark_as_used([one.row for one in found.values()], time.time())
        return {file: found[file] for file in places if file in found}, faults

    def find(self, source: Source, files: Sequence[str]) -> dict[str, Stored]:
        """Return those of the files that are stored already, under the names that they have now."""
        by_place, (places, _) = self._index().by_place, _places_of(source, files)
        return {file: by_place[place] for file, place in places.items() if place in by_place}

    def add_pixels(self, squares: Iterable[NDArray[np.uint8]]) -> list[int]:
        """Store photos whose files may be gone, and return their rows."""
        with self._lock:
            index, rows = self._index(), []
            with writing_to(self._files.squares.parent), self._files.opened() as writer:
                for square in squares:
                    key, photo = _key(square.tobytes()), Decoded(Image.fromarray(square))
                    rows.append(self._put(writer, index, key, key, photo).row)
            self._files.mark_as_used(rows, time.time())
        return rows

    def forget(self, digests: Collection[str | None]) -> None:
        """Have these photos dropped, at every size at which they are stored."""
        if not digests:
            return
        keys = {key for key, one in self._index().by_content.items() if one.digest in digests}
        for files in StoreFiles.all_in(self._files.squares.parent) if keys else ():
            with FileLock(files.lock):
                stored = enumerate(files.read_records()["key"].tolist())
                files.mark_as_used([row for row, key in stored if key in keys], FORGOTTEN)

    def pixels(self) -> NDArray[np.uint8]:
        """Return all stored photos, memory-mapped as row × height × width × RGB."""
        shape = (self._files.count(), self._framing.size_px, self._framing.size_px, 3)
        if not shape[0]:
            return np.empty(shape, np.uint8)
        return np.asarray(np.memmap(self._files.squares, np.uint8, "r", shape=shape))

    def read(self, row: int) -> NDArray[np.uint8]:
        """Return one photo. Unlike with `pixels`, it takes no memory once it is dropped."""
        size_px = self._framing.size_px
        return np.frombuffer(self._files.read_square(row), np.uint8).reshape(size_px, size_px, 3)

    def digests(self) -> NDArray[np.int64]:
        """Return the digest of each row's pixels, as a number."""
        return self._files.read_records()["digest"].copy().view(np.int64)

    def _index(self) -> _Index:
        index, records = _Index({}, {}), self._files.read_records()
        content = memoryview(records.tobytes())
        for row, (key, place, digest, *facts, seal, _) in enumerate(records.tolist()):
            start = row * RECORD.itemsize
            if zlib.crc32(content[start : start + _SEALED_BYTES]) == seal:
                index.by_content[key] = index.by_place[place] = Stored(row, digest.hex(), *facts)
        return index

    def _is_whole(self, stored: Stored) -> bool:
        return pixels_digest(self._files.read_square(stored.row)).hex() == stored.digest

    def _put(
        self, writer: Writer, index: _Index, place: bytes, key: bytes, photo: Decoded | None
    ) -> Stored:
        """Store a photo, or only its new place. Known content keeps its row."""
        stored = index.by_content.get(key)
        if photo:
            content = photo.square.tobytes()
            row = writer.write_square(content, stored.row if stored else None)
            digest, brightest = (
                pixels_digest(content).hex(),
                int(np.frombuffer(content, "u1").max()),
            )
            stored = index.by_content[key] = Stored(
                row, digest, photo.taken_s, brightest, photo.used_bits
            )
        assert stored
        record = np.array((key, place, bytes.fromhex(stored.digest), *stored[2:], 0, 0), RECORD)
        record["seal"] = zlib.crc32(record.tobytes()[:_SEALED_BYTES])
        writer.write_record(record.tobytes(), stored.row)
        return stored

    def _require_space(self, photo_count: int) -> None:
        folder = self._files.squares.parent
        needed, free = photo_count * self._files.row_bytes, shutil.disk_usage(folder).free
        if needed > free:
            raise InputError(
                f"The decoded photos need {needed / 1e9:.2f} GB, "
                f"but {folder} has {free / 1e9:.2f} GB free.",
                "Make room, as with `recil cache --empty`, or set RECIL_HOME to a folder on a "
                "larger disk.",
            )


def open_store(framing: Framing) -> PixelStore:
    return PixelStore(home_folder("pixels"), framing)


def decode_photos(
    source: Source, photos: Sequence[Photo], framing: Framing, verifies: bool = True
) -> tuple[dict[str, Stored], dict[str, str]]:
    """Decode photos into the store. Return the stored ones and the others' errors, by file."""
    files = [photo.file for photo in photos]
    with reporting_progress("Decoding photos", len(files)) as progress:
        return open_store(framing).add(source, files, progress.advance, verifies)


def _places_of(source: Source, files: Sequence[str]) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return a hash of each file's name and status, and why each other file has none."""
    places, faults = {}, {}
    for file in files:
        try:
            places[file] = _key(_DECODER_VERSION, os.fsencode(source.fingerprint(file)))
        except (FileNotFoundError, KeyError):
            faults[file] = "not found"
        except OSError as error:
            faults[file] = reason_for(error)
    return places, faults


def pixels_digest(content: bytes) -> bytes:
    return _key(content)[:8]


def _key(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()[:16]


def with_digests(photos: Sequence[Photo], stored: Mapping[str, Stored]) -> list[Photo]:
    """Return the photos that are in `stored`, each with the digest of its current pixels."""
    return [as_stored(one, stored[one.file]) for one in photos if one.file in stored]


def as_stored(photo: Photo, stored: Stored) -> Photo:
    taken_s = None if math.isnan(stored.taken_s) else stored.taken_s
    return replace(photo, digest=stored.digest, taken_s=taken_s)


def rows_of(stored: Mapping[str, Stored]) -> dict[str, int]:
    return {file: entry.row for file, entry in stored.items()}
