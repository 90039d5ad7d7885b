"""Formats numbers with readable units."""

import math
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta

# Each unit's size, smallest first.
ENERGY_UNITS = {"Wh": 1e-3, "kWh": 1.0}
FLOP_UNITS = {"MFLOP": 1e6, "GFLOP": 1e9, "TFLOP": 1e12, "PFLOP": 1e15}
JOULE_UNITS = {"mJ": 1e-3, "J": 1.0}
MASS_UNITS = {"g": 1.0, "kg": 1e3}
TIME_UNITS = {"s": 1.0, "min": 60.0, "h": 3600.0}


def fitting_unit(value: float, units: Mapping[str, float]) -> tuple[str, float]:
    """Return the name and size of the largest unit not above `value`, or else of the smallest."""
    filled = [unit for unit in units.items() if abs(value) >= unit[1]]
    return filled[-1] if filled else next(iter(units.items()))


def one_unit(values: Iterable[float], units: Mapping[str, float]) -> Callable[[float], str]:
    """Return a function that formats each of a column's `values` in the same unit."""
    known = [value for value in values if math.isfinite(value) and value]
    # "0.0558 min" is harder to read than "3.35 s", but so is "12,000 s" than "3.33 h".
    unit, size = fitting_unit(max(min(known, default=0), max(known, default=0) / 150), units)
    return lambda value: f"{significant(value / size)} {unit}"


def significant(value: float) -> str:
    """Format a number with three significant digits or all its whole ones, and no exponent."""
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def energy(kwh: float) -> str:
    return f"{kwh:,.2f} kWh" if abs(kwh) >= 0.9995 else f"{significant(kwh * 1000)} Wh"


def joules(value_j: float) -> str:
    return f"{value_j:.3g} J" if abs(value_j) >= 0.9995 else f"{value_j * 1000:.3g} mJ"


def flops(count: float) -> str:
    unit, size = fitting_unit(count, FLOP_UNITS)
    return f"{count / size:.1f} {unit}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def percent(value: float) -> str:
    return f"{value:.1f}%"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def money(amount: float, currency: str) -> str:
    """Format an amount with two decimals, or with two significant digits where that is finer."""
    decimals = max(2, 1 - math.floor(math.log10(abs(amount)))) if amount else 2
    return f"{amount:,.{decimals}f} {currency}"


def mass(grams: float) -> str:
    return f"{grams / 1000:,.1f} kg" if abs(grams) >= 999.5 else f"{grams:.3g} g"
