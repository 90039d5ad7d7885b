"""The two files of one pixel store, read and written a row at a time.

`.squares` holds one raw uint8 square per row, so that training can memory-map it as one array.
`.records` holds one fixed-size record per row. Nothing is flushed to disk: a record has a checksum
of itself and a digest of its square, so whatever a crash or a bad disk leaves is noticed.
"""

import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from recil.data.decoding import FULL_DEPTH, Framing

RECORD = np.dtype(
    [
        ("content_key", "V16"),  # a hash of the file's bytes
        ("file_key", "V16"),  # a hash of the name and status of the file that last had them
        ("digest", "V8"),
        ("taken_s", "<f8"),
        ("brightest", "u1"),
        ("used_bits", "u1"),
        ("checksum", "<u4"),  # CRC-32 of the fields above
        ("used_s", "<f8"),  # the Unix time of the last use
    ]
)
_CHECKED_BYTES = RECORD.itemsize - RECORD["checksum"].itemsize - RECORD["used_s"].itemsize
# As `used_s`, this has the row dropped, unless another run uses it first.
FORGOTTEN = -1
_SQUARES_SUFFIX = ".squares"


class StoredPhoto(NamedTuple):
    """Where a decoded photo lies in its store, and what decoding found out about it."""

    row: int
    digest: str  # of the pixels
    taken_s: float  # NaN if the file does not say
    brightest: int  # the highest of its values
    used_bits: int  # as in `Decoded`


class StoreIndex(NamedTuple):
    by_content: dict[bytes, StoredPhoto]
    by_file: dict[bytes, StoredPhoto]  # finds an unchanged file without reading it


class StoreWriter:
    """Overwrites and appends rows. `StoreFiles.writing` makes one."""

    def __init__(
        self, squares: IO[bytes], records: IO[bytes], row_bytes: int, row_count: int
    ) -> None:
        self._squares = squares
        self._records = records
        self._row_bytes = row_bytes
        self._row_count = row_count

    def new_row(self) -> int:
        self._row_count += 1
        return self._row_count - 1

    def write_square(self, row: int, content: bytes) -> None:
        self._squares.seek(row * self._row_bytes)
        self._squares.write(content)
        self._squares.flush()  # the threads that are still decoding may read it

    def write_record(self, stored: StoredPhoto, content_key: bytes, file_key: bytes) -> None:
        record = np.zeros((), RECORD)
        record["content_key"] = content_key
        record["file_key"] = file_key
        record["digest"] = bytes.fromhex(stored.digest)
        record["taken_s"] = stored.taken_s
        record["brightest"] = stored.brightest
        record["used_bits"] = stored.used_bits
        record["checksum"] = zlib.crc32(record.tobytes()[:_CHECKED_BYTES])
        self.write_raw_record(stored.row, record.tobytes())

    def write_raw_record(self, row: int, content: bytes) -> None:
        self._records.seek(row * RECORD.itemsize)
        self._records.write(content)


class StoreFiles:
    def __init__(self, squares: Path) -> None:
        """Take the path of a store's squares, whose name starts with their size: `224px-`."""
        self.squares = squares
        self.records = squares.with_suffix(".records")
        self.lock = squares.with_suffix(".lock")
        size_px = int(squares.name.partition("px")[0])
        self.row_bytes = size_px * size_px * 3

    @classmethod
    def for_framing(cls, folder: Path, framing: Framing) -> Self:
        name = f"{framing.size_px}px-{framing.fit}"
        if framing.bit_depth < FULL_DEPTH:
            name += f"-{framing.bit_depth}bit"
        for share in framing.region or ():
            name += f"-{share!r}"
        return cls(folder / f"{name}{_SQUARES_SUFFIX}")

    @classmethod
    def all_in(cls, folder: Path) -> list[Self]:
        paths = sorted(folder.glob(f"*{_SQUARES_SUFFIX}"))
        return [cls(path) for path in paths if re.match(r"[1-9]\d*px-", path.name)]

    def row_count(self) -> int:
        """Return the number of rows that both files have whole."""
        square_count = _size_bytes(self.squares) // self.row_bytes
        record_count = _size_bytes(self.records) // RECORD.itemsize
        return min(square_count, record_count)

    def read_square(self, row: int) -> bytes:
        with self.squares.open("rb", buffering=0) as file:
            file.seek(row * self.row_bytes)
            return file.read(self.row_bytes)

    def read_records(self) -> NDArray[Any]:
        """Return all rows' records, damaged ones included, as an array of `RECORD`."""
        row_count = self.row_count()
        if not row_count:
            return np.empty(0, RECORD)
        return np.fromfile(self.records, RECORD, row_count)

    def read_index(self) -> StoreIndex:
        """Return the rows whose records are intact, by their keys."""
        records = self.read_records()
        raw = memoryview(records.tobytes())
        index = StoreIndex(by_content={}, by_file={})
        for row, fields in enumerate(records.tolist()):
            content_key, file_key, digest, taken_s, brightest, used_bits, checksum, _ = fields
            start = row * RECORD.itemsize
            if zlib.crc32(raw[start : start + _CHECKED_BYTES]) == checksum:
                stored = StoredPhoto(row, digest.hex(), taken_s, brightest, used_bits)
                index.by_content[content_key] = stored
                index.by_file[file_key] = stored
        return index

    @contextmanager
    def writing(self) -> Iterator[StoreWriter]:
        """Open both files for writing, and cut off whatever only one of them has."""
        row_count = self.row_count()
        self.squares.touch()
        self.records.touch()
        self._truncate(row_count)
        with self.squares.open("r+b") as squares, self.records.open("r+b") as records:
            yield StoreWriter(squares, records, self.row_bytes, row_count)

    def mark_as_used(self, rows: Sequence[int], unix_s: float) -> None:
        if rows:
            records = np.memmap(self.records, RECORD, "r+", shape=self.row_count())
            records["used_s"][rows] = unix_s

    def keep_only(self, is_kept: NDArray[np.bool_]) -> None:
        """Drop the other rows, by moving the last kept rows into their places."""
        records = self.read_records()
        kept_count = int(is_kept.sum())
        gaps = np.flatnonzero(~is_kept[:kept_count])
        rows_to_move = kept_count + np.flatnonzero(is_kept[kept_count:])
        with self.writing() as writer:
            for gap, row in zip(gaps.tolist(), rows_to_move.tolist(), strict=True):
                writer.write_square(gap, self.read_square(row))
                writer.write_raw_record(gap, records[row].tobytes())

        self._truncate(kept_count)
        if not kept_count:
            self.records.unlink()
            self.squares.unlink()

    def _truncate(self, row_count: int) -> None:
        os.truncate(self.records, row_count * RECORD.itemsize)
        os.truncate(self.squares, row_count * self.row_bytes)


def _size_bytes(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
