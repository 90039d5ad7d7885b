"""Bridges gaps in the readings: finds their mean power from the meter's energy counter.

Each function returns a value for every interval between two readings, with NaN where the counter
cannot be trusted. A tick is a reading at which a plug's counter has just moved.
"""

import numpy as np
from numpy.typing import NDArray

from recil.energy.power_log import LONGEST_GAP_S, Readings

# Some plugs update their counter once a minute, so two ticks lie within this time.
MARGIN_S = 130
# A RAPL counter can wrap after as little as 65 kJ. In a longer gap, a wrap could go unnoticed.
_LONGEST_EXACT_GAP_S = 120
_UPTIME_TOLERANCE_S = 3
_COUNTER_TOLERANCE = 0.05
# A bridged power outside these multiples of the lowest and highest reading means a faulty counter.
_PLAUSIBLE = (0.5, 1.25)


def bridge_exactly(readings: Readings) -> NDArray[np.float64]:
    intervals_s = np.diff(readings.times_s).clip(min=1e-9)
    mean_w = np.diff(readings.counter_j) / intervals_s
    return _if_plausible(np.where(intervals_s <= _LONGEST_EXACT_GAP_S, mean_w, np.nan), readings)


def bridge_from_ticks(readings: Readings) -> NDArray[np.float64]:
    """Return the mean power in each gap, from a plug's counter.

    That counter lags by up to a minute, and is only up to date at a tick. So a gap's energy is the
    rise from the tick before it to the tick after it, minus what the readings between those two
    account for. The counter is trusted only if it agrees with the readings in spans with no gap.
    """
    intervals_s, rises_j = np.diff(readings.times_s), np.diff(readings.counter_j)
    is_gap = intervals_s > LONGEST_GAP_S
    # Uptime falls behind at a reboot, and runs ahead while the host sleeps.
    uptime_error_s = abs(np.diff(readings.uptime_s) - intervals_s)
    is_sound = (rises_j >= 0) & (uptime_error_s <= _UPTIME_TOLERANCE_S + intervals_s / 1000)
    ticks = np.flatnonzero((rises_j > 0) & ~is_gap) + 1

    def from_tick_to_tick(values: NDArray[np.generic]) -> NDArray[np.float64]:
        return np.diff(np.concatenate([[0], np.cumsum(values, dtype=np.float64)])[ticks])

    trapezoids_j = intervals_s * (readings.power_w[:-1] + readings.power_w[1:]) / 2
    read_j = from_tick_to_tick(np.where(is_gap, 0, trapezoids_j))
    counted_j = np.diff(readings.counter_j[ticks])
    unread_s = from_tick_to_tick(np.where(is_gap, intervals_s, 0))
    is_usable = from_tick_to_tick(~is_sound) == 0

    mean_w = np.full(len(intervals_s), np.nan)
    is_gapless = is_usable & (unread_s == 0)
    error_j = abs(counted_j[is_gapless].sum() - read_j[is_gapless].sum())
    if not error_j < _COUNTER_TOLERANCE * read_j[is_gapless].sum():
        return mean_w
    for span in np.flatnonzero(is_usable & (unread_s > 0)):
        mean_w[ticks[span] : ticks[span + 1]] = (counted_j[span] - read_j[span]) / unread_s[span]
    return _if_plausible(mean_w, readings)


def _if_plausible(mean_w: NDArray[np.float64], readings: Readings) -> NDArray[np.float64]:
    least_w, most_w = _PLAUSIBLE[0] * readings.power_w.min(), _PLAUSIBLE[1] * readings.power_w.max()
    return np.where((least_w <= mean_w) & (mean_w <= most_w), mean_w, np.nan)
