"""The messages that a run logs about its tasks."""

import shlex
from collections import defaultdict
from collections.abc import Container

from recil import metric
from recil.config.settings import DiscriminantSettings
from recil.logs import log, result_log
from recil.reports.wording import in_brief
from recil.runs import net_energy
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.units import counted, duration

_ACCURACIES = {
    metric.ACCURACY_TEST: "test",
    metric.ACCURACY_TOP1: "top-1",
    metric.ACCURACY_PARTIAL: "top-1 unknown; where photos are left,",
}


def log_start(run: Run, computing: str) -> None:
    tasks = counted(len(run.results.increments), "task")
    log.info(f"Run {run.results.title}: {tasks} on {computing}")
    if run.results.settings.get("effort") != "high":  # its best run is moved afterwards
        log.info(f"Its folder: {run.folder}")


def log_task(record: TaskRecord) -> None:
    for line in (recipe_line(record), task_line(record), precision_line(record)):
        if line:
            result_log.info(line)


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
    recipe = DiscriminantSettings(**record.recipe)
    return f"Chosen among {tried:.0f} recipes: the model {_recipe_in_words(recipe)}."


def precision_line(record: TaskRecord) -> str | None:
    """Return what `--deploy-precision auto` found, if it tried int8 in this task."""
    if (speed_up := record.metrics.get(metric.INT8_SPEED_UP)) is None:
        return None
    found = f"int8 is {speed_up:.1f} times as fast as fp32 here"
    if (lost := record.metrics.get(metric.INT8_LOST_POINTS)) is not None:
        found += f", and {'loses' if lost >= 0 else 'gains'} {abs(lost):.1f} points on validation"
    return f"{found}, so the model is in {record.precision}."


def warn_of_new_findings(record: TaskRecord, warned: Container[str]) -> set[str]:
    """Log those flags and symptoms of a task that are not among the `warned`. Return them all."""
    texts = {flag: flag for flag in record.flags}
    texts |= {symptom: f"task {record.task}: {text}" for symptom, text in record.diagnosis.items()}
    for finding, text in texts.items():
        if finding not in warned:
            log.warning(text)
    return set(texts)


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


def _recipe_in_words(recipe: DiscriminantSettings) -> str:
    looks = {
        "mean": "the mean over the square",
        "whole": "the whole photo",
        "peaks": "the whole photo and its strongest details",
        "part": "the part",
        "closer": "the part, in a second and closer look",
    }
    ignored = ", ".join(recipe.ignored) or "nothing"
    return (
        f"looks at {looks[recipe.pooling]} (pooling={recipe.pooling}), ignores {ignored}, "
        f"and has shrinkage={recipe.shrinkage:g}"
    )
