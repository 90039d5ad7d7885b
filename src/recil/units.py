"""Units, and functions that format a quantity in the unit that suits its size."""

import math
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta

JOULES_PER_KWH = 3.6e6

# Each unit's size, smallest first.
ENERGY_UNITS = {"Wh": 1e-3, "kWh": 1.0}
FLOP_UNITS = {"MFLOP": 1e6, "GFLOP": 1e9, "TFLOP": 1e12, "PFLOP": 1e15}
JOULE_UNITS = {"mJ": 1e-3, "J": 1.0}
MASS_UNITS = {"g": 1.0, "kg": 1e3}
TIME_UNITS = {"s": 1.0, "min": 60.0, "h": 3600.0}

# From here on, three significant digits of the next smaller unit would round to 1,000.
_ROUNDS_TO_ONE = 0.9995


def fitting_unit(value: float, units: Mapping[str, float]) -> tuple[str, float]:
    """Return the name and size of the largest unit not above `value`, or else of the smallest."""
    smallest_first = list(units.items())
    for name, size in reversed(smallest_first):
        if abs(value) >= size:
            return name, size
    return smallest_first[0]


def column_unit(values: Iterable[float], units: Mapping[str, float]) -> tuple[str, float]:
    """Return the name and size of the unit that suits all of a column's `values`."""
    nonzero = [value for value in values if math.isfinite(value) and value != 0]
    smallest = min(nonzero, default=0)
    largest = max(nonzero, default=0)
    # The unit suits the smallest value ("3.35 s", not "0.0558 min"), unless the largest would then
    # be hard to read ("3.33 h", not "12,000 s").
    return fitting_unit(max(smallest, largest / 150), units)


def column_formatter(values: Iterable[float], units: Mapping[str, float]) -> Callable[[float], str]:
    """Return a function that formats each of a column's `values` in the same unit."""
    unit, size = column_unit(values, units)
    return lambda value: f"{significant(value / size)} {unit}"


def significant(value: float) -> str:
    """Format a number with three significant digits or all its whole ones, and no exponent."""
    return f"{value:,.{significant_decimals(value)}f}"


def significant_decimals(value: float) -> int:
    """Return the number of decimals that gives a number three significant digits."""
    return max(0, 2 - _exponent(value)) if value else 0


def energy(kwh: float) -> str:
    if abs(kwh) >= _ROUNDS_TO_ONE:
        return f"{kwh:,.2f} kWh"
    return f"{significant(kwh * 1000)} Wh"


def joules(value_j: float) -> str:
    if abs(value_j) >= _ROUNDS_TO_ONE:
        return f"{value_j:.3g} J"
    return f"{value_j * 1000:.3g} mJ"


def mass(grams: float) -> str:
    kilograms = grams / 1000
    if abs(kilograms) >= _ROUNDS_TO_ONE:
        return f"{kilograms:,.1f} kg"
    return f"{grams:.3g} g"


def flops(count: float) -> str:
    unit, size = fitting_unit(count, FLOP_UNITS)
    return f"{count / size:.1f} {unit}"


def duration(seconds: float) -> str:
    """Format a duration as "12.3 s" or, from a minute on, as "0:01:23"."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    return str(timedelta(seconds=round(seconds)))


def percent(value: float) -> str:
    """Format a value that is already in percent."""
    return f"{value:.1f}%"


def money(amount: float, currency: str) -> str:
    """Format an amount with two decimals, or with two significant digits where that is finer."""
    decimals = max(2, 1 - _exponent(amount)) if amount else 2
    return f"{amount:,.{decimals}f} {currency}"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Format a count with its noun, such as "1 photo" or "1,200 photos"."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def _exponent(value: float) -> int:
    """Return the power of ten of a nonzero number's first digit."""
    return math.floor(math.log10(abs(value)))
