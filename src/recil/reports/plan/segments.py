"""Measures or forecasts one setting's accuracy and cost, for every task after every start."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import mean  # unlike fmean, it is exact when all values are equal

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, WhiteKernel

from recil import metric
from recil.reports.compare.costs import Cost
from recil.reports.compare.groups import RunGroup, seed_and_order
from recil.runs.accuracy import Accuracy, mean_accuracy
from recil.runs.results import Results, TaskRecord

SegmentArray = NDArray[np.float64]  # indexed by [start, task]
_ByTask = NDArray[np.number]  # a count of classes or exemplars after each task
# Tasks by seed and class order. Those that repeat both count as one in a mean.
_Repeats = dict[object, list[tuple[Results, TaskRecord]]]
# Log-odds grow without bound at 0% and 100%.
_ACCURACY_RANGE = (0.01, 0.99)
# The relative error that is assumed when a fit has too few points to estimate its own.
_UNTESTED_COST_ERROR = 0.2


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
    training_noise_share: float  # the part of that which does not come from the predictions

    @property
    def task_count(self) -> int:
        return len(self.accuracy)

    @property
    def lacks_retraining(self) -> bool:
        """Whether retraining might help the setting, but none of its runs has tried it."""
        has_one_start = self.task_count > 1 and self.is_measured.diagonal().sum() == 1
        return bool(has_one_start) and not self.group.is_order_free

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
        classes = np.cumsum(group.increments)
        exemplars = np.array([task.metrics[metric.MEMORY_EXEMPLARS] for task in tasks])
        forecasts = _forecast_accuracy(accuracy, classes)
        forecasts += _forecast_cost(spent, classes, exemplars)
        is_same = key == metric.ACCURACY_TOP1
        forecasts.append(forecasts[0] if is_same else _forecast_accuracy(validation, classes)[0])
        arrays = [np.where(is_measured, *pair) for pair in zip(arrays, forecasts, strict=True)]
    evidence = {
        place: mean_accuracy([task.accuracy(key) for same in repeats.values() for _, task in same])
        for place, repeats in places.items()
    }
    noise_shares = [
        float(np.nansum(measured(one.noise_of_task)) / (np.nansum(spent) or 1))
        for one in (cost, cost.without_use)
    ]
    accuracy, accuracy_sd, spent, cost_sd, validation = arrays
    values = accuracy, accuracy_sd, spent, cost_sd, validation
    return Segments(group, is_measured, *values, evidence, *noise_shares)


def _by_place(group: RunGroup, cost: Cost) -> dict[tuple[int, int], _Repeats]:
    """Return the tasks that have a cost, by their start and number.

    Retraining cannot change an order-free model, so all its tasks count as started from task 0.
    """
    places: dict[tuple[int, int], _Repeats] = defaultdict(lambda: defaultdict(list))
    for run in group.runs:
        start = 0
        for task in run.tasks:
            start = task.task if task.kind == "joint" else start
            if cost.of_task(run, task) is not None:
                repetition = seed_and_order(run, tasks=task.task + 1)
                is_retrained = task.task and task.kind == "joint"
                counted = 0 if group.is_order_free and not is_retrained else start
                places[counted, task.task][repetition].append((run, task))
    if group.is_order_free:  # a task that every run retrained costs at most that
        for start, number in [place for place in places if place[0]]:
            places.setdefault((0, number), places.pop((start, number)))
    return places


def _forecast_accuracy(measured: SegmentArray, classes: _ByTask) -> list[SegmentArray]:
    """Return the forecast accuracy for each start and task, and its standard deviation.

    The model is a Gaussian process on the log-odds: a linear trend, smooth departures from it, and
    noise.
    """
    start, task = np.triu_indices(len(measured))
    log_classes = np.log(classes)
    features = np.column_stack(
        [
            log_classes[task],  # how hard the task is
            log_classes[task] - log_classes[start],  # how much has been added since the start
            task > start,  # accuracy falls most in the first task after a joint update
            np.log1p(task - start),  # and by less in each later task
        ]
    )
    features -= features.mean(axis=0)
    known = np.isfinite(measured[start, task])
    log_odds = logit(np.clip(measured[start, task][known] / 100, *_ACCURACY_RANGE))
    # The lower bounds keep a handful of points from being fitted with false certainty.
    kernel = (
        ConstantKernel(1, (1e-2, 1e2)) * DotProduct(1, "fixed")
        + ConstantKernel(0.1, (1e-2, 1e1)) * Matern(np.ones(4), (0.3, 30), nu=1.5)
        + WhiteKernel(0.01, (1e-3, 1))
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        process = GaussianProcessRegressor(kernel).fit(features[known], log_odds - log_odds.mean())
    mean, sd = process.predict(features, return_std=True)
    mean += log_odds.mean()
    half_range = (expit(mean + sd) - expit(mean - sd)) / 2
    return [_as_array(100 * values, len(measured)) for values in (expit(mean), half_range)]


def _forecast_cost(
    measured: SegmentArray, class_counts: _ByTask, exemplars: _ByTask
) -> list[SegmentArray]:
    """Return the forecast cost for each start and task, and its standard deviation.

    Cost is modelled as linear in the classes and exemplars that are trained on, and in the number
    of branches that a network has grown since its start.
    """
    start, task = np.triu_indices(len(measured))
    costs, is_joint = measured[start, task], start == task
    ones, classes = np.ones(len(task)), class_counts[task]
    new_classes = np.diff(class_counts, prepend=0)[task]
    per_branch = np.column_stack([ones, new_classes, exemplars[task - 1], classes])
    incremental = np.hstack([per_branch, per_branch * (task - start)[:, None]])

    mean, error = np.empty((2, len(task)))
    for kind, features in ((is_joint, np.column_stack([ones, classes])), (~is_joint, incremental)):
        mean[kind], error[kind] = _fit(features[kind], costs[kind])
    # The features ignore a task's photo count, so scale to its measured cost after other starts.
    for number in range(1, len(measured)):
        same = ~is_joint & (task == number)
        seen = same & (costs > 0) & (mean > 0)
        if seen.any():
            mean[same] *= costs[seen].sum() / mean[seen].sum()
    return [_as_array(values, len(measured)) for values in (mean, mean * error)]


def _fit(features: SegmentArray, costs: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """Fit non-negative weights that minimise the squared relative error.

    Return the fitted cost of every row, and the typical relative error.
    """
    known = costs > 0  # a short task's net energy can be too small to measure
    if not known.any():
        return np.zeros(len(costs)), 0
    weights, residual = nnls(features[known] / costs[known, None], np.ones(known.sum()))
    freedom = known.sum() - np.count_nonzero(weights)
    error = residual / np.sqrt(freedom) if freedom > 1 else _UNTESTED_COST_ERROR
    return features @ weights, float(error)


def _as_array(values: NDArray[np.float64], task_count: int) -> SegmentArray:
    array = np.full((task_count, task_count), np.nan)
    array[np.triu_indices(task_count)] = values
    return array
