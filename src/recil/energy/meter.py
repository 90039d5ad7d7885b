"""The interfaces of meters and energy counters, and a meter made of counters."""

import time
from abc import ABC, abstractmethod
from typing import NamedTuple

from recil.host import host_name

_SHORTEST_MEAN_S = 0.5


class Reading(NamedTuple):
    power_w: float
    counter_j: float | None = None  # energy since some fixed moment
    uptime_s: float | None = None  # only plugs report it


class Caveat(NamedTuple):
    text: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.text}. {self.remedy}"


class MeterError(Exception):
    """One reading failed. The next may succeed."""


class Meter(ABC):
    source: str  # what the records call it, such as shelly, simulated or nvml+rapl
    identity: str  # distinguishes it from the host's other meters
    # Only an exact counter gives a window's energy. Any other only bridges gaps in the readings.
    counter_step_j: float | None = None  # 0 if it is exact, and None if there is no counter
    caveat: Caveat | None = None  # shown to the user before a run
    age_s: float = 0  # how old the value of the last reading was, where a meter can tell

    @property
    def has_exact_counter(self) -> bool:
        return self.counter_step_j == 0

    @property
    def sensors(self) -> list[str]:
        """The names of the sensors that this meter reads, unique across hosts."""
        return [self.identity]

    @abstractmethod
    def read(self) -> Reading: ...

    def close(self) -> None:  # noqa: B027
        """Release the meter's resources."""


class Counter(ABC):
    """A cumulative energy counter inside the host, such as a CPU's or a GPU's."""

    source: str
    identity: str

    @abstractmethod
    def joules(self) -> float: ...

    def close(self) -> None:  # noqa: B027
        """Release the counter's resources."""


class CounterMeter(Meter):
    """A meter that sums counters. The power it reports is the mean since the previous reading."""

    counter_step_j = 0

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
        if now_j < self._since_j:  # a driver reload or host sleep has reset a counter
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
