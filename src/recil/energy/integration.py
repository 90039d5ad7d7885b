"""Integrates power readings into energy.

An *interval* lies between two consecutive readings. A *gap* is an interval that is too long to
interpolate. To *bridge* a gap is to find its mean power from the meter's energy counter. A *tick*
is a reading at which a plug's counter has just moved. In an array of powers, NaN means unknown.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.energy.power_log import LONGEST_GAP_S, PowerLog, Readings

# The reading requested at a window's end arrives within this time, unless the meter is offline.
_MAX_END_READING_DELAY_S = 1.5
# Some plugs update their counter only once a minute, so two ticks lie within this time.
_MARGIN_S = 130
# A RAPL counter can wrap after as little as 65 kJ. In a longer gap, a wrap could go unnoticed.
_MAX_EXACT_GAP_S = 120
_UPTIME_TOLERANCE_S = 3
# The share by which a plug's counter may differ from the integral of its own readings.
_COUNTER_TOLERANCE = 0.05
# A bridged power beyond these multiples of the lowest and highest reading means a faulty counter.
_MIN_PLAUSIBLE_FACTOR = 0.5
_MAX_PLAUSIBLE_FACTOR = 1.25


class Integral(NamedTuple):
    """The energy that the readings of a window account for.

    Attributes:
        joules: The energy used in `covered_s`.
        covered_s: The seconds of the window whose power is known.
        readings: The number of readings inside the window.
        bridged_s: The part of `covered_s` that is known only from the counter.
    """

    joules: float
    covered_s: float
    readings: int
    bridged_s: float = 0


def integrate(log: PowerLog, start_s: float, end_s: float, by_counter: bool) -> Integral:
    """Return the energy used in a window.

    Args:
        log: The meter's readings.
        start_s: The window's start, in Unix seconds.
        end_s: The window's end, in Unix seconds.
        by_counter: Whether the meter's energy counter is exact. If so, the counter is interpolated
            between readings. Otherwise the power is.
    """
    readings = log.between(start_s - _MARGIN_S, end_s + _MARGIN_S)
    times_s = readings.times_s
    if not np.any((start_s <= times_s) & (times_s <= end_s + _MAX_END_READING_DELAY_S)):
        return Integral(joules=0, covered_s=0, readings=0)

    # The part of each interval that lies in the window, and its mean power.
    begins_s = times_s[:-1].clip(start_s, end_s)
    ends_s = times_s[1:].clip(start_s, end_s)
    if by_counter:
        mean_w = _power_from_counter(readings)
        mean_w[mean_w < 0] = np.nan  # the counter was reset
    else:
        mean_w = np.interp((begins_s + ends_s) / 2, times_s, readings.power_w)
    is_gap = np.diff(times_s) > LONGEST_GAP_S
    mean_w[is_gap] = np.nan

    # A gap across the window's edge stays unknown: a counter cannot say on which side it rose.
    is_inside = (start_s <= times_s) & (times_s <= end_s)
    inner_gaps = np.flatnonzero(is_gap & is_inside[:-1] & is_inside[1:])
    if len(inner_gaps):
        bridge = _bridge_with_exact_counter if by_counter else _bridge_with_ticks
        mean_w[inner_gaps] = bridge(readings)[inner_gaps]

    known_s = np.where(np.isfinite(mean_w), ends_s - begins_s, 0)
    extrapolated_j, extrapolated_s = _extrapolate_to_edges(readings, is_gap, start_s, end_s)
    return Integral(
        joules=float(np.nan_to_num(mean_w) @ known_s) + extrapolated_j,
        covered_s=float(known_s.sum()) + extrapolated_s,
        readings=int(np.count_nonzero(is_inside)),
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
    last = int(np.searchsorted(times_s, end_s, side="right")) - 1

    extensions = []  # the index of a reading, and the seconds to extend it by
    if first == 0 or is_gap[first - 1]:
        extensions.append((first, min(times_s[first], end_s) - start_s))
    if last >= first and (last == len(is_gap) or is_gap[last]):
        extensions.append((last, end_s - times_s[last]))

    total_j = 0.0
    total_s = 0.0
    for index, seconds in extensions:
        if seconds <= LONGEST_GAP_S:
            total_j += float(readings.power_w[index] * seconds)
            total_s += float(seconds)
    return total_j, total_s


def _power_from_counter(readings: Readings) -> NDArray[np.float64]:
    return np.diff(readings.counter_j) / np.diff(readings.times_s).clip(min=1e-9)


def _bridge_with_exact_counter(readings: Readings) -> NDArray[np.float64]:
    """Return the mean power of each interval, from a counter that is always up to date."""
    mean_w = _power_from_counter(readings)
    mean_w[np.diff(readings.times_s) > _MAX_EXACT_GAP_S] = np.nan
    return _drop_implausible(mean_w, readings)


def _bridge_with_ticks(readings: Readings) -> NDArray[np.float64]:
    """Return the mean power of each interval that is a gap, from a plug's counter.

    That counter lags by up to a minute, and is only up to date at a tick. So a gap's energy is the
    counter's rise over the span from the tick before it to the tick after it, minus the energy that
    the readings in that span account for.
    """
    intervals_s = np.diff(readings.times_s)
    rises_j = np.diff(readings.counter_j)
    is_gap = intervals_s > LONGEST_GAP_S
    ticks = np.flatnonzero((rises_j > 0) & ~is_gap) + 1

    # The plug's uptime falls behind at a reboot, and runs ahead while the host sleeps.
    uptime_error_s = abs(np.diff(readings.uptime_s) - intervals_s)
    is_continuous = (rises_j >= 0) & (uptime_error_s <= _UPTIME_TOLERANCE_S + intervals_s / 1000)

    # These arrays have one value for each span from a tick to the next.
    trapezoids_j = intervals_s * (readings.power_w[:-1] + readings.power_w[1:]) / 2
    read_j = _sum_between_ticks(np.where(is_gap, 0, trapezoids_j), ticks)
    counted_j = np.diff(readings.counter_j[ticks])
    gaps_s = _sum_between_ticks(np.where(is_gap, intervals_s, 0), ticks)
    is_usable = _sum_between_ticks(~is_continuous, ticks) == 0

    # The counter is trusted only if it agrees with the readings in the spans without a gap.
    is_gapless = is_usable & (gaps_s == 0)
    error_j = abs(counted_j[is_gapless].sum() - read_j[is_gapless].sum())
    is_trusted = error_j < _COUNTER_TOLERANCE * read_j[is_gapless].sum()

    mean_w = np.full(len(intervals_s), np.nan)
    if not is_trusted:
        return mean_w
    for span in np.flatnonzero(is_usable & (gaps_s > 0)):
        mean_w[ticks[span] : ticks[span + 1]] = (counted_j[span] - read_j[span]) / gaps_s[span]
    return _drop_implausible(mean_w, readings)


def _sum_between_ticks(
    by_interval: NDArray[np.generic], ticks: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Sum the intervals' values over each span from one tick to the next."""
    running_total = np.concatenate([[0], np.cumsum(by_interval, dtype=np.float64)])
    return np.diff(running_total[ticks])


def _drop_implausible(mean_w: NDArray[np.float64], readings: Readings) -> NDArray[np.float64]:
    min_w = _MIN_PLAUSIBLE_FACTOR * readings.power_w.min()
    max_w = _MAX_PLAUSIBLE_FACTOR * readings.power_w.max()
    return np.where((min_w <= mean_w) & (mean_w <= max_w), mean_w, np.nan)
