"""Collects one setting's accuracy and cost for every task after every possible joint update."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import mean  # unlike fmean, it is exact when all values are equal

import numpy as np
from numpy.typing import NDArray

from recil import metric
from recil.runs.accuracy import Accuracy, mean_accuracy
from recil.runs.results import Results, TaskRecord
from recil.workflows.compare.costs import Cost
from recil.workflows.compare.groups import RunGroup, seed_and_order
from recil.workflows.compare.retraining import is_order_free
from recil.workflows.plan.segment_forecast import (
    SegmentArray,
    Shape,
    forecast_accuracy,
    forecast_cost,
)

# Tasks by seed and class order. Those that repeat both count as one in a mean.
_Repeats = dict[object, list[tuple[Results, TaskRecord]]]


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
    validation_accuracy: SegmentArray  # what a `below:N` rule acts on, even with test photos
    evidence: Mapping[tuple[int, int], Accuracy | None]  # of the measured accuracies
    noise_share: float  # how far the costs can be off by the noise of measuring

    @property
    def task_count(self) -> int:
        return len(self.accuracy)

    @property
    def lacks_retraining(self) -> bool:
        """Whether retraining might help the setting, but none of its runs has tried it."""
        has_one_start = self.task_count > 1 and self.is_measured.diagonal().sum() == 1
        return bool(has_one_start) and not is_order_free(self.group)

    def assured_accuracy(self, margin: float) -> SegmentArray:
        return self.accuracy - margin * self.accuracy_sd

    def assured_cost(self, margin: float) -> SegmentArray:
        return self.cost + margin * self.cost_sd


def segments_of(group: RunGroup, cost: Cost) -> Segments:
    """Return a group's measured segments, and forecasts of the rest if the runs allow them.

    At least one run must have finished. Unfinished runs contribute the tasks that they have.
    """
    places = _by_place(group, cost)

    def measured(figure: Callable[[Results, TaskRecord], float | None]) -> SegmentArray:
        array = np.full((len(group.increments),) * 2, np.nan)
        for place, repeats in places.items():
            array[place] = mean(
                mean(figure(*one) or 0 for one in same) for same in repeats.values()
            )
        return array

    key = group.accuracy_key
    accuracy, spent = measured(lambda _, task: task.metrics[key]), measured(cost.of_task)
    validation = measured(lambda _, task: task.metrics[metric.ACCURACY_TOP1])
    is_measured, zeros = np.isfinite(accuracy), np.zeros_like(accuracy)
    arrays = [accuracy, zeros, spent, zeros, validation]
    # A forecast needs two starts, to show what a joint update gains, and an incremental task.
    if is_measured.diagonal().sum() > 1 and np.triu(is_measured, 1).any():
        tasks = next(run for run in group.runs if run.is_complete).tasks
        shape = Shape(
            classes=np.cumsum(group.increments),
            exemplars=np.array([task.metrics[metric.MEMORY_EXEMPLARS] for task in tasks]),
        )
        forecasts = [*forecast_accuracy(accuracy, shape), *forecast_cost(spent, shape)]
        is_same = key == metric.ACCURACY_TOP1
        forecasts.append(forecasts[0] if is_same else forecast_accuracy(validation, shape)[0])
        arrays = [np.where(is_measured, *pair) for pair in zip(arrays, forecasts, strict=True)]
    evidence = {
        place: mean_accuracy([task.accuracy(key) for same in repeats.values() for _, task in same])
        for place, repeats in places.items()
    }
    noise_share = float(np.nansum(measured(cost.noise_of_task)) / (np.nansum(spent) or 1))
    accuracy, accuracy_sd, spent, cost_sd, validation = arrays
    return Segments(
        group, is_measured, accuracy, accuracy_sd, spent, cost_sd, validation, evidence, noise_share
    )


def _by_place(group: RunGroup, cost: Cost) -> dict[tuple[int, int], _Repeats]:
    """Return the tasks that have a cost, by their start and number."""
    places: dict[tuple[int, int], _Repeats] = defaultdict(lambda: defaultdict(list))
    for run in group.runs:
        for start, task in _with_starts(run):
            if cost.of_task(run, task) is not None:
                repetition = seed_and_order(run, tasks=task.task + 1)
                places[start, task.task][repetition].append((run, task))
    return places


def _with_starts(run: Results) -> Iterator[tuple[int, TaskRecord]]:
    start = 0
    for task in run.tasks:
        start = task.task if task.kind == "joint" else start
        yield start, task
