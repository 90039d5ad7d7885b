"""Summarises a run in a few numbers."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from recil import metric
from recil.runs.accuracy import Accuracy, mean_accuracy
from recil.runs.net_energy import net_kwh
from recil.runs.results import Results, TaskRecord

# These map a key of the summary to the key of the tasks' metric that it is made from.
_ENERGY_TOTALS = {
    metric.SUMMARY_ENERGY_NET_KWH: metric.ENERGY_NET_KWH,
    metric.SUMMARY_ENERGY_GROSS_KWH: metric.ENERGY_GROSS_KWH,
}
_OTHER_TOTALS = {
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
    """Return the `summary/` metrics. A figure that cannot be known is left out."""
    if not results.tasks:
        return _lost_energy(results)
    return {
        **_accuracies(results.tasks),
        **_averages(results.tasks),
        **_task_totals(results),
        **_lost_energy(results),
        **_prediction_costs(results),
        **_job_totals(results),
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
    drops = []
    for task in range(len(accuracy_by_task) - 1):
        if accuracy_by_task[task][task] is None:  # it introduced no class
            continue
        history = np.array([later[task] for later in accuracy_by_task[task:]], dtype=float)
        if skips_unknown:
            if np.isnan(history[-1]):
                continue
            history = history[~np.isnan(history)]
        drops.append(history.max() - history[-1])
    return fmean(drops) if drops else math.nan


def _accuracies(tasks: Sequence[TaskRecord]) -> dict[str, float]:
    """Return the last accuracies, the area under the accuracy curve, and the forgetting."""
    accuracies = [task.metrics.get(metric.ACCURACY_TOP1, math.nan) for task in tasks]
    summary = {
        metric.SUMMARY_ACCURACY_LAST: accuracies[-1],
        metric.SUMMARY_TEST_LAST: tasks[-1].metrics.get(metric.ACCURACY_TEST, math.nan),
    }

    class_counts = [task.metrics[metric.DATA_CLASSES] for task in tasks]
    added_classes = class_counts[-1] - class_counts[0]
    if added_classes > 0 and class_counts == sorted(class_counts):  # none was retired
        area = float(np.trapezoid(accuracies, class_counts))
        summary[metric.SUMMARY_ACCURACY_AUC] = area / added_classes
    if max(class_counts) > class_counts[0]:
        accuracy_matrix = [task.accuracy_by_task for task in tasks]
        are_all_known = not np.isnan(accuracies).any()
        summary[metric.SUMMARY_FORGETTING] = forgetting(accuracy_matrix, are_all_known)
    return {key: value for key, value in summary.items() if not math.isnan(value)}


def _averages(tasks: Sequence[TaskRecord]) -> dict[str, float]:
    return {
        summary_key: fmean(task.metrics[key] for task in tasks)
        for summary_key, key in _AVERAGES.items()
        if all(key in task.metrics for task in tasks)
    }


def _task_totals(results: Results) -> dict[str, float]:
    """Return the sums of what every task has. Energies from different sources are not added."""
    keys = _ENERGY_TOTALS | _OTHER_TOTALS if results.energy_source else _OTHER_TOTALS
    return {
        summary_key: sum(max(0, task.metrics[key]) for task in results.tasks)
        for summary_key, key in keys.items()
        if all(key in task.metrics for task in results.tasks)
    }


def _lost_energy(results: Results) -> dict[str, float]:
    """Return the net energy of lost and undone tasks, which no other total includes."""
    lost_work = results.lost_work
    origins = [task.energy for task in results.tasks] + [work.energy for work in lost_work]
    sources = {origin.source if origin else None for origin in origins}
    is_known = all(metric.ENERGY_NET_KWH in work.metrics for work in lost_work)
    if not lost_work or len(sources) > 1 or not is_known:
        return {}
    return {metric.SUMMARY_ENERGY_LOST_KWH: sum(net_kwh(work.metrics) for work in lost_work)}


def _prediction_costs(results: Results) -> dict[str, float]:
    """Return the energy and the CPU time of one prediction with the last task's model."""
    windows = {
        metric.SUMMARY_INFERENCE_J: results.inference,
        metric.SUMMARY_STATION_J: results.station,
    }
    costs = {}
    for key, window in windows.items():
        if window is None or not results.holds_for_last_model(window):
            continue
        if window.net_j is not None and window.energy.source == results.energy_source:
            costs[key] = max(0, window.net_j) / window.images
        if window is results.station and window.cpu_s is not None:
            costs[metric.SUMMARY_STATION_CPU_MS] = 1000 * window.cpu_s / window.images
    return costs


def _job_totals(results: Results) -> dict[str, float]:
    """Return the totals of the whole jobs, unless a task's job was killed or left no record."""
    jobs = results.jobs
    covered_tasks = {number for job in jobs for number in job.tasks}
    if any(task.task not in covered_tasks for task in results.tasks):
        return {}

    totals = {metric.SUMMARY_TIME_JOBS_S: sum(job.metrics[metric.JOB_TIME_S] for job in jobs)}
    sources = {job.energy.source if job.energy else None for job in jobs}
    if len(sources) == 1 and all(metric.JOB_NET_KWH in job.metrics for job in jobs):
        total_kwh = sum(job.metrics[metric.JOB_NET_KWH] for job in jobs)
        totals[metric.SUMMARY_ENERGY_JOBS_KWH] = total_kwh
    return totals
