"""The messages that a run logs about its tasks."""

import shlex
from collections import defaultdict

from recil import metric
from recil.experiment.recipe_search import Recipe, in_words
from recil.runs import net_energy
from recil.runs.folder import Run
from recil.runs.headline import in_brief
from recil.runs.results import TaskRecord
from recil.support.logs import log
from recil.support.units import duration

_ACCURACIES = {
    metric.ACCURACY_TEST: "test",
    metric.ACCURACY_TOP1: "top-1",
    metric.ACCURACY_PARTIAL: "top-1 unknown; where photos are left,",
}


def task_line(record: TaskRecord) -> str:
    metrics = record.metrics
    parts = [
        f"Task {record.task:>2}{' joint' if record.kind == 'joint' else '':6}",
        f"{metrics[metric.DATA_CLASSES]:3.0f} classes",
        *(f"{name} {in_brief(record, key)}" for key, name in _ACCURACIES.items() if key in metrics),
        f"{duration(metrics[metric.TIME_TRAIN_S]):>8}",
    ]
    if record.energy and (net := net_energy.of_tasks([record])):
        figure = f"net energy {net}" if net.is_too_small else f"{net!s:>10} net"
        parts.append(f"{figure}, {record.energy.source}")
    elif record.energy:
        parts.append("no energy figure")
    return "  ".join(parts)


def recipe_line(record: TaskRecord) -> str | None:
    if (tried := record.metrics.get(metric.SEARCH_RECIPES)) is None:
        return None
    return f"Chosen among {tried:.0f} recipes: the model {in_words(Recipe(**record.recipe))}."


def precision_line(record: TaskRecord) -> str | None:
    """Return what `--deploy-precision auto` found, if it tried int8 in this task."""
    if (speed_up := record.metrics.get(metric.INT8_SPEED_UP)) is None:
        return None
    found = f"int8 is {speed_up:.1f} times as fast as fp32 here"
    if (lost := record.metrics.get(metric.INT8_LOST_POINTS)) is not None:
        found += f", and {'loses' if lost >= 0 else 'gains'} {abs(lost):.1f} points on validation"
    return f"{found}, so the model is in {record.precision}."


def warn_of_findings(run: Run, first_task: int = 0) -> None:
    """Log each flag and symptom of a stopped run once, naming the tasks that had it."""
    results = run.results
    flagged, diagnosed = defaultdict(list), defaultdict(list)
    for task in results.tasks[first_task:]:
        for flag in task.flags:
            flagged[flag].append(str(task.task))
        for symptom in task.diagnosis:
            diagnosed[symptom].append(task)
    for flag, tasks in flagged.items():
        log.warning(f"{flag} (task {', '.join(tasks)})")
    for symptom, (*earlier, last) in diagnosed.items():
        others = ", ".join(str(task.task) for task in earlier)
        also = f" (also task {others})" if earlier else ""
        log.warning(f"task {last.task}{also}: {last.diagnosis[symptom]}")
    for flag in dict.fromkeys(flag for window in results.use_windows for flag in window.flags):
        log.warning(f"{flag} (while metering the predictions)")
    if not results.is_complete:
        command = f"recil resume {shlex.quote(str(run.folder))}"
        log.warning(f"the run has stopped. To go on from task {len(results.tasks)}: {command}")
