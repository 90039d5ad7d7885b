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
        log = cls()
        for time_s, *values in _rows(path):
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
    for line in reversed(path.read_bytes().split(b"\n")[:-1] if path.exists() else []):
        if line.count(b",") == len(COLUMNS) - 1:
            with suppress(ValueError):
                return float(line.partition(b",")[0])
    return None


def _rows(path: Path) -> Iterator[list[float]]:
    """Yield the CSV's rows, except the header, failed readings and partly written lines.

    A power cut or a full disk can leave such a line.
    """
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            fields = line.strip().split(b",")
            if len(fields) == len(COLUMNS) and fields[1] and line.endswith(b"\n"):
                with suppress(ValueError):
                    yield [float(field or "nan") for field in fields]
