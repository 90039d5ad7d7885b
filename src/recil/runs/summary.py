"""Summarises a run in a few numbers."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from recil import metric
from recil.runs.accuracy import Accuracy, mean_accuracy
from recil.runs.net_energy import net_kwh
from recil.runs.results import Results, TaskRecord

_ENERGY_TOTALS = {
    metric.SUMMARY_ENERGY_NET_KWH: metric.ENERGY_NET_KWH,
    metric.SUMMARY_ENERGY_GROSS_KWH: metric.ENERGY_GROSS_KWH,
}
_OTHER_TOTALS = {
    metric.SUMMARY_TIME_TRAIN_S: metric.TIME_TRAIN_S,
    metric.SUMMARY_FLOPS_TRAIN: metric.FLOPS_TRAIN,
}

# Tasks share their photos, so their errors add up, and the mean's interval is that of their ends.
_AVERAGES = {
    metric.SUMMARY_ACCURACY_AVG: metric.ACCURACY_TOP1,
    metric.SUMMARY_ACCURACY_AVG_LOW: metric.evidence_keys(metric.ACCURACY_TOP1)[1],
    metric.SUMMARY_ACCURACY_AVG_HIGH: metric.evidence_keys(metric.ACCURACY_TOP1)[2],
    metric.SUMMARY_TEST_AVG: metric.ACCURACY_TEST,
    metric.SUMMARY_TEST_AVG_LOW: metric.evidence_keys(metric.ACCURACY_TEST)[1],
    metric.SUMMARY_TEST_AVG_HIGH: metric.evidence_keys(metric.ACCURACY_TEST)[2],
}


def summarise(results: Results) -> dict[str, float]:
    """Return the `summary/` metrics.

    A total is omitted if any task lacks its part, or if the tasks' energy sources differ.
    """
    tasks = results.tasks
    if not tasks:
        return _lost_energy(results)
    summary = _accuracies(tasks) | _averages(tasks)
    totals = {**_ENERGY_TOTALS, **_OTHER_TOTALS} if results.energy_source else _OTHER_TOTALS
    for total, part in totals.items():
        if all(part in task.metrics for task in tasks):
            summary[total] = sum(max(0, task.metrics[part]) for task in tasks)
    return summary | _lost_energy(results) | _energy_of_use(results) | _jobs(results)


def average_accuracy(tasks: Sequence[TaskRecord], key: str) -> Accuracy | None:
    """Return an accuracy's mean over tasks with its evidence, or None if a task lacks that."""
    return mean_accuracy([task.accuracy(key) for task in tasks])


def _accuracies(tasks: Sequence[TaskRecord]) -> dict[str, float]:
    accuracies = [task.metrics.get(metric.ACCURACY_TOP1, math.nan) for task in tasks]
    summary = {
        metric.SUMMARY_ACCURACY_LAST: accuracies[-1],
        metric.SUMMARY_TEST_LAST: tasks[-1].metrics.get(metric.ACCURACY_TEST, math.nan),
    }
    classes = [task.metrics[metric.DATA_CLASSES] for task in tasks]
    if classes[-1] > classes[0] and classes == sorted(classes):  # none was retired
        area = float(np.trapezoid(accuracies, classes))
        summary[metric.SUMMARY_ACCURACY_AUC] = area / (classes[-1] - classes[0])
    if max(classes) > classes[0]:
        by_task = [task.accuracy_by_task for task in tasks]
        summary[metric.SUMMARY_FORGETTING] = forgetting(
            by_task, skips_unknown=not np.isnan(accuracies).any()
        )
    return {key: value for key, value in summary.items() if not math.isnan(value)}


def _averages(tasks: Sequence[TaskRecord]) -> dict[str, float]:
    return {
        average: fmean(task.metrics[key] for task in tasks)
        for average, key in _AVERAGES.items()
        if all(key in task.metrics for task in tasks)
    }


def _jobs(results: Results) -> dict[str, float]:
    """Return the totals of the whole jobs, unless a task's job was killed or left no record."""
    jobs = results.jobs
    if not {task.task for task in results.tasks} <= {task for job in jobs for task in job.tasks}:
        return {}
    totals = {metric.SUMMARY_TIME_JOBS_S: sum(job.metrics[metric.JOB_TIME_S] for job in jobs)}
    sources = {job.energy and job.energy.source for job in jobs}
    if len(sources) == 1 and all(metric.JOB_NET_KWH in job.metrics for job in jobs):
        totals[metric.SUMMARY_ENERGY_JOBS_KWH] = sum(
            job.metrics[metric.JOB_NET_KWH] for job in jobs
        )
    return totals


def _energy_of_use(results: Results) -> dict[str, float]:
    summary = {}
    for key, window in (
        (metric.SUMMARY_INFERENCE_J, results.inference),
        (metric.SUMMARY_STATION_J, results.station),
    ):
        if not (window and results.holds_for_last_model(window)):
            continue
        if window.net_j is not None and window.energy.source == results.energy_source:
            summary[key] = max(0, window.net_j) / window.images
        if window is results.station and window.cpu_s is not None:
            summary[metric.SUMMARY_STATION_CPU_MS] = 1000 * window.cpu_s / window.images
    return summary


def _lost_energy(results: Results) -> dict[str, float]:
    """Return the net energy of lost and undone tasks, which no other total includes."""
    lost = results.lost_work
    origins = [task.energy for task in results.tasks] + [one.energy for one in lost]
    sources = {origin and origin.source for origin in origins}
    is_known = all(metric.ENERGY_NET_KWH in one.metrics for one in lost)
    if not lost or len(sources) > 1 or not is_known:
        return {}
    return {metric.SUMMARY_ENERGY_LOST_KWH: sum(net_kwh(one.metrics) for one in lost)}


def forgetting(
    accuracy_by_task: Sequence[Sequence[float | None]], skips_unknown: bool = False
) -> float:
    """Return the mean drop from best to last accuracy over the earlier tasks, or NaN if unknown.

    `accuracy_by_task[t][j]` is the accuracy, after task t, on the classes that task j introduced.
    With `skips_unknown`, a missing accuracy means that those classes were retired then.
    """
    histories = (
        np.array([after[task] for after in accuracy_by_task[task:]], dtype=float)
        for task in range(len(accuracy_by_task) - 1)
        if accuracy_by_task[task][task] is not None  # skips a task that introduced no class
    )
    if skips_unknown:
        histories = (one[~np.isnan(one)] for one in histories if not np.isnan(one[-1]))
    return fmean([history.max() - history[-1] for history in histories] or [math.nan])
