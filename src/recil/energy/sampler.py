"""Reads a meter in a background thread, so that training never waits for it."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from recil.energy.clock import Poller, now_s
from recil.energy.integration import Integral, integrate
from recil.energy.meter import Meter
from recil.energy.power_log import CSV_HEADER, LONGEST_GAP_S, PowerLog, Readings, csv_line

PERIOD_S = 1.0
_MAX_WAIT_FOR_READING_S = 0.5


class PowerSampler:
    """Reads a meter once a second until it is closed, and keeps the readings in memory.

    All times are Unix seconds, from `clock.now_s`.
    """

    def __init__(self, meter: Meter) -> None:
        self.meter = meter

        self._log_lock = threading.Lock()
        self._log = PowerLog()
        self._stale_values: list[tuple[float, float]] = []  # when each was read, and its age

        self._file_lock = threading.RLock()
        self._csv_file: Path | None = None
        self._last_line_is_torn = False

        self._poller = Poller(self._sample, PERIOD_S)

    @contextmanager
    def writing_to(self, path: Path) -> Iterator[None]:
        """Also append the readings to the CSV file `path` during the block."""
        with self._file_lock:
            self._csv_file = path
            content = path.read_bytes() if path.exists() else b""
            self._last_line_is_torn = bool(content) and not content.endswith(b"\n")
            if not content:
                self._write(CSV_HEADER)
        self._poller.poll_now()
        try:
            yield
        finally:
            with self._file_lock:
                self._csv_file = None

    def mark(self) -> float:
        """Return the current time as a window's start or end, and request an extra reading."""
        time_s = now_s()
        self._poller.poll_now()
        return time_s

    def wait_for_reading_after(self, time_s: float) -> None:
        """Wait for the reading that `mark` has requested at a time, unless the meter is slow."""
        while now_s() < time_s + _MAX_WAIT_FOR_READING_S:
            if self._log.times_s and self._log.times_s[-1] >= time_s:
                return
            time.sleep(0.002)

    def integrate(self, start_s: float, end_s: float) -> Integral:
        """Return the energy between two times, from the readings received so far."""
        with self._log_lock:
            return integrate(self._log, start_s, end_s, by_counter=self.meter.has_exact_counter)

    def between(self, start_s: float, end_s: float) -> Readings:
        """Return the readings between two times."""
        with self._log_lock:
            return self._log.between(start_s, end_s)

    def max_value_age_s(self, start_s: float, end_s: float) -> float:
        """Return the greatest age of a value read between two times, or 0 if all were recent."""
        with self._log_lock:
            ages_s = [age_s for read_s, age_s in self._stale_values if start_s <= read_s <= end_s]
        return max(ages_s, default=0)

    def close(self) -> None:
        self._poller.stop()

    def _sample(self) -> None:
        requested_s = now_s()
        try:
            reading = self.meter.read()
        except Exception:  # whatever a meter raises, the next reading must still be taken
            reading = None
        time_s = (requested_s + now_s()) / 2

        if reading:
            with self._log_lock:
                self._log.append(time_s, reading)
                if self.meter.age_s > LONGEST_GAP_S:
                    self._stale_values.append((time_s, self.meter.age_s))
        with self._file_lock:
            self._write(csv_line(time_s, reading))

    def _write(self, line: str) -> None:
        """Append a line to the CSV file. If the disk is full, recording continues in memory."""
        if self._csv_file is None:
            return
        if self._last_line_is_torn:
            line = "\n" + line
        try:
            with self._csv_file.open("a") as file:
                file.write(line)
            self._last_line_is_torn = False
        except OSError:
            self._last_line_is_torn = True


def sampling(meter: Meter) -> AbstractContextManager[PowerSampler]:
    """Read `meter` in the background during a `with` block."""
    return closing(PowerSampler(meter))
