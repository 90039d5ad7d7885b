"""A cache of decoded photos, shared by all runs, so that each content is decoded once per framing.

A photo is addressed by its row. Rows move only while no command uses any store (see `pixel_cap`).
`store_files` has the format on disk.
"""

import hashlib
import math
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from recil.data.decoding import Decoded, Framing
from recil.data.photo import Photo
from recil.data.source import Source
from recil.data.store_files import FORGOTTEN, StoreFiles, StoreIndex, StoreWriter
from recil.data.store_files import StoredPhoto as StoredPhoto
from recil.errors import InputError, reason_for, writing_to
from recil.host import home_folder, in_parallel, usable_cores
from recil.logs import reporting_progress

# Part of every key. Increase it when a change to decoding changes the pixels.
_DECODER_VERSION = b"3"
# Limits memory, since each thread holds one photo at full size.
_MOST_THREADS = 8


class _Content(NamedTuple):
    """What reading a file has found."""

    key: bytes
    decoded: Decoded | None  # None if the same content is stored already, under another name


class PixelStore:
    """The decoded photos of one framing. Several processes may use it at once."""

    def __init__(self, folder: Path, framing: Framing) -> None:
        self._folder = folder
        self._framing = framing
        self._files = StoreFiles.for_framing(folder, framing)
        self._lock = FileLock(self._files.lock)

    def add(
        self,
        source: Source,
        files: Sequence[str],
        advance: Callable[[int], None],
        verifies: bool = True,
    ) -> tuple[dict[str, StoredPhoto], dict[str, str]]:
        """Decode the files that are not stored yet.

        Args:
            source: Where the files are.
            files: Their names in the source.
            advance: Is called with the number of files that have just been dealt with.
            verifies: Whether to check stored pixels, and decode damaged ones again. Without that,
                the caller must not read them.

        Returns:
            The entry of each file that is stored now, and the reason why each other file is not.
        """
        file_keys, faults = _file_keys(source, files)
        with self._lock:
            index = self._files.read_index()
            stored = _look_up(file_keys, index)
            if verifies:
                stored = {file: entry for file, entry in stored.items() if self._is_intact(entry)}
            to_read = [file for file in file_keys if file not in stored]
            advance(len(files) - len(to_read))

            # Any other row may turn out to hold one of these photos, under an earlier name.
            other_row_count = max(0, len(index.by_content) - len(stored))
            self._require_space(len(to_read) - other_row_count)

            # Threads are enough, since the decoders release the GIL.
            thread_count = min(usable_cores(), _MOST_THREADS)
            results = in_parallel(partial(self._read_file, source, index), to_read, thread_count)
            with writing_to(self._folder), self._files.writing() as writer:
                for file, result in zip(to_read, results, strict=True):
                    if isinstance(result, _Content):
                        stored[file] = _write(writer, index, result, file_keys[file])
                    else:
                        faults[file] = result
                    advance(1)
            self._files.mark_as_used([entry.row for entry in stored.values()], time.time())
        in_given_order = {file: stored[file] for file in file_keys if file in stored}
        return in_given_order, faults

    def add_pixels(self, squares: Iterable[NDArray[np.uint8]]) -> list[int]:
        """Store photos whose files may be gone, and return their rows."""
        rows = []
        with self._lock:
            index = self._files.read_index()
            with writing_to(self._folder), self._files.writing() as writer:
                for square in squares:
                    content = _Content(_hash(square.tobytes()), Decoded(Image.fromarray(square)))
                    rows.append(_write(writer, index, content, file_key=content.key).row)
            self._files.mark_as_used(rows, time.time())
        return rows

    def find(self, source: Source, files: Sequence[str]) -> dict[str, StoredPhoto]:
        """Return those of the files that are stored already, under the names that they have now."""
        file_keys, _ = _file_keys(source, files)
        return _look_up(file_keys, self._files.read_index())

    def forget(self, digests: Collection[str | None]) -> None:
        """Have these photos erased from the stores of all framings, once no command uses any."""
        if not digests:
            return
        by_content = self._files.read_index().by_content
        forgotten_keys = {key for key, entry in by_content.items() if entry.digest in digests}
        if not forgotten_keys:
            return
        for files in StoreFiles.all_in(self._folder):
            with FileLock(files.lock):
                keys = files.read_records()["content_key"].tolist()
                rows = [row for row, key in enumerate(keys) if key in forgotten_keys]
                files.mark_as_used(rows, FORGOTTEN)

    def pixels(self) -> NDArray[np.uint8]:
        """Return all stored photos, memory-mapped as row × height × width × RGB."""
        row_count = self._files.row_count()
        shape = (row_count, self._framing.size_px, self._framing.size_px, 3)
        if not row_count:
            return np.empty(shape, np.uint8)
        return np.asarray(np.memmap(self._files.squares, np.uint8, "r", shape=shape))

    def read(self, row: int) -> NDArray[np.uint8]:
        """Return one photo. Unlike a row of `pixels`, it frees its memory once it is dropped."""
        size_px = self._framing.size_px
        return np.frombuffer(self._files.read_square(row), np.uint8).reshape(size_px, size_px, 3)

    def digests(self) -> NDArray[np.int64]:
        """Return the digest of each row's pixels, as a number."""
        return self._files.read_records()["digest"].copy().view(np.int64)

    def _read_file(self, source: Source, index: StoreIndex, file: str) -> _Content | str:
        """Return a file's content, or the reason why it cannot be decoded."""
        try:
            content = source.read(file)
            key = _hash(_DECODER_VERSION, content)
            if key in index.by_content and self._is_intact(index.by_content[key]):
                return _Content(key, decoded=None)
            return _Content(key, source.decode(file, content, self._framing))
        except Exception as error:  # each decoder and archive format raises its own type
            return reason_for(error)

    def _is_intact(self, stored: StoredPhoto) -> bool:
        return pixels_digest(self._files.read_square(stored.row)).hex() == stored.digest

    def _require_space(self, photo_count: int) -> None:
        needed_bytes = photo_count * self._files.row_bytes
        free_bytes = shutil.disk_usage(self._folder).free
        if needed_bytes > free_bytes:
            raise InputError(
                f"The decoded photos need {needed_bytes / 1e9:.2f} GB, "
                f"but {self._folder} has {free_bytes / 1e9:.2f} GB free.",
                "Make room, as with `recil cache --empty`, or set RECIL_HOME to a folder on a "
                "larger disk.",
            )


def open_store(framing: Framing) -> PixelStore:
    return PixelStore(home_folder("pixels"), framing)


def decode_photos(
    source: Source, photos: Sequence[Photo], framing: Framing, verifies: bool = True
) -> tuple[dict[str, StoredPhoto], dict[str, str]]:
    """Decode photos into the store, and report the progress. See `PixelStore.add`."""
    files = [photo.file for photo in photos]
    with reporting_progress("Decoding photos", len(files)) as progress:
        return open_store(framing).add(source, files, progress.advance, verifies)


def with_digests(photos: Sequence[Photo], stored: Mapping[str, StoredPhoto]) -> list[Photo]:
    """Return the photos that are in `stored`, each with its digest and its capture time."""
    return [as_stored(photo, stored[photo.file]) for photo in photos if photo.file in stored]


def as_stored(photo: Photo, stored: StoredPhoto) -> Photo:
    """Return the photo with the digest and the capture time that decoding has found."""
    taken_s = None if math.isnan(stored.taken_s) else stored.taken_s
    return replace(photo, digest=stored.digest, taken_s=taken_s)


def rows_of(stored: Mapping[str, StoredPhoto]) -> dict[str, int]:
    return {file: entry.row for file, entry in stored.items()}


def pixels_digest(content: bytes) -> bytes:
    return _hash(content)[:8]


def _hash(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()[:16]


def _file_keys(source: Source, files: Sequence[str]) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return a hash of each file's name and status, and why each other file has none."""
    keys = {}
    faults = {}
    for file in files:
        try:
            keys[file] = _hash(_DECODER_VERSION, os.fsencode(source.fingerprint(file)))
        except (FileNotFoundError, KeyError):
            faults[file] = "not found"
        except OSError as error:
            faults[file] = reason_for(error)
    return keys, faults


def _look_up(file_keys: Mapping[str, bytes], index: StoreIndex) -> dict[str, StoredPhoto]:
    return {file: index.by_file[key] for file, key in file_keys.items() if key in index.by_file}


def _write(
    writer: StoreWriter, index: StoreIndex, content: _Content, file_key: bytes
) -> StoredPhoto:
    """Store a photo, or only the key of the file that has it now. Known content keeps its row."""
    if content.decoded:
        known = index.by_content.get(content.key)
        row = known.row if known else writer.new_row()
        pixels = content.decoded.square.tobytes()
        writer.write_square(row, pixels)
        index.by_content[content.key] = StoredPhoto(
            row=row,
            digest=pixels_digest(pixels).hex(),
            taken_s=content.decoded.taken_s,
            brightest=int(np.frombuffer(pixels, np.uint8).max()),
            used_bits=content.decoded.used_bits,
        )
    stored = index.by_content[content.key]
    writer.write_record(stored, content.key, file_key)
    return stored
