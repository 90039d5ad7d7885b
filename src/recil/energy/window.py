"""The energy of one task's window, and any reason to doubt it."""

from recil.energy.power_log import Integral

_JOULES_PER_KWH = 3.6e6
_LEAST_COVERAGE = 0.5
_FEWEST_READINGS = 5


def energy_metrics(
    integral: Integral, duration_s: float, baseline_w: float
) -> tuple[dict[str, float], list[str]]:
    """The `energy/` metrics and flags. A gap is filled with the mean of the rest, and flagged."""
    coverage = min(1.0, round(integral.covered_s / duration_s, 4))
    metrics = {"energy/coverage": coverage}
    if coverage < _LEAST_COVERAGE:
        return metrics, [f"no energy figure: readings cover {coverage:.0%} of the task"]

    mean_w = integral.joules / integral.covered_s
    metrics["energy/mean_w"] = mean_w
    metrics["energy/gross_kwh"] = mean_w * duration_s / _JOULES_PER_KWH
    metrics["energy/net_kwh"] = (mean_w - baseline_w) * duration_s / _JOULES_PER_KWH
    flags = []
    if coverage < 1:
        flags.append(f"energy is extrapolated: readings cover {coverage:.1%} of the task")
    if integral.readings < _FEWEST_READINGS:
        flags.append(f"energy rests on fewer than {_FEWEST_READINGS} readings: the task is short")
    if mean_w <= baseline_w:
        flags.append("power was no higher than the idle baseline")
    return metrics, flags
