"""The raw readings, in memory and as CSV, and the energy between two moments."""

import csv
import math
from array import array
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from recil.energy.meter import Reading

COLUMNS = ("unix_s", "power_w", "counter_j")
# Up to here, the time between two readings is interpolated. A longer gap counts as unknown.
LONGEST_GAP_S = 5.0


class Integral(NamedTuple):
    joules: float
    covered_s: float  # the part of the window that `joules` accounts for
    readings: int


class PowerLog:
    def __init__(self) -> None:
        self.times_s = array("d")
        self.power_w = array("d")
        self.counter_j = array("d")  # NaN where the meter has none

    @classmethod
    def read(cls, path: Path) -> Self:
        log = cls()
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                if row["power_w"]:
                    reading = Reading(float(row["power_w"]), float(row["counter_j"] or "nan"))
                    log.append(float(row["unix_s"]), reading)
        return log

    def append(self, time_s: float, reading: Reading) -> None:
        self.times_s.append(time_s)
        self.power_w.append(reading.power_w)
        self.counter_j.append(math.nan if reading.counter_j is None else reading.counter_j)

    def integrate(self, start_s: float, end_s: float, by_counter: bool) -> Integral:
        """Power is taken as linear between two readings, and a counter as rising evenly."""
        times_s, power_w = np.array(self.times_s), np.array(self.power_w)
        if len(times_s) < 2:
            return Integral(0, 0, 0)
        intervals_s = np.diff(times_s)
        begins_s, ends_s = times_s[:-1].clip(start_s, end_s), times_s[1:].clip(start_s, end_s)
        if by_counter:
            mean_w = np.diff(self.counter_j) / intervals_s.clip(min=1e-9)
        else:
            mean_w = np.interp((begins_s + ends_s) / 2, times_s, power_w)
        known_s = (ends_s - begins_s) * (intervals_s <= LONGEST_GAP_S)
        readings = np.count_nonzero((start_s <= times_s) & (times_s <= end_s))
        return Integral(float(mean_w @ known_s), float(known_s.sum()), int(readings))


def csv_line(time_s: float, reading: Reading | None) -> str:
    """A failed reading keeps its line, with the values empty."""
    values = (time_s, *(reading or (None, None)))
    return ",".join("" if value is None else f"{value:.3f}" for value in values) + "\n"
