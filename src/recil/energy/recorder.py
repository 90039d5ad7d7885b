"""Samples a meter in the background, so that training never waits for it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recil.energy.meter import Meter, MeterError
from recil.energy.poller import Poller
from recil.energy.power_log import COLUMNS, LONGEST_GAP_S, Integral, PowerLog, csv_line

PERIOD_S = 1.0
_CLOCK_OFFSET_S = time.time() - time.monotonic()


def now_s() -> float:
    """Unix time that runs on evenly when the system's clock is set."""
    return _CLOCK_OFFSET_S + time.monotonic()


class Recorder:
    def __init__(self, meter: Meter, path: Path | None) -> None:
        self.meter = meter
        self.log = PowerLog()
        self._path = path
        self._sampled = threading.Condition()
        self._write(",".join(COLUMNS) + "\n")
        self._poller = Poller(self._sample, PERIOD_S)
        self._await_reading(after_s=0, until_s=now_s() + LONGEST_GAP_S)

    def mark(self) -> float:
        """The time of a window's start or end. An extra reading is taken there."""
        time_s = now_s()
        self._poller.poll_now()
        return time_s

    def integrate(self, start_s: float, end_s: float) -> Integral:
        self._await_reading(after_s=end_s, until_s=end_s + LONGEST_GAP_S)
        with self._sampled:
            return self.log.integrate(start_s, end_s, self.meter.has_exact_counter)

    def stop(self) -> None:
        self._poller.stop()

    def _await_reading(self, after_s: float, until_s: float) -> None:
        times_s = self.log.times_s
        with self._sampled:
            self._sampled.wait_for(lambda: times_s and times_s[-1] >= after_s, until_s - now_s())

    def _sample(self) -> None:
        asked_s = now_s()
        try:
            reading = self.meter.read()
        except MeterError:
            reading = None
        time_s = (asked_s + now_s()) / 2
        self._write(csv_line(time_s, reading))
        if reading:
            with self._sampled:
                self.log.append(time_s, reading)
                self._sampled.notify_all()

    def _write(self, line: str) -> None:
        if self._path:
            with self._path.open("a") as file:
                file.write(line)


@contextmanager
def recording(meter: Meter, path: Path | None = None) -> Iterator[Recorder]:
    """Record for the length of the block, to the CSV file `path` too if one is given."""
    recorder = Recorder(meter, path)
    try:
        yield recorder
    finally:
        recorder.stop()
