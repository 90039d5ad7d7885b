"""Searches all schedules, by dynamic programming from the last task back."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from recil.workflows.compare.front import pareto_front
from recil.workflows.plan.segment_forecast import SegmentArray


class Route(NamedTuple):
    """A schedule from some start to the last task."""

    starts: tuple[int, ...]
    cost: float
    lowest_accuracy: float
    summed_accuracy: float


def by_lowest_accuracy(accuracy: SegmentArray, cost: SegmentArray) -> list[Route]:
    """The front of cost and the accuracy that every task holds, cheapest first."""
    return _search(
        accuracy,
        cost,
        -math.inf,
        lambda routes: pareto_front(routes, lambda one: (one.cost, one.lowest_accuracy)),
    )


def cheapest(accuracy: SegmentArray, cost: SegmentArray, floor: float) -> list[Route]:
    """The one that holds `floor` for the least, if any does. Of equals, the more accurate."""
    return _search(accuracy, cost, floor, lambda routes: _by_average(routes)[:1])


def by_average_accuracy(accuracy: SegmentArray, cost: SegmentArray, floor: float) -> list[Route]:
    """The front of cost and average accuracy, among those that hold `floor`."""
    return _search(accuracy, cost, floor, _by_average)


def _by_average(routes: list[Route]) -> list[Route]:
    return pareto_front(routes, lambda one: (one.cost, one.summed_accuracy))


def _search(
    accuracy: SegmentArray,
    cost: SegmentArray,
    floor: float,
    keep: Callable[[list[Route]], list[Route]],
) -> list[Route]:
    """What follows a joint update owes nothing to what came before. So only its best can matter."""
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
    """Ever longer ones, each with the task after it, until a task is unknown or too low."""
    spent, lowest, summed = 0.0, math.inf, 0.0
    for task in range(start, len(accuracy)):
        value = float(accuracy[start, task])
        if math.isnan(value) or value < floor:
            return
        spent, lowest, summed = spent + float(cost[start, task]), min(lowest, value), summed + value
        yield task + 1, Route((start,), spent, lowest, summed)
