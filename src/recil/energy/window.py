"""Computes a task's energy metrics, and flags those that are unreliable."""

import re

from recil import metric
from recil.energy.integration import Integral

JOULES_PER_KWH = 3.6e6
NO_RISE = "power hardly rose above the idle baseline: is the meter on this machine?"
_LEAST_COVERAGE = 0.5
_FEWEST_READINGS = 5
FEW_READINGS = f"energy rests on fewer than {_FEWEST_READINGS} readings: the task is short"
_LEAST_NOISE_SHARE = 0.05
_MOST_AGE_SHARE = 0.05  # of a window


def doubts_metering(flag: str) -> bool:
    """Return whether a flag concerns a window's energy or time, and not its photos or model."""
    return bool(re.search(r"\b(energy|power|programs?)\b", flag))


def noise_w(baseline_w: float, measured_noise_w: float) -> float:
    """Return the rise above the baseline that a meter can show while the machine is idle."""
    return max(measured_noise_w, _LEAST_NOISE_SHARE * baseline_w)


def staleness_flags(oldest_value_s: float, duration_s: float) -> list[str]:
    if oldest_value_s <= _MOST_AGE_SHARE * duration_s:
        return []
    return [f"the meter is slow or stale: its power stood still for {oldest_value_s:,.0f} s"]


def energy_metrics(
    integral: Integral, duration_s: float, baseline_w: float, baseline_noise_w: float = 0
) -> tuple[dict[str, float], list[str]]:
    """Return the `energy/` metrics and flags. Gaps are filled with the mean power, and flagged.

    Net energy is never negative: power below the baseline is noise, and no saving.
    """
    coverage = min(1.0, round(integral.covered_s / duration_s, 4))
    metrics = {metric.ENERGY_COVERAGE: coverage}
    if coverage < _LEAST_COVERAGE:
        return metrics, [f"no energy figure: readings cover {coverage:.0%} of the task"]

    mean_w = integral.joules / integral.covered_s
    metrics[metric.ENERGY_MEAN_W] = mean_w
    metrics[metric.ENERGY_GROSS_KWH] = mean_w * duration_s / JOULES_PER_KWH
    metrics[metric.ENERGY_NET_KWH] = max(0, mean_w - baseline_w) * duration_s / JOULES_PER_KWH
    flags = []
    if coverage < 1:
        flags.append(f"energy is extrapolated: readings cover {coverage:.2%} of the task")
    if integral.readings < _FEWEST_READINGS:
        flags.append(FEW_READINGS)
    if mean_w - baseline_w <= noise_w(baseline_w, baseline_noise_w):
        flags.append(NO_RISE)
    return metrics, flags
