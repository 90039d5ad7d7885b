"""The interface of every meter, and a meter that is made of the host's own energy counters."""

import time
from abc import ABC, abstractmethod
from typing import NamedTuple

from recil.host import host_name

# A counter moves in steps, so its mean power over a shorter time would be noisy.
_MIN_AVERAGING_S = 0.5
_FIRST_AVERAGING_S = 0.1  # shorter, since it delays the start


class Reading(NamedTuple):
    """What a meter reports at one moment.

    Attributes:
        power_w: The active power, in watts.
        counter_j: The energy since some fixed moment, in joules, or None without a counter.
        uptime_s: The seconds since the device started, or None if it does not say. It reveals a
            reboot, so a counter that is not exact bridges gaps in the readings only if it is given.
    """

    power_w: float
    counter_j: float | None = None
    uptime_s: float | None = None


class Caveat(NamedTuple):
    """A limitation of a meter that works. It is shown as a warning before a run.

    Attributes:
        text: The limitation, in lower case and without a full stop.
        remedy: A sentence that says how to lift it.
    """

    text: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.text}. {self.remedy}"


class MeterError(Exception):
    """One reading failed, and the next may succeed.

    The message is a clause that can follow a colon, such as "the device has no power meter".
    """


class Meter(ABC):
    """A source of power readings.

    Attributes:
        source: What the records call this kind of meter, such as `shelly` or `nvml+rapl`.
        identity: What tells it from the host's other meters, such as a MAC address.
        counter_step_j: The step of its energy counter in joules, 0 if the counter is exact, or None
            if it has none. Only an exact counter gives a window's energy. With any other, the
            power is integrated, and the counter only bridges gaps in the readings.
        caveat: A limitation to show the user before a run.
        age_s: How old the value of the last reading was, in seconds, if the meter can tell.
        idle_w: What it reads on an idle machine, if that is known without measuring.
    """

    source: str
    identity: str
    counter_step_j: float | None = None
    caveat: Caveat | None = None
    age_s: float = 0
    idle_w: float | None = None

    @property
    def has_exact_counter(self) -> bool:
        return self.counter_step_j == 0

    @property
    def sensors(self) -> list[str]:
        """The names of the sensors that this meter reads, unique across hosts."""
        return [self.identity]

    @abstractmethod
    def read(self) -> Reading:
        """Return the present reading, or raise `MeterError`."""

    def close(self) -> None:  # noqa: B027
        """Release the meter's resources."""


class EnergyCounter(ABC):
    """A cumulative energy counter inside the host, such as a CPU's or a GPU's."""

    source: str
    identity: str
    idle_w: float | None = None  # as for a `Meter`

    @abstractmethod
    def joules(self) -> float:
        """Return the energy since some fixed moment, or raise `MeterError`."""

    def close(self) -> None:  # noqa: B027
        """Release the counter's resources."""


class CounterMeter(Meter):
    """A meter that sums counters. The power it reports is the mean since the previous reading."""

    counter_step_j = 0

    def __init__(self, *counters: EnergyCounter) -> None:
        self.source = "+".join(dict.fromkeys(counter.source for counter in counters))
        self.identity = "+".join(counter.identity for counter in counters)
        self.idle_w = counters[0].idle_w if len(counters) == 1 else None
        self._counters = counters
        self._previous_s = time.monotonic()
        self._previous_j = self._total_j()
        time.sleep(_FIRST_AVERAGING_S)  # so that the first reading has a power
        rise_j = max(0, self._total_j() - self._previous_j)
        self._power_w = rise_j / (time.monotonic() - self._previous_s)

    @property
    def sensors(self) -> list[str]:
        return [f"{host_name()} {counter.identity}" for counter in self._counters]

    def read(self) -> Reading:
        now_s = time.monotonic()
        now_j = self._total_j()
        elapsed_s = now_s - self._previous_s

        if now_j < self._previous_j:  # a driver reload or host sleep has reset a counter
            self._previous_s = now_s
            self._previous_j = now_j
        elif elapsed_s >= _MIN_AVERAGING_S:
            self._power_w = (now_j - self._previous_j) / elapsed_s
            self._previous_s = now_s
            self._previous_j = now_j
        return Reading(self._power_w, counter_j=now_j)

    def close(self) -> None:
        for counter in self._counters:
            counter.close()

    def _total_j(self) -> float:
        return sum(counter.joules() for counter in self._counters)
