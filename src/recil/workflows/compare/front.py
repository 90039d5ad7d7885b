"""Finds the Pareto front: the options that no other beats on both cost and merit."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

Choice = TypeVar("Choice")


def pareto_front(
    options: Iterable[Choice], cost_and_merit: Callable[[Choice], tuple[float, float]]
) -> list[Choice]:
    """Return the options on the Pareto front, cheapest first. Of equal options, keep the first."""
    scored = [(*cost_and_merit(option), option) for option in options]
    front, best = [], -math.inf
    for _, merit, option in sorted(scored, key=lambda one: (one[0], -one[1])):
        if merit > best:
            front.append(option)
            best = merit
    return front
