"""Summarises a run in a few numbers."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from recil import metric
from recil.runs import net_energy
from recil.runs.accuracy import Accuracy, mean_accuracy
from recil.runs.net_energy import NetEnergy
from recil.runs.results import Results, TaskRecord
from recil.units import JOULES_PER_KWH

# These map a key of the summary to the key of the tasks' metric that it is made from.
_TOTALS = {
    metric.SUMMARY_TIME_TRAIN_S: metric.TIME_TRAIN_S,
    metric.SUMMARY_FLOPS_TRAIN: metric.FLOPS_TRAIN,
}
_, _TOP1_LOW, _TOP1_HIGH = metric.evidence_keys(metric.ACCURACY_TOP1)
_, _TEST_LOW, _TEST_HIGH = metric.evidence_keys(metric.ACCURACY_TEST)
# Tasks share their photos, so their errors do not cancel: the intervals' ends are averaged too.
_AVERAGES = {
    metric.SUMMARY_ACCURACY_AVG: metric.ACCURACY_TOP1,
    metric.SUMMARY_ACCURACY_AVG_LOW: _TOP1_LOW,
    metric.SUMMARY_ACCURACY_AVG_HIGH: _TOP1_HIGH,
    metric.SUMMARY_TEST_AVG: metric.ACCURACY_TEST,
    metric.SUMMARY_TEST_AVG_LOW: _TEST_LOW,
    metric.SUMMARY_TEST_AVG_HIGH: _TEST_HIGH,
}


def summarise(results: Results) -> dict[str, float]:
    """Return the `summary/` metrics. A figure that cannot be known or measured is left out."""
    summary = {
        key: energy.kwh * units_per_kwh
        for key, (energy, units_per_kwh) in _net_energies(results).items()
        if energy and not energy.is_too_small
    }
    if not results.tasks:
        return summary
    return {
        **_accuracies(results),
        **_averages(results.tasks),
        **_task_totals(results),
        **summary,
        **_other_costs(results),
    }


def average_accuracy(tasks: Sequence[TaskRecord], key: str) -> Accuracy | None:
    """Return an accuracy's mean over tasks with its evidence, or None if a task lacks that."""
    return mean_accuracy([task.accuracy(key) for task in tasks])


def forgetting(
    accuracy_by_task: Sequence[Sequence[float | None]], skips_unknown: bool = False
) -> float:
    """Return the mean drop from best to last accuracy over the earlier tasks, or NaN if unknown.

    `accuracy_by_task[t][j]` is the accuracy, after task t, on the classes that task j introduced.
    With `skips_unknown`, a missing accuracy means that those classes were retired then.
    """
    drops = [history.max() - history[-1] for history in _histories(accuracy_by_task, skips_unknown)]
    return fmean(drops) if drops else math.nan


def backward_transfer(
    accuracy_by_task: Sequence[Sequence[float | None]], skips_unknown: bool = False
) -> float:
    """Return the mean change of an earlier task's accuracy since it was learned, or NaN if unknown.

    The arguments are those of `forgetting`.
    """
    changes = [history[-1] - history[0] for history in _histories(accuracy_by_task, skips_unknown)]
    return fmean(changes) if changes else math.nan


def _histories(
    accuracy_by_task: Sequence[Sequence[float | None]], skips_unknown: bool
) -> Iterator[NDArray[np.float64]]:
    """Yield, for each task but the last, its accuracy after it and after each later task."""
    for task in range(len(accuracy_by_task) - 1):
        if accuracy_by_task[task][task] is None:  # it introduced no class
            continue
        history = np.array([later[task] for later in accuracy_by_task[task:]], dtype=float)
        if not skips_unknown:
            yield history
        elif not np.isnan(history[-1]):
            yield history[~np.isnan(history)]


def _accuracies(results: Results) -> dict[str, float]:
    """Return the last accuracies, the area under the accuracy curve, and the forgetting."""
    tasks = results.tasks
    accuracies = [task.metrics.get(metric.ACCURACY_TOP1, math.nan) for task in tasks]
    summary = {
        metric.SUMMARY_ACCURACY_LAST: accuracies[-1],
        metric.SUMMARY_TEST_LAST: tasks[-1].metrics.get(metric.ACCURACY_TEST, math.nan),
    }

    class_counts = [task.metrics.get(metric.DATA_CLASSES, 0) for task in tasks]
    added_classes = class_counts[-1] - class_counts[0]
    if added_classes > 0 and class_counts == sorted(class_counts):  # none was retired
        area = float(np.trapezoid(accuracies, class_counts))
        summary[metric.SUMMARY_ACCURACY_AUC] = area / added_classes
    if max(class_counts) > class_counts[0] or results.is_domain_incremental:
        accuracy_matrix = [task.accuracy_by_task for task in tasks]
        are_all_known = not np.isnan(accuracies).any()
        summary[metric.SUMMARY_FORGETTING] = forgetting(accuracy_matrix, are_all_known)
        transfer = backward_transfer(accuracy_matrix, are_all_known)
        summary[metric.SUMMARY_BACKWARD_TRANSFER] = transfer
    return {key: value for key, value in summary.items() if not math.isnan(value)}


def _averages(tasks: Sequence[TaskRecord]) -> dict[str, float]:
    return {
        summary_key: fmean(task.metrics[key] for task in tasks)
        for summary_key, key in _AVERAGES.items()
        if all(key in task.metrics for task in tasks)
    }


def _task_totals(results: Results) -> dict[str, float]:
    """Return the sums of what every task has. Energies from different sources are not added."""
    keys = dict(_TOTALS)
    if results.energy_source:
        keys[metric.SUMMARY_ENERGY_GROSS_KWH] = metric.ENERGY_GROSS_KWH
    return {
        summary_key: sum(task.metrics[key] for task in results.tasks)
        for summary_key, key in keys.items()
        if all(key in task.metrics for task in results.tasks)
    }


def _net_energies(results: Results) -> dict[str, tuple[NetEnergy | None, float]]:
    """Return the energy behind each of these metrics, and how many of its units make a kWh."""
    training = net_energy.of_tasks(results.tasks) if results.energy_source else None
    back_to_back = net_energy.of_last_model(results, results.inference)
    at_station = net_energy.of_last_model(results, results.station)
    energies: dict[str, tuple[NetEnergy | None, float]] = {
        metric.SUMMARY_ENERGY_NET_KWH: (training, 1),
        metric.SUMMARY_ENERGY_JOBS_KWH: (net_energy.of_jobs(results), 1),
        metric.SUMMARY_ENERGY_LOST_KWH: (net_energy.of_lost_work(results), 1),
        metric.SUMMARY_INFERENCE_J: (back_to_back, JOULES_PER_KWH),
        metric.SUMMARY_STATION_J: (at_station, JOULES_PER_KWH),
    }
    if results.carbon:
        energies[metric.SUMMARY_CO2_G] = (training, results.carbon.g_per_kwh)
    return energies


def _other_costs(results: Results) -> dict[str, float]:
    """Return the time of the whole jobs, and the CPU time of a prediction at a station."""
    costs = {}
    if results.has_all_jobs:
        times_s = [job.metrics[metric.JOB_TIME_S] for job in results.jobs]
        costs[metric.SUMMARY_TIME_JOBS_S] = sum(times_s)
    station = results.station
    if station and station.cpu_s is not None and results.holds_for_last_model(station):
        costs[metric.SUMMARY_STATION_CPU_MS] = 1000 * station.cpu_s / station.images
    return costs
