"""Searches all retraining schedules, by dynamic programming from the last task backwards."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from recil.workflows.compare.gaps import pareto_front
from recil.workflows.plan.segments import SegmentArray


class Route(NamedTuple):
    """A partial schedule, from one joint update to the last task."""

    starts: tuple[int, ...]
    cost: float
    lowest_accuracy: float
    summed_accuracy: float


def by_lowest_accuracy(accuracy: SegmentArray, cost: SegmentArray) -> list[Route]:
    """Return the Pareto front of cost and the worst task's accuracy, cheapest first."""
    return _search(
        accuracy,
        cost,
        -math.inf,
        lambda routes: pareto_front(routes, lambda one: (one.cost, one.lowest_accuracy)),
    )


def cheapest(accuracy: SegmentArray, cost: SegmentArray, floor: float) -> list[Route]:
    """Return a list with the cheapest route that never falls below `floor`, if there is one.

    Of routes with equal cost, the more accurate is chosen.
    """
    return _search(accuracy, cost, floor, lambda routes: _by_average(routes)[:1])


def by_average_accuracy(accuracy: SegmentArray, cost: SegmentArray, floor: float) -> list[Route]:
    """Return the Pareto front of cost and average accuracy, of routes never below `floor`."""
    return _search(accuracy, cost, floor, _by_average)


def _by_average(routes: list[Route]) -> list[Route]:
    return pareto_front(routes, lambda one: (one.cost, one.summed_accuracy))


def _search(
    accuracy: SegmentArray,
    cost: SegmentArray,
    floor: float,
    keep: Callable[[list[Route]], list[Route]],
) -> list[Route]:
    """Return the routes from task 0 that never fall below `floor` and that `keep` selects.

    The tasks after a joint update do not depend on those before it. So only the best routes from
    each start need to be kept.
    """
    count = len(accuracy)
    best_from = {count: [Route((), 0, math.inf, 0)]}
    for start in reversed(range(count)):
        best_from[start] = keep(
            [
                Route(
                    (start, *rest.starts),
                    first.cost + rest.cost,
                    min(first.lowest_accuracy, rest.lowest_accuracy),
                    first.summed_accuracy + rest.summed_accuracy,
                )
                for end, first in _segments_from(start, accuracy, cost, floor)
                for rest in best_from[end]
            ]
        )
    return best_from[0]


def _segments_from(
    start: int, accuracy: SegmentArray, cost: SegmentArray, floor: float
) -> Iterator[tuple[int, Route]]:
    """Yield ever longer segments from `start`, each with the number of the task that follows it.

    Stop at the first task whose accuracy is unknown or below `floor`.
    """
    spent, lowest, summed = 0.0, math.inf, 0.0
    for task in range(start, len(accuracy)):
        value = float(accuracy[start, task])
        if math.isnan(value) or value < floor:
            return
        spent, lowest, summed = spent + float(cost[start, task]), min(lowest, value), summed + value
        yield task + 1, Route((start,), spent, lowest, summed)
