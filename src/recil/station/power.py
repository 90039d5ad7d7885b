"""Meters a running station: its idle power, and the energy that its answers add to that.

The time between two readings is a period. A period with an answer is busy, and one with none is
idle. One with an update counts as neither. Meters lag, so a period also inherits the answers and
the update of the period before it.
"""

import threading
from collections import deque
from datetime import UTC, datetime
from statistics import median, pstdev

from pydantic import BaseModel, Field

from recil.energy.baseline import Baseline, stored_baseline
from recil.energy.clock import Poller, now_s
from recil.energy.meter import Meter, Reading
from recil.energy.power_log import LONGEST_GAP_S
from recil.energy.sources import describe_source, open_meter
from recil.errors import RecilError, reason_for
from recil.host import host_name
from recil.station.station import StationService

_PERIOD_S = 2
_IDLE_PERIODS = 150  # how many of the latest give the baseline
_MIN_PARTS = 20  # for a figure of energy per part
_FAILURES_FOR_AN_ALARM = 5
_J_PER_MILLIWATT_HOUR = 3.6


class Energy(BaseModel):
    source: str
    meaning: str = Field(description="what the source measures, or that it only estimates")
    idle_w: float | None
    wh_per_1000_parts: float | None = Field(
        description="above idle power; null if too small to tell"
    )
    parts: int = Field(description="how many answers that rests on")


class PowerMonitor:
    """Polls the meter on a thread. It takes no lock on the meter, so that an update can."""

    def __init__(self, meter_name: str, station: StationService) -> None:
        self.is_updating = False
        self._meter_name = meter_name
        self._station = station
        self._lock = threading.Lock()
        self._meter: Meter | None = None
        self._stored_baseline: Baseline | None = None
        self._failures = 0  # in a row

        # The present period, and the one before it.
        self._last_reading: tuple[float, Reading] | None = None
        self._parts_in_period = 0
        self._was_answering = False
        self._was_updating = False

        # The periods that have ended.
        self._idle_watts = deque[float](maxlen=_IDLE_PERIODS)
        self._busy_j = 0.0
        self._busy_s = 0.0
        self._parts = 0

        self._poller = Poller(self._poll, _PERIOD_S)

    @property
    def working_meter(self) -> str:
        """The meter for an update, which must not fail because a plug is down."""
        is_working = self._meter and "meter" not in self._station.equipment.faults
        return self._meter_name if is_working else "none"

    def count_part(self) -> None:
        with self._lock:
            self._parts_in_period += 1

    def baseline(self) -> Baseline | None:
        """Return the median power of the latest idle periods, or else the stored baseline."""
        with self._lock:
            watts = list(self._idle_watts)
        if not watts or not self._meter:
            return self._stored_baseline
        return Baseline(
            host=host_name(),
            source=self._meter.source,
            meter=self._meter.identity,
            measured=datetime.now(UTC),
            seconds=_PERIOD_S * len(watts),
            watts=median(watts),
            spread_w=pstdev(watts),
        )

    def energy(self) -> Energy | None:
        """Return the figures so far, or None if there is no meter."""
        if not self._meter:
            return None
        baseline = self.baseline()
        return Energy(
            source=self._meter.source,
            meaning=describe_source(self._meter.source),
            idle_w=baseline.watts if baseline else None,
            wh_per_1000_parts=self._wh_per_1000_parts(baseline) if baseline else None,
            parts=self._parts,
        )

    def add_reading(self, time_s: float, reading: Reading, is_mean: bool) -> None:
        """End a period with a reading.

        Args:
            time_s: When the meter was read.
            reading: What it has read.
            is_mean: Whether that is the mean power of the period, as from an energy counter. If
                not, it is the power of that moment, as from a plug.
        """
        with self._lock:
            previous = self._last_reading
            parts = self._parts_in_period
            is_busy = parts > 0 or self._was_answering
            has_update = self.is_updating or self._was_updating

            self._last_reading = (time_s, reading)
            self._parts_in_period = 0
            self._was_answering = parts > 0
            self._was_updating = self.is_updating

            if not previous or has_update:
                return
            previous_s, previous_reading = previous
            duration_s = time_s - previous_s
            if duration_s > LONGEST_GAP_S:
                return

            watts = reading.power_w if is_mean else (reading.power_w + previous_reading.power_w) / 2
            if is_busy:
                self._busy_j += watts * duration_s
                self._busy_s += duration_s
                self._parts += parts
            else:
                self._idle_watts.append(watts)

    def close(self) -> None:
        self._poller.stop()
        if self._meter:
            self._meter.close()

    def _wh_per_1000_parts(self, baseline: Baseline) -> float | None:
        """Return the energy above idle power, or None if it cannot be told from noise."""
        net_j = self._busy_j - baseline.watts * self._busy_s
        noise_j = baseline.noise_w * self._busy_s
        if self._parts >= _MIN_PARTS and net_j > noise_j:
            return net_j / self._parts / _J_PER_MILLIWATT_HOUR  # mWh for one is Wh for 1,000
        return None

    def _poll(self) -> None:
        try:
            if not self._meter:  # after a power cut, the PC may be up before its plug
                self._open_meter()
            if self._meter:
                reading = self._meter.read()
                self.add_reading(now_s(), reading, is_mean=self._meter.has_exact_counter)
        except Exception as error:  # whatever a meter does, the next reading is still taken
            self._failures += 1
            if not self._meter or self._failures >= _FAILURES_FOR_AN_ALARM:
                self._station.equipment.report(
                    "meter",
                    "The meter does not answer. Check the plug.",
                    RecilError(f"The meter fails: {reason_for(error)}", "It is tried again."),
                )
        else:
            self._failures = 0
            self._station.equipment.clear("meter")

    def _open_meter(self) -> None:
        meter = open_meter(self._meter_name)
        if meter:
            self._stored_baseline = stored_baseline(meter)
            self._meter = meter
