"""The two files of one pixel store, read and written a row at a time."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from recil.data.decoding import FULL_DEPTH, Framing

RECORD = np.dtype(
    [
        ("key", "V16"),  # of the file's content
        ("place", "V16"),
        ("digest", "V8"),
        ("taken_s", "<f8"),
        ("brightest", "u1"),
        ("used_bits", "u1"),
        ("seal", "<u4"),  # a checksum of the fields above
        ("used_s", "<f8"),
    ]
)
SQUARES = ".squares"
FORGOTTEN = -1  # as `used_s`, it has the row dropped, unless another run uses it first


class Writer:
    def __init__(self, squares: IO[bytes], records: IO[bytes], row_bytes: int, count: int) -> None:
        self._squares, self._records, self._row_bytes = squares, records, row_bytes
        self._count = count

    def write_square(self, content: bytes, row: int | None) -> int:
        """Write to `row`, or to a new one if that is None, and return the row."""
        if row is None:
            row, self._count = self._count, self._count + 1
        self._squares.seek(row * self._row_bytes)
        self._squares.write(content)
        self._squares.flush()
        return row

    def write_record(self, content: bytes, row: int) -> None:
        self._records.seek(row * RECORD.itemsize)
        self._records.write(content)


class StoreFiles:
    def __init__(self, squares: Path) -> None:
        """Take the path of a store's squares, whose name starts with their size."""
        self.squares, self.records = squares, squares.with_suffix(".records")
        self.lock = squares.with_suffix(".lock")
        self.row_bytes = 3 * int(squares.name.partition("px")[0]) ** 2

    @classmethod
    def of(cls, folder: Path, framing: Framing) -> Self:
        depth = f"-{framing.bit_depth}bit" if framing.bit_depth < FULL_DEPTH else ""
        region = "".join(f"-{share!r}" for share in framing.region or ())
        return cls(folder / f"{framing.size_px}px-{framing.fit}{depth}{region}{SQUARES}")

    @classmethod
    def all_in(cls, folder: Path) -> list[Self]:
        paths = sorted(folder.glob(f"*{SQUARES}"))
        return [cls(path) for path in paths if re.match(r"[1-9]\d*px-", path.name)]

    def count(self) -> int:
        sizes = ((self.squares, self.row_bytes), (self.records, RECORD.itemsize))
        return min(path.stat().st_size // size if path.exists() else 0 for path, size in sizes)

    def read_records(self) -> NDArray[Any]:
        count = self.count()
        return np.fromfile(self.records, RECORD, count) if count else np.empty(0, RECORD)

    def read_square(self, row: int) -> bytes:
        with self.squares.open("rb", buffering=0) as file:
            file.seek(row * self.row_bytes)
            return file.read(self.row_bytes)

    @contextmanager
    def opened(self) -> Iterator[Writer]:
        """Open both files for writing, and cut off whatever only one of them has."""
        count = self.count()
        self.squares.touch()
        self.records.touch()
        with self.squares.open("r+b") as squares, self.records.open("r+b") as records:
            records.truncate(count * RECORD.itemsize)
            squares.truncate(count * self.row_bytes)
            yield Writer(squares, records, self.row_bytes, count)

    def mark_as_used(self, rows: Sequence[int], unix_s: float) -> None:
        if rows:
            np.memmap(self.records, RECORD, "r+", shape=self.count())["used_s"][rows] = unix_s

    def keep_only(self, is_kept: NDArray[np.bool_]) -> None:
        """Drop the other rows, by moving the last ones into their places."""
        records, count = self.read_records(), int(is_kept.sum())
        free, moved = np.flatnonzero(~is_kept[:count]), count + np.flatnonzero(is_kept[count:])
        with self.opened() as writer:
            for target, row in zip(free.tolist(), moved.tolist(), strict=True):
                writer.write_square(self.read_square(row), target)
                writer.write_record(records[row].tobytes(), target)
        for path, size in ((self.records, RECORD.itemsize), (self.squares, self.row_bytes)):
            os.truncate(path, count * size)
            if not count:
                path.unlink()
