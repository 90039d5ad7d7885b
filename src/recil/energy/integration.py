"""Integrates power readings into energy. A gap is an interval too long to interpolate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.energy.bridging import MARGIN_S, bridge_exactly, bridge_from_ticks
from recil.energy.power_log import LONGEST_GAP_S, PowerLog, Readings

# The reading requested at a window's end arrives within this time, unless the meter is offline.
_LATEST_END_READING_S = 1.5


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
    readings = log.between(start_s - MARGIN_S, end_s + MARGIN_S)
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
        bridge = bridge_exactly if by_counter else bridge_from_ticks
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
