"""Collects one setting's accuracy and cost for every task after every possible joint update."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean  # unlike fmean, it is exact when all values are equal

import numpy as np
from numpy.typing import NDArray

from recil import metric
from recil.runs.results import Results, TaskRecord
from recil.workflows.compare.costs import Cost
from recil.workflows.compare.groups import RunGroup, seed_and_order
from recil.workflows.plan.segment_forecast import (
    SegmentArray,
    Shape,
    forecast_accuracy,
    forecast_cost,
)


@dataclass(frozen=True, eq=False)
class Segments:
    """One setting's accuracy and cost, measured or forecast, in arrays indexed by [start, task].

    The start is the latest jointly trained task. NaN means unknown. A measured value has a standard
    deviation of 0.
    """

    group: RunGroup
    is_measured: NDArray[np.bool_]
    accuracy: SegmentArray
    accuracy_sd: SegmentArray
    cost: SegmentArray
    cost_sd: SegmentArray

    @property
    def task_count(self) -> int:
        return len(self.accuracy)

    def assured_accuracy(self, margin: float) -> SegmentArray:
        return self.accuracy - margin * self.accuracy_sd

    def assured_cost(self, margin: float) -> SegmentArray:
        return self.cost + margin * self.cost_sd


def segments_of(group: RunGroup, cost: Cost) -> Segments:
    """Return a group's measured segments, and forecasts of the rest if the runs allow them.

    At least one run must have finished. Unfinished runs contribute the tasks that they have.
    """
    accuracy, spent = _measured(group, cost)
    is_measured = np.isfinite(accuracy)
    zeros = np.zeros_like(accuracy)
    # A forecast needs two starts, to show what a joint update gains, and an incremental task.
    if is_measured.diagonal().sum() < 2 or not np.triu(is_measured, 1).any():
        return Segments(group, is_measured, accuracy, zeros, spent, zeros)
    tasks = next(run for run in group.runs if run.is_complete).tasks
    shape = Shape(
        classes=np.cumsum(group.increments),
        exemplars=np.array([task.metrics[metric.MEMORY_EXEMPLARS] for task in tasks]),
    )
    forecasts = (*forecast_accuracy(accuracy, shape), *forecast_cost(spent, shape))
    pairs = zip((accuracy, zeros, spent, zeros), forecasts, strict=True)
    return Segments(group, is_measured, *(np.where(is_measured, *pair) for pair in pairs))


def _measured(group: RunGroup, cost: Cost) -> tuple[SegmentArray, SegmentArray]:
    """Return the measured accuracy and cost, as means over seeds and class orders.

    Runs that repeat a task with the same seed and class order count as one.
    """
    figures: dict[tuple[int, int], dict[object, list[tuple[float, float]]]]
    figures = defaultdict(lambda: defaultdict(list))
    for run in group.runs:
        for start, task in _with_starts(run):
            if (spent := cost.of_task(run, task)) is not None:
                repetition = seed_and_order(run, tasks=task.task + 1)
                figures[start, task.task][repetition].append(
                    (task.metrics[metric.ACCURACY_TOP1], spent)
                )
    arrays = np.full((2, len(group.increments), len(group.increments)), np.nan)
    for place, by_repetition in figures.items():
        for index, array in enumerate(arrays):
            array[place] = mean(mean(one[index] for one in same) for same in by_repetition.values())
    return arrays[0], arrays[1]


def _with_starts(run: Results) -> Iterator[tuple[int, TaskRecord]]:
    start = 0
    for task in run.tasks:
        start = task.task if task.kind == "joint" else start
        yield start, task
