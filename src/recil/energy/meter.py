"""What every meter offers."""

import time
from abc import ABC, abstractmethod
from typing import NamedTuple

from recil.support.host import host_name

_SHORTEST_MEAN_S = 0.5


class Reading(NamedTuple):
    power_w: float
    counter_j: float | None = None  # energy since some fixed moment
    uptime_s: float | None = None  # of a plug


class MeterError(Exception):
    """One reading failed. The next may not."""


def has_exact_counter(source: str) -> bool:
    """A plug's moves in steps of a watt-minute or more, so its power is integrated instead."""
    return source not in ("shelly", "simulated")


class Meter(ABC):
    source: str  # shelly, simulated, nvml, rapl, nvml+rapl or estimate
    identity: str  # tells it from the host's other meters
    caveat: str | None = None  # for the user to hear before a run

    @property
    def sensors(self) -> list[str]:
        """What it reads, by names that no sensor of another host has."""
        return [self.identity]

    @abstractmethod
    def read(self) -> Reading: ...

    def close(self) -> None:  # noqa: B027
        """Release what it holds."""


class Counter(ABC):
    """Something in the host that counts energy."""

    source: str
    identity: str

    @abstractmethod
    def joules(self) -> float: ...

    def close(self) -> None:  # noqa: B027
        """Release what it holds."""


class CounterMeter(Meter):
    """The sum of some counters. Its power is the mean since the reading before."""

    def __init__(self, *counters: Counter) -> None:
        self.source = "+".join(counter.source for counter in counters)
        self.identity = "+".join(counter.identity for counter in counters)
        self._counters = counters
        self._since_s, self._since_j = time.monotonic(), self._joules()
        self._power_w = 0.0
        time.sleep(_SHORTEST_MEAN_S)  # so that the first reading has a power

    @property
    def sensors(self) -> list[str]:
        return [f"{host_name()} {counter.identity}" for counter in self._counters]

    def read(self) -> Reading:
        now_s, now_j = time.monotonic(), self._joules()
        if now_j < self._since_j:  # reset, by a driver's reload or the host's sleep
            self._since_s, self._since_j = now_s, now_j
        if now_s - self._since_s >= _SHORTEST_MEAN_S:
            self._power_w = (now_j - self._since_j) / (now_s - self._since_s)
            self._since_s, self._since_j = now_s, now_j
        return Reading(self._power_w, now_j)

    def close(self) -> None:
        for counter in self._counters:
            counter.close()

    def _joules(self) -> float:
        return sum(counter.joules() for counter in self._counters)
