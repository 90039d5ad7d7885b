"""Integrates power readings into energy.

A *gap* is an interval too long to interpolate. A *bridge* finds the mean power of each interval
from the meter's energy counter, with NaN where that cannot be trusted. A *tick* is a reading at
which a plug's counter has just moved.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.energy.power_log import LONGEST_GAP_S, PowerLog, Readings

# The reading requested at a window's end arrives within this time, unless the meter is offline.
_LATEST_END_READING_S = 1.5
# Some plugs update their counter once a minute, so two ticks lie within this time.
_MARGIN_S = 130
# A RAPL counter can wrap after as little as 65 kJ. In a longer gap, a wrap could go unnoticed.
_LONGEST_EXACT_GAP_S = 120
_UPTIME_TOLERANCE_S = 3
_COUNTER_TOLERANCE = 0.05
# A bridged power outside these multiples of the lowest and highest reading means a faulty counter.
_PLAUSIBLE = (0.5, 1.25)


class Integral(NamedTuple):
    joules: float
    covered_s: float  # the part of the window that `joules` accounts for
    readings: int
    bridged_s: float = 0  # the part of `covered_s` known from the counter, without readings


def integrate(log: PowerLog, start_s: float, end_s: float, by_counter: bool) -> Integral:
    """Return the energy used from `start_s` to `end_s`.

    Power is taken as linear between two readings or, with `by_counter`, the counter is.
    A gap that reaches beyond the window is never bridged: a counter cannot say which side of the
    window's edge its rise belongs to.
    """
    readings = log.between(start_s - _MARGIN_S, end_s + _MARGIN_S)
    times_s = readings.times_s
    if not np.any((start_s <= times_s) & (times_s <= end_s + _LATEST_END_READING_S)):
        return Integral(0, 0, 0)

    is_gap = np.diff(times_s) > LONGEST_GAP_S
    begins_s, ends_s = times_s[:-1].clip(start_s, end_s), times_s[1:].clip(start_s, end_s)
    if by_counter:
        mean_w = np.diff(readings.counter_j) / np.diff(times_s).clip(min=1e-9)
        mean_w[mean_w < 0] = np.nan  # the counter was reset
    else:
        mean_w = np.interp((begins_s + ends_s) / 2, times_s, readings.power_w)
    mean_w[is_gap] = np.nan
    inner_gaps = np.flatnonzero(is_gap & (start_s <= times_s[:-1]) & (times_s[1:] <= end_s))
    if len(inner_gaps):
        bridge = _bridge_exactly if by_counter else _bridge_from_ticks
        mean_w[inner_gaps] = bridge(readings)[inner_gaps]

    known_s = (ends_s - begins_s) * np.isfinite(mean_w)
    held_j, held_s = _extrapolate_to_edges(readings, is_gap, start_s, end_s)
    return Integral(
        joules=float(np.nan_to_num(mean_w) @ known_s) + held_j,
        covered_s=float(known_s.sum()) + held_s,
        readings=int(np.count_nonzero((start_s <= times_s) & (times_s <= end_s))),
        bridged_s=float(known_s[inner_gaps].sum()),
    )


def _extrapolate_to_edges(
    readings: Readings, is_gap: NDArray[np.bool_], start_s: float, end_s: float
) -> tuple[float, float]:
    """Return the joules and seconds added by extending the outer readings to the window's edges.

    This applies to an edge that has a reading just inside it, but none close enough outside.
    """
    times_s = readings.times_s
    first = int(np.searchsorted(times_s, start_s))
    last = int(np.searchsorted(times_s, end_s, "right")) - 1
    held = []
    if first == 0 or is_gap[first - 1]:
        held.append((first, min(times_s[first], end_s) - start_s))
    if last >= first and (last == len(is_gap) or is_gap[last]):
        held.append((last, end_s - times_s[last]))
    held = [(index, seconds) for index, seconds in held if seconds <= LONGEST_GAP_S]
    return (
        float(sum(readings.power_w[index] * seconds for index, seconds in held)),
        float(sum(seconds for _, seconds in held)),
    )


def _bridge_exactly(readings: Readings) -> NDArray[np.float64]:
    intervals_s = np.diff(readings.times_s).clip(min=1e-9)
    mean_w = np.diff(readings.counter_j) / intervals_s
    return _if_plausible(np.where(intervals_s <= _LONGEST_EXACT_GAP_S, mean_w, np.nan), readings)


def _bridge_from_ticks(readings: Readings) -> NDArray[np.float64]:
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
