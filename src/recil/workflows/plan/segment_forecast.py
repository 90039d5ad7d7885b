"""Forecasts the accuracy and cost of the segments that no run has measured."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, WhiteKernel

SegmentArray = NDArray[np.float64]  # indexed by [start, task]

# Log-odds grow without bound at 0% and 100%.
_ACCURACY_RANGE = (0.01, 0.99)
# The relative error that is assumed when a fit has too few points to estimate its own.
_UNTESTED_COST_ERROR = 0.2


class Shape(NamedTuple):
    """The number of classes and of exemplars after each task."""

    classes: NDArray[np.int_]
    exemplars: NDArray[np.float64]


def forecast_accuracy(measured: SegmentArray, shape: Shape) -> tuple[SegmentArray, SegmentArray]:
    """Return the forecast accuracy for each start and task, and its standard deviation.

    The model is a Gaussian process on the log-odds: a linear trend, smooth departures from it, and
    noise.
    """
    start, task = np.triu_indices(len(measured))
    log_classes = np.log(shape.classes)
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
    return _as_array(100 * expit(mean), len(measured)), _as_array(100 * half_range, len(measured))


def forecast_cost(measured: SegmentArray, shape: Shape) -> tuple[SegmentArray, SegmentArray]:
    """Return the forecast cost for each start and task, and its standard deviation.

    Cost is modelled as linear in the classes and exemplars that are trained on, and in the number
    of branches that a network has grown since its start.
    """
    start, task = np.triu_indices(len(measured))
    costs, is_joint = measured[start, task], start == task
    ones, classes = np.ones(len(task)), shape.classes[task]
    new_classes = np.diff(shape.classes, prepend=0)[task]
    per_branch = np.column_stack([ones, new_classes, shape.exemplars[task - 1], classes])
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
    return _as_array(mean, len(measured)), _as_array(mean * error, len(measured))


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
