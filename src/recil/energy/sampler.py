"""Samples a meter in the background, so that training never waits for it."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from recil.energy.clock import Poller, now_s
from recil.energy.integration import Integral, integrate
from recil.energy.meter import Meter
from recil.energy.power_log import COLUMNS, LONGEST_GAP_S, PowerLog, Readings, csv_line

PERIOD_S = 1.0


class PowerSampler:
    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._log = PowerLog()
        self._stale: list[tuple[float, float]] = []  # the times and ages of old values
        self._log_lock = threading.Lock()
        self._path: Path | None = None
        self._path_lock = threading.RLock()
        self._line_is_cut = False
        self._poller = Poller(self._sample, PERIOD_S)

    @contextmanager
    def writing_to(self, path: Path) -> Iterator[None]:
        """Append the readings to the CSV file `path` during the block."""
        with self._path_lock:
            self._path, self._line_is_cut = path, False
            if path.exists() and (stored := path.read_bytes()):
                self._line_is_cut = not stored.endswith(b"\n")
            else:
                self._write(",".join(COLUMNS) + "\n")
        self._poller.poll_now()
        try:
            yield
        finally:
            with self._path_lock:
                self._path = None

    def mark(self) -> float:
        """Return the current time as a window's start or end, and request an extra reading."""
        time_s = now_s()
        self._poller.poll_now()
        return time_s

    def integrate(self, start_s: float, end_s: float) -> Integral:
        """Return the energy between two times, from the readings received so far."""
        with self._log_lock:
            return integrate(self._log, start_s, end_s, self.meter.has_exact_counter)

    def between(self, start_s: float, end_s: float) -> Readings:
        with self._log_lock:
            return self._log.between(start_s, end_s)

    def oldest_value_s(self, start_s: float, end_s: float) -> float:
        """Return the greatest age of a value read between two times, or 0 if all were recent."""
        with self._log_lock:
            return max(
                (age_s for at_s, age_s in self._stale if start_s <= at_s <= end_s), default=0
            )

    def close(self) -> None:
        self._poller.stop()

    def _sample(self) -> None:
        asked_s, reading = now_s(), None
        with suppress(Exception):  # whatever a meter does, the next reading is still taken
            reading = self.meter.read()
        time_s = (asked_s + now_s()) / 2
        if reading:
            with self._log_lock:
                self._log.append(time_s, reading)
                if self.meter.age_s > LONGEST_GAP_S:
                    self._stale.append((time_s, self.meter.age_s))
        with self._path_lock:
            self._write(csv_line(time_s, reading))

    def _write(self, line: str) -> None:
        """Append a line to the CSV file. If the disk is full, recording continues in memory."""
        if not self._path:
            return
        try:
            with self._path.open("a") as file:
                file.write(f"\n{line}" if self._line_is_cut else line)
            self._line_is_cut = False
        except OSError:
            self._line_is_cut = True


def sampling(meter: Meter) -> AbstractContextManager[PowerSampler]:
    return closing(PowerSampler(meter))
