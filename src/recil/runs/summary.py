"""Summarises a run in a few numbers."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from recil import metric
from recil.runs.results import Results, TaskRecord

_ENERGY_TOTALS = {
    metric.SUMMARY_ENERGY_NET_KWH: metric.ENERGY_NET_KWH,
    metric.SUMMARY_ENERGY_GROSS_KWH: metric.ENERGY_GROSS_KWH,
}
_OTHER_TOTALS = {
    metric.SUMMARY_TIME_TRAIN_S: metric.TIME_TRAIN_S,
    metric.SUMMARY_FLOPS_TRAIN: metric.FLOPS_TRAIN,
}


def summarise(results: Results) -> dict[str, float]:
    """Return the `summary/` metrics.

    A total is omitted if any task lacks its part, or if the tasks' energy sources differ.
    """
    tasks = results.tasks
    if not tasks:
        return _lost_energy(results)
    summary = _accuracies(tasks)
    totals = {**_ENERGY_TOTALS, **_OTHER_TOTALS} if results.energy_source else _OTHER_TOTALS
    for total, part in totals.items():
        if all(part in task.metrics for task in tasks):
            summary[total] = sum(task.metrics[part] for task in tasks)
    return summary | _lost_energy(results) | _energy_of_use(results)


def _accuracies(tasks: Sequence[TaskRecord]) -> dict[str, float]:
    accuracies = [task.metrics.get(metric.ACCURACY_TOP1, math.nan) for task in tasks]
    summary = {
        metric.SUMMARY_ACCURACY_AVG: fmean(accuracies),
        metric.SUMMARY_ACCURACY_LAST: accuracies[-1],
    }
    classes = [task.metrics[metric.DATA_CLASSES] for task in tasks]
    if classes[-1] > classes[0]:
        area = float(np.trapezoid(accuracies, classes))
        summary[metric.SUMMARY_ACCURACY_AUC] = area / (classes[-1] - classes[0])
        summary[metric.SUMMARY_FORGETTING] = forgetting([task.accuracy_by_task for task in tasks])
    return {key: value for key, value in summary.items() if not math.isnan(value)}


def _energy_of_use(results: Results) -> dict[str, float]:
    window = results.inference
    if not window or window.net_j is None or window.energy.source != results.energy_source:
        return {}
    if window.task != results.tasks[-1].task:  # an update has replaced the metered model
        return {}
    return {metric.SUMMARY_INFERENCE_J: window.net_j / window.images}


def _lost_energy(results: Results) -> dict[str, float]:
    """Return the net energy of lost and undone tasks, which no other total includes."""
    lost = results.lost_work
    origins = [task.energy for task in results.tasks] + [one.energy for one in lost]
    sources = {origin and origin.source for origin in origins}
    is_known = all(metric.ENERGY_NET_KWH in one.metrics for one in lost)
    if not lost or len(sources) > 1 or not is_known:
        return {}
    return {metric.SUMMARY_ENERGY_LOST_KWH: sum(one.metrics[metric.ENERGY_NET_KWH] for one in lost)}


def forgetting(accuracy_by_task: Sequence[Sequence[float | None]]) -> float:
    """Return the mean drop from best to last accuracy over the earlier tasks, or NaN if unknown.

    `accuracy_by_task[t][j]` is the accuracy, after task t, on the classes that task j introduced.
    """
    histories = (
        np.array([after[task] for after in accuracy_by_task[task:]], dtype=float)
        for task in range(len(accuracy_by_task) - 1)
        if accuracy_by_task[task][task] is not None  # skips a task that introduced no class
    )
    return fmean(history.max() - history[-1] for history in histories)
