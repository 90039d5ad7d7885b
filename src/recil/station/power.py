"""Meters a running station: its idle power, and the energy that its answers add to that."""

import threading
from collections import deque
from datetime import UTC, datetime
from statistics import median, pstdev

from pydantic import BaseModel, Field

from recil.energy.baseline import Baseline, stored_baseline
from recil.energy.clock import Poller, now_s
from recil.energy.meter import Meter, Reading
from recil.energy.power_log import LONGEST_GAP_S
from recil.energy.sources import meaning_of, open_meter
from recil.errors import RecilError, reason_for
from recil.host import host_name
from recil.station.station import Station

PERIOD_S = 2
_IDLE_READINGS = 150
_FEWEST_PARTS, _MOST_FAILURES = 20, 5


class Energy(BaseModel):
    source: str
    meaning: str = Field(description="what the source measures, or that it only estimates")
    idle_w: float | None
    wh_per_1000_parts: float | None = Field(
        description="above idle power; null if too small to tell"
    )
    parts: int = Field(description="how many answers that rests on")


class PowerWatch:
    """Reads the meter without locking it, so that an update can meter its own task."""

    def __init__(self, meter_name: str, station: Station) -> None:
        self._name, self._station, self._lock = meter_name, station, threading.Lock()
        self._meter: Meter | None = None
        self._stored: Baseline | None = None
        self._idle_w = deque[float](maxlen=_IDLE_READINGS)
        self._last: tuple[float, Reading] | None = None
        self._busy_j = self._busy_s = 0.0
        self._parts = self._new_parts = self._failures = 0
        self._has_answered = self._has_updated = False  # in the period before: meters lag
        self.is_updating = False
        self._poller = Poller(self._sample, PERIOD_S)

    @property
    def working_meter(self) -> str:
        """The meter for an update, which must not fail because a plug is down."""
        return self._name if self._meter and "meter" not in self._station.faults else "none"

    def count_part(self) -> None:
        with self._lock:
            self._new_parts += 1

    def baseline(self) -> Baseline | None:
        """Return the median power of the last periods with no work, or else the stored baseline."""
        with self._lock:
            watts = [*self._idle_w]
        if not (watts and self._meter):
            return self._stored
        return Baseline(
            host=host_name(),
            source=self._meter.source,
            meter=self._meter.identity,
            measured=datetime.now(UTC),
            seconds=PERIOD_S * len(watts),
            watts=median(watts),
            spread_w=pstdev(watts),
        )

    def energy(self) -> Energy | None:
        if not self._meter:
            return None
        idle, source, per_1000_wh = self.baseline(), self._meter.source, None
        if idle and self._parts >= _FEWEST_PARTS:
            net_j = self._busy_j - idle.watts * self._busy_s
            if net_j > idle.noise_w * self._busy_s:
                per_1000_wh = net_j / self._parts / 3.6
        return Energy(
            source=source,
            meaning=meaning_of(source),
            idle_w=idle.watts if idle else None,
            wh_per_1000_parts=per_1000_wh,
            parts=self._parts,
        )

    def close(self) -> None:
        self._poller.stop()
        if self._meter:
            self._meter.close()

    def _sample(self) -> None:
        try:  # after a power cut, the PC may be up before its plug
            if not self._meter and (meter := open_meter(self._name, gpu_uuid=None)):
                self._meter, self._stored = meter, stored_baseline(meter)
            if self._meter:
                reading = self._meter.read()
                self.add_reading(now_s(), reading, self._meter.has_exact_counter)
            self._failures = 0
            self._station.faults.pop("meter", None)
        except Exception as error:  # whatever a meter does, the next reading is still taken
            self._failures += 1
            if not self._meter or self._failures >= _MOST_FAILURES:
                fault = RecilError(f"The meter fails: {reason_for(error)}", "It is tried again.")
                self._station.report("meter", "The meter does not answer. Check the plug.", fault)

    def add_reading(self, time_s: float, reading: Reading, is_mean: bool) -> None:
        """Take a reading: a counter's mean since the last one, or a plug's momentary power."""
        with self._lock:
            last, self._last = self._last, (time_s, reading)
            parts, self._new_parts = self._new_parts, 0
            is_busy, self._has_answered = parts or self._has_answered, bool(parts)
            is_mixed, self._has_updated = self.is_updating or self._has_updated, self.is_updating
            if not last or is_mixed or (seconds := time_s - last[0]) > LONGEST_GAP_S:
                return
            watts = reading.power_w if is_mean else (reading.power_w + last[1].power_w) / 2
            if is_busy:
                self._busy_j += watts * seconds
                self._busy_s += seconds
                self._parts += parts
            else:
                self._idle_w.append(watts)
