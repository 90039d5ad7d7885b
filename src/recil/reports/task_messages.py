"""The messages that a run logs about its tasks."""

import shlex
from collections.abc import Container

from recil import metric
from recil.logs import log, result_log
from recil.reports.wording import in_brief
from recil.runs import net_energy
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.units import counted, duration

_ACCURACY_LABELS = {
    metric.ACCURACY_TEST: "test",
    metric.ACCURACY_TOP1: "top-1",
    metric.ACCURACY_PARTIAL: "top-1 unknown; where photos are left,",
}


def log_start(run: Run, computing: str) -> None:
    """Log a new run's name and folder. `computing` describes the device that it trains on."""
    tasks = counted(len(run.results.increments), "task")
    log.info(f"Run {run.results.title}: {tasks} on {computing}")
    log.info(f"Its folder: {run.folder}")


def log_task(record: TaskRecord) -> None:
    """Log a finished task's figures, and the choices that were made in it."""
    result_log.info(_task_line(record))
    if metric.INT8_SPEED_UP in record.metrics:
        result_log.info(_precision_line(record))


def _task_line(record: TaskRecord) -> str:
    metrics = record.metrics
    joint_mark = "joint" if record.kind == "joint" else ""
    columns = [f"Task {record.task:>2} {joint_mark:5}"]
    if metric.DATA_CLASSES in metrics:
        columns.append(f"{metrics[metric.DATA_CLASSES]:3.0f} classes")
    for key, label in _ACCURACY_LABELS.items():
        if key in metrics:
            columns.append(f"{label} {in_brief(record, key)}")
    columns.append(f"{duration(metrics[metric.TIME_TRAIN_S]):>8}")
    if record.energy:
        columns.append(_energy_column(record, record.energy.source))
    return "  ".join(columns)


def _energy_column(record: TaskRecord, source: str) -> str:
    net = net_energy.of_tasks([record])
    if net is None:
        return "no energy figure"
    if net.is_too_small:
        return f"net energy {net}, {source}"
    return f"{net!s:>10} net, {source}"


def _precision_line(record: TaskRecord) -> str:
    """Return what `--deploy-precision auto` has found by trying int8."""
    found = f"int8 is {record.metrics[metric.INT8_SPEED_UP]:.1f} times as fast as fp32 here"
    lost_points = record.metrics.get(metric.INT8_LOST_POINTS)
    if lost_points is not None:
        verb = "loses" if lost_points >= 0 else "gains"
        found += f", and {verb} {abs(lost_points):.1f} points on validation"
    return f"{found}, so the model is in {record.precision}."


def warn_of_new_findings(record: TaskRecord, warned: Container[str]) -> set[str]:
    """Log a task's flags and symptoms, except those already `warned` of. Return them all."""
    warnings = {flag: flag for flag in record.flags}
    for symptom, explanation in record.diagnosis.items():
        warnings[symptom] = f"task {record.task}: {explanation}"
    for finding, warning in warnings.items():
        if finding not in warned:
            log.warning(warning)
    return set(warnings)


def warn_of_ending(run: Run) -> None:
    """Log the doubts about a stopped run's metered predictions, and how to go on with it."""
    results = run.results
    window_flags = [flag for window in results.use_windows for flag in window.flags]
    task_flags = {flag for task in results.tasks for flag in task.flags}
    for flag in dict.fromkeys(flag for flag in window_flags if flag not in task_flags):
        log.warning(f"{flag} (while metering the predictions)")
    if not (results.is_complete or results.is_tracked):
        command = f"recil resume {shlex.quote(str(run.folder))}"
        log.warning(f"the run has stopped. To go on from task {len(results.tasks)}: {command}")
