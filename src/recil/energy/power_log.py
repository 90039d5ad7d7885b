"""Keeps a meter's raw readings, in memory and as CSV."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from recil.energy.meter import Reading

COLUMNS = ("unix_s", *Reading._fields)
# Power is interpolated between readings that are at most this far apart.
LONGEST_GAP_S = 5.0


class Readings(NamedTuple):
    """A meter's readings in time order. NaN stands for what a meter does not report."""

    times_s: NDArray[np.float64]
    power_w: NDArray[np.float64]
    counter_j: NDArray[np.float64]
    uptime_s: NDArray[np.float64]


class PowerLog:
    def __init__(self) -> None:
        self._columns = [array("d") for _ in COLUMNS]
        self.times_s = self._columns[0]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a CSV file, without its header and its failed readings."""
        log = cls()
        for fields in _whole_rows(path):
            with suppress(ValueError):
                time_s, *values = (float(field or "nan") for field in fields)
                if fields[1]:
                    log.append(time_s, Reading(*values))
        return log

    def append(self, time_s: float, reading: Reading) -> None:
        # A run that was resumed after the clock had been set back covers some times twice.
        if self.times_s and time_s < self.times_s[-1]:
            kept = bisect_left(self.times_s, time_s)
            for column in self._columns:
                del column[kept:]
        for column, value in zip(self._columns, (time_s, *reading), strict=True):
            column.append(math.nan if value is None else value)

    def between(self, start_s: float = -math.inf, end_s: float = math.inf) -> Readings:
        rows = slice(bisect_left(self.times_s, start_s), bisect_right(self.times_s, end_s))
        return Readings(*(np.array(column[rows]) for column in self._columns))


def csv_line(time_s: float, reading: Reading | None) -> str:
    """Format a reading as a CSV line. A failed reading (None) has a time and empty values."""
    values = (time_s, *(reading or [None] * len(Reading._fields)))
    return ",".join("" if value is None else f"{value:.3f}" for value in values) + "\n"


def last_attempt_s(path: Path) -> float | None:
    """Return when the meter was last polled, whether or not it answered."""
    for fields in _whole_rows(path, step=-1):
        with suppress(ValueError):
            return float(fields[0])
    return None


def _whole_rows(path: Path, step: int = 1) -> Iterator[list[bytes]]:
    """Yield a CSV file's rows, except those that a power cut or a full disk has cut short."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    rows = (line.strip().split(b",") for line in lines[::step])
    return (fields for fields in rows if len(fields) == len(COLUMNS))
