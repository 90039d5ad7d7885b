"""Computes a task's energy metrics, and flags those that are unreliable."""

from recil import metric
from recil.energy.integration import Integral

JOULES_PER_KWH = 3.6e6
NO_RISE = "power hardly rose above the idle baseline: is the meter on this machine?"
_LEAST_COVERAGE = 0.5
_FEWEST_READINGS = 5
_LEAST_RISE = 1.05


def energy_metrics(
    integral: Integral, duration_s: float, baseline_w: float
) -> tuple[dict[str, float], list[str]]:
    """Return the `energy/` metrics and flags. Gaps are filled with the mean power, and flagged."""
    coverage = min(1.0, round(integral.covered_s / duration_s, 4))
    metrics = {metric.ENERGY_COVERAGE: coverage}
    if coverage < _LEAST_COVERAGE:
        return metrics, [f"no energy figure: readings cover {coverage:.0%} of the task"]

    mean_w = integral.joules / integral.covered_s
    metrics[metric.ENERGY_MEAN_W] = mean_w
    metrics[metric.ENERGY_GROSS_KWH] = mean_w * duration_s / JOULES_PER_KWH
    metrics[metric.ENERGY_NET_KWH] = (mean_w - baseline_w) * duration_s / JOULES_PER_KWH
    flags = []
    if coverage < 1:
        flags.append(f"energy is extrapolated: readings cover {coverage:.2%} of the task")
    if integral.readings < _FEWEST_READINGS:
        flags.append(f"energy rests on fewer than {_FEWEST_READINGS} readings: the task is short")
    if mean_w <= _LEAST_RISE * baseline_w:
        flags.append(NO_RISE)
    return metrics, flags
