"""Collects one setting's accuracy and cost for every task after every start."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from statistics import mean  # unlike fmean, it is exact when all values are equal

import numpy as np
from numpy.typing import NDArray

from recil import metric
from recil.reports.compare.costs import Cost
from recil.reports.compare.groups import RunGroup, seed_and_order
from recil.reports.plan.forecast import SegmentArray, forecast_accuracy, forecast_cost
from recil.runs.accuracy import Accuracy, mean_accuracy
from recil.runs.results import Results, TaskRecord

_StartAndTask = tuple[int, int]
# The records of one task after one start, by their seed and class order.
_RecordsBySeed = dict[object, list[tuple[Results, TaskRecord]]]


@dataclass(frozen=True, eq=False)
class Segments:
    """One setting's accuracy and cost, measured or forecast, in arrays indexed by [start, task].

    The start is the latest jointly trained task. NaN means unknown. A measured value has a standard
    deviation of 0. Accuracies are in percent, and costs in kWh, seconds or FLOPs.
    """

    group: RunGroup
    is_measured: NDArray[np.bool_]
    accuracy: SegmentArray
    accuracy_sd: SegmentArray
    cost: SegmentArray
    cost_sd: SegmentArray
    validation_accuracy: SegmentArray  # what a `below:N` rule acts on, even with test photos
    evidence: Mapping[_StartAndTask, Accuracy | None]  # the intervals of the measured accuracies
    noise_share: float  # the share by which the costs can be off by the noise of measuring
    training_noise_share: float  # the part of that which does not come from the predictions

    @property
    def task_count(self) -> int:
        return len(self.accuracy)

    @property
    def measured_start_count(self) -> int:
        return int(self.is_measured.diagonal().sum())

    @property
    def lacks_retraining(self) -> bool:
        """Whether retraining might help the setting, but none of its runs has tried it."""
        could_help = self.task_count > 1 and not self.group.is_order_free
        return could_help and self.measured_start_count == 1

    def assured_accuracy(self, margin: float) -> SegmentArray:
        """Return the accuracies, with each forecast lowered by `margin` standard deviations."""
        return self.accuracy - margin * self.accuracy_sd

    def assured_cost(self, margin: float) -> SegmentArray:
        """Return the costs, with each forecast raised by `margin` standard deviations."""
        return self.cost + margin * self.cost_sd


def segments_of(group: RunGroup, cost: Cost) -> Segments:
    """Return a group's measured segments, and forecasts of the rest if the runs allow them.

    At least one run must have finished. Unfinished runs contribute the tasks that they have.
    """
    segments = _measured_segments(group, cost)
    # A forecast needs two starts, to show what a joint update gains, and an incremental task.
    has_incremental_task = np.triu(segments.is_measured, 1).any()
    if segments.measured_start_count > 1 and has_incremental_task:
        return _with_forecasts(segments)
    return segments


def _measured_segments(group: RunGroup, cost: Cost) -> Segments:
    records = _records_by_start_and_task(group, cost)
    task_count = len(group.increments)
    key = group.accuracy_key

    def means_of(value_of: Callable[[Results, TaskRecord], float | None]) -> SegmentArray:
        array = np.full((task_count, task_count), np.nan)
        for start_and_task, by_seed in records.items():
            array[start_and_task] = _mean_over_seeds(by_seed, value_of)
        return array

    accuracy = means_of(lambda _, task: task.metrics[key])
    costs = means_of(cost.of_task)
    total_cost = np.nansum(costs) or 1
    total_noise = np.nansum(means_of(cost.noise_of_task))
    training_noise = np.nansum(means_of(cost.without_use.noise_of_task))

    evidence = {}
    for start_and_task, by_seed in records.items():
        tasks = [task for repeats in by_seed.values() for _, task in repeats]
        evidence[start_and_task] = mean_accuracy([task.accuracy(key) for task in tasks])

    return Segments(
        group=group,
        is_measured=np.isfinite(accuracy),
        accuracy=accuracy,
        accuracy_sd=np.zeros_like(accuracy),
        cost=costs,
        cost_sd=np.zeros_like(costs),
        validation_accuracy=means_of(lambda _, task: task.metrics[metric.ACCURACY_TOP1]),
        evidence=evidence,
        noise_share=float(total_noise / total_cost),
        training_noise_share=float(training_noise / total_cost),
    )


def _mean_over_seeds(
    by_seed: _RecordsBySeed, value_of: Callable[[Results, TaskRecord], float | None]
) -> float:
    """Return a mean in which records that repeat a seed and class order count as one."""
    seed_means = []
    for repeats in by_seed.values():
        seed_means.append(mean(value_of(run, task) or 0 for run, task in repeats))
    return mean(seed_means)


def _records_by_start_and_task(group: RunGroup, cost: Cost) -> dict[_StartAndTask, _RecordsBySeed]:
    """Return the group's task records that have a cost.

    Retraining cannot change an order-free model, so all its tasks count as started from task 0.
    """
    records: dict[_StartAndTask, _RecordsBySeed] = defaultdict(lambda: defaultdict(list))
    for run in group.runs:
        start = 0
        for task in run.tasks:
            if task.kind == "joint":
                start = task.task
            elif group.is_order_free:
                start = 0
            if cost.of_task(run, task) is not None:
                seed = seed_and_order(run, task_count=task.task + 1)
                records[start, task.task][seed].append((run, task))

    if group.is_order_free:
        # A joint update is kept only where no run learned that task incrementally. Its cost is
        # then an upper bound.
        updates = [(start, number) for start, number in records if start > 0]
        for start, number in updates:
            by_seed = records.pop((start, number))
            records.setdefault((0, number), by_seed)
    return records


def _with_forecasts(measured: Segments) -> Segments:
    """Return the segments with a forecast in place of each value that was not measured."""
    group = measured.group
    finished_runs = [run for run in group.runs if run.is_complete]
    class_counts = group.learned_counts
    exemplar_counts = np.array(
        [task.metrics[metric.MEMORY_EXEMPLARS] for task in finished_runs[0].tasks]
    )

    accuracy = forecast_accuracy(measured.accuracy, class_counts)
    cost = forecast_cost(measured.cost, class_counts, exemplar_counts)
    if group.accuracy_key == metric.ACCURACY_TOP1:
        validation = accuracy
    else:
        validation = forecast_accuracy(measured.validation_accuracy, class_counts)

    is_measured = measured.is_measured
    return replace(
        measured,
        accuracy=np.where(is_measured, measured.accuracy, accuracy.mean),
        accuracy_sd=np.where(is_measured, 0, accuracy.sd),
        cost=np.where(is_measured, measured.cost, cost.mean),
        cost_sd=np.where(is_measured, 0, cost.sd),
        validation_accuracy=np.where(is_measured, measured.validation_accuracy, validation.mean),
    )
