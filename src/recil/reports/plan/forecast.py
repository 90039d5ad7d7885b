"""Forecasts the accuracy and the cost of each task after the starts that no run has tried."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, WhiteKernel

SegmentArray = NDArray[np.float64]  # indexed by [start, task], with NaN where a value is unknown

# Accuracies are clipped to these fractions, since log-odds grow without bound at 0 and 1.
_MIN_ACCURACY = 0.01
_MAX_ACCURACY = 0.99
# The relative error that is assumed when a fit has too few points to estimate its own.
_ASSUMED_COST_ERROR = 0.2


class SegmentForecast(NamedTuple):
    """An expected value and its standard deviation, for each start and task."""

    mean: SegmentArray
    sd: SegmentArray


def forecast_accuracy(measured: SegmentArray, class_counts: NDArray[np.number]) -> SegmentForecast:
    """Forecast the accuracy in percent, from the `measured` ones and each task's count of classes.

    The model is a Gaussian process on the log-odds: a linear trend, smooth departures from it, and
    noise.
    """
    task_count = len(measured)
    starts, tasks = np.triu_indices(task_count)
    log_classes = np.log(class_counts)
    features = np.column_stack(
        [
            log_classes[tasks],  # how hard the task is
            log_classes[tasks] - log_classes[starts],  # how much has been added since the start
            tasks > starts,  # accuracy falls most in the first task after a joint update
            np.log1p(tasks - starts),  # and by less in each later task
        ]
    )
    features -= features.mean(axis=0)

    accuracies = measured[starts, tasks]
    is_known = np.isfinite(accuracies)
    log_odds = logit(np.clip(accuracies[is_known] / 100, _MIN_ACCURACY, _MAX_ACCURACY))
    process = _fit_gaussian_process(features[is_known], log_odds - log_odds.mean())

    mean_log_odds, sd_log_odds = process.predict(features, return_std=True)
    mean_log_odds += log_odds.mean()
    high = expit(mean_log_odds + sd_log_odds)
    low = expit(mean_log_odds - sd_log_odds)
    half_range = (high - low) / 2
    return SegmentForecast(
        mean=_as_segment_array(100 * expit(mean_log_odds), task_count),
        sd=_as_segment_array(100 * half_range, task_count),
    )


def _fit_gaussian_process(
    features: NDArray[np.float64], targets: NDArray[np.float64]
) -> GaussianProcessRegressor:
    # The lower bounds keep a handful of points from being fitted with false certainty.
    length_scales = np.ones(features.shape[1])
    trend = ConstantKernel(1, (1e-2, 1e2)) * DotProduct(1, "fixed")
    departures = ConstantKernel(0.1, (1e-2, 1e1)) * Matern(length_scales, (0.3, 30), nu=1.5)
    noise = WhiteKernel(0.01, (1e-3, 1))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianProcessRegressor(trend + departures + noise).fit(features, targets)


def forecast_cost(
    measured: SegmentArray, class_counts: NDArray[np.number], exemplar_counts: NDArray[np.number]
) -> SegmentForecast:
    """Forecast the cost, from the `measured` ones and the counts after each task.

    Cost is modelled as linear in the classes and exemplars that are trained on, and in the number
    of branches that a network has grown since its start.
    """
    task_count = len(measured)
    starts, tasks = np.triu_indices(task_count)
    costs = measured[starts, tasks]
    is_joint = starts == tasks
    is_incremental = ~is_joint

    constant = np.ones(len(tasks))
    classes = class_counts[tasks]
    new_classes = np.diff(class_counts, prepend=0)[tasks]
    joint_features = np.column_stack([constant, classes])
    per_branch = np.column_stack([constant, new_classes, exemplar_counts[tasks - 1], classes])
    added_branches = (tasks - starts)[:, None]
    incremental_features = np.hstack([per_branch, per_branch * added_branches])

    mean = np.empty(len(tasks))
    relative_error = np.empty(len(tasks))
    for rows, features in ((is_joint, joint_features), (is_incremental, incremental_features)):
        mean[rows], relative_error[rows] = _fit_linear_cost(features[rows], costs[rows])

    # The features ignore a task's photo count, so scale to its measured cost after other starts.
    for task in range(1, task_count):
        rows = is_incremental & (tasks == task)
        measured_rows = rows & (costs > 0) & (mean > 0)
        if measured_rows.any():
            mean[rows] *= costs[measured_rows].sum() / mean[measured_rows].sum()

    return SegmentForecast(
        mean=_as_segment_array(mean, task_count),
        sd=_as_segment_array(mean * relative_error, task_count),
    )


def _fit_linear_cost(
    features: NDArray[np.float64], costs: NDArray[np.float64]
) -> tuple[NDArray[np.float64], float]:
    """Fit non-negative weights that minimise the squared relative error.

    Returns:
        The fitted cost of every row, and the typical relative error.
    """
    is_known = costs > 0  # a short task's net energy can be too small to measure
    if not is_known.any():
        return np.zeros(len(costs)), 0

    relative_features = features[is_known] / costs[is_known, None]
    weights, residual = nnls(relative_features, np.ones(len(relative_features)))
    degrees_of_freedom = len(relative_features) - np.count_nonzero(weights)
    if degrees_of_freedom > 1:
        relative_error = float(residual / np.sqrt(degrees_of_freedom))
    else:
        relative_error = _ASSUMED_COST_ERROR
    return features @ weights, relative_error


def _as_segment_array(upper_triangle: NDArray[np.float64], task_count: int) -> SegmentArray:
    array = np.full((task_count, task_count), np.nan)
    array[np.triu_indices(task_count)] = upper_triangle
    return array
