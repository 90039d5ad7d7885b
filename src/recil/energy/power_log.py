"""Keeps a meter's raw readings, in memory and in a run's `power.csv`."""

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

_COLUMNS = ("unix_s", *Reading._fields)
CSV_HEADER = ",".join(_COLUMNS) + "\n"
# Power is interpolated between readings that are at most this far apart.
LONGEST_GAP_S = 5.0


class Readings(NamedTuple):
    """A meter's readings in time order. NaN stands for what a meter does not report."""

    times_s: NDArray[np.float64]
    power_w: NDArray[np.float64]
    counter_j: NDArray[np.float64]
    uptime_s: NDArray[np.float64]


class PowerLog:
    """A growing series of readings, by Unix time."""

    def __init__(self) -> None:
        self._columns = [array("d") for _ in _COLUMNS]
        self.times_s = self._columns[0]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a CSV file, leaving out failed readings. A missing file gives an empty log."""
        log = cls()
        for fields in _complete_rows(path):
            try:
                values = [float(field or "nan") for field in fields]
            except ValueError:  # the header, or a damaged line
                continue
            has_power = bool(fields[1])
            if has_power:
                log.append(values[0], Reading(*values[1:]))
        return log

    def append(self, time_s: float, reading: Reading) -> None:
        # A run that was resumed after the clock had been set back covers some times twice.
        if self.times_s and time_s < self.times_s[-1]:
            self._drop_from(time_s)
        for column, value in zip(self._columns, (time_s, *reading), strict=True):
            column.append(math.nan if value is None else value)

    def between(self, start_s: float = -math.inf, end_s: float = math.inf) -> Readings:
        """Return a copy of the readings from `start_s` to `end_s`, including both."""
        first = bisect_left(self.times_s, start_s)
        stop = bisect_right(self.times_s, end_s)
        columns = [np.array(column[first:stop]) for column in self._columns]
        return Readings(*columns)

    def _drop_from(self, time_s: float) -> None:
        first_dropped = bisect_left(self.times_s, time_s)
        for column in self._columns:
            del column[first_dropped:]


def csv_line(time_s: float, reading: Reading | None) -> str:
    """Format a reading as a CSV line. A failed reading (None) has a time and empty values."""
    values = reading or [None] * len(Reading._fields)
    fields = ["" if value is None else f"{value:.3f}" for value in (time_s, *values)]
    return ",".join(fields) + "\n"


def last_attempt_s(path: Path) -> float | None:
    """Return the Unix time at which the meter was last polled, whether or not it answered."""
    for fields in _complete_rows(path, last_first=True):
        with suppress(ValueError):
            return float(fields[0])
    return None


def _complete_rows(path: Path, last_first: bool = False) -> Iterator[list[bytes]]:
    """Yield a CSV file's rows, except those that a power cut or a full disk has cut short."""
    if not path.exists():
        return
    lines = path.read_bytes().split(b"\n")
    lines.pop()  # whatever follows the last line break is incomplete
    if last_first:
        lines.reverse()
    for line in lines:
        fields = line.strip().split(b",")
        if len(fields) == len(_COLUMNS):
            yield fields
