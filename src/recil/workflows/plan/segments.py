"""What is known of one setting's tasks, for every start."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean  # unlike fmean, it gives equal values back exactly

import numpy as np
from numpy.typing import NDArray

from recil.analysis.costs import Cost
from recil.analysis.groups import Group, draw_of
from recil.planning.forecast import Grid, Shape, forecast_accuracy, forecast_cost
from recil.runs.results import Results, TaskRecord


@dataclass(frozen=True, eq=False)
class Segments:
    """Each array is by [start, task]. NaN is unknown, and a measured figure has no deviation."""

    group: Group
    is_measured: NDArray[np.bool_]
    accuracy: Grid
    accuracy_sd: Grid
    cost: Grid
    cost_sd: Grid

    @property
    def task_count(self) -> int:
        return len(self.accuracy)

    def assured_accuracy(self, margin: float) -> Grid:
        return self.accuracy - margin * self.accuracy_sd

    def assured_cost(self, margin: float) -> Grid:
        return self.cost + margin * self.cost_sd


def segments_of(group: Group, cost: Cost) -> Segments:
    """Unfinished runs give the tasks that they have. One run must have finished."""
    accuracy, spent = _measured(group, cost)
    is_measured = np.isfinite(accuracy)
    zeros = np.zeros_like(accuracy)
    # One start says nothing of how much a joint update brings, and joint tasks nothing of others.
    if is_measured.diagonal().sum() < 2 or not np.triu(is_measured, 1).any():
        return Segments(group, is_measured, accuracy, zeros, spent, zeros)
    tasks = next(run for run in group.runs if run.is_complete).tasks
    shape = Shape(
        classes=np.cumsum(group.increments),
        exemplars=np.array([task.metrics["memory/exemplars"] for task in tasks]),
    )
    forecasts = (*forecast_accuracy(accuracy, shape), *forecast_cost(spent, shape))
    pairs = zip((accuracy, zeros, spent, zeros), forecasts, strict=True)
    return Segments(group, is_measured, *(np.where(is_measured, *pair) for pair in pairs))


def _measured(group: Group, cost: Cost) -> tuple[Grid, Grid]:
    """Means over seeds and class orders. Runs that repeat a task count as one."""
    figures: dict[tuple[int, int], dict[object, list[tuple[float, float]]]]
    figures = defaultdict(lambda: defaultdict(list))
    for run in group.runs:
        for start, task in _with_starts(run):
            if (spent := cost.of_task(run, task)) is not None:
                draw = draw_of(run, tasks=task.task + 1)
                figures[start, task.task][draw].append((task.metrics["accuracy/top1"], spent))
    grids = np.full((2, len(group.increments), len(group.increments)), np.nan)
    for place, by_draw in figures.items():
        for index, grid in enumerate(grids):
            grid[place] = mean(mean(one[index] for one in same) for same in by_draw.values())
    return grids[0], grids[1]


def _with_starts(run: Results) -> Iterator[tuple[int, TaskRecord]]:
    start = 0
    for task in run.tasks:
        start = task.task if task.kind == "joint" else start
        yield start, task
