"""Logs the metrics that MLflow lacks of a run: its tasks, curves, summary, jobs and power.

A point's timestamp comes from the run's record. So it shows whether MLflow has the point already.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.entities import Run as MlflowRun

from recil import metric
from recil.energy.power_log import PowerLog
from recil.runs.folder import ANSWERS, POWER_LOG, Run
from recil.runs.results import JobRecord, PhaseRecord, Results, TaskRecord

_LONGEST_KEY = 250
_LONGEST_KEY_PART = 100
_MOST_POWER_POINTS = 500  # in one upload
_MODEL_KEYS = (
    metric.ACCURACY_TOP1,
    metric.ACCURACY_TEST,
    metric.DATA_CLASSES,
    metric.FLOPS_INFERENCE,
    metric.MODEL_ONNX_MB,
    metric.MODEL_LATENCY_MS,
)


def log_new_tasks(client: MlflowClient, mlflow_run: MlflowRun, run: Run) -> int:
    """Log the tasks that MLflow lacks, and a finished run's summary. Return the tasks' number."""
    results = run.results
    run_id = mlflow_run.info.run_id

    # MLflow cannot delete a point. A task that replaces an undone one is logged at the same step.
    logged_ms = _latest_timestamp_by_step(client, run_id)
    new_tasks = [
        task for task in results.tasks if logged_ms.get(task.task, 0) < _unix_ms(task.started)
    ]
    if results.is_tracked and logged_ms:
        _log_additions(client, mlflow_run, results.tasks[: max(logged_ms) + 1][-1])
    for task in new_tasks:
        _log_task(client, run_id, run, task)

    if results.status == "finished" and results.tasks:
        latest_run = client.get_run(run_id) if new_tasks else mlflow_run
        last_step = max([len(results.tasks) - 1, *logged_ms])
        if points := _summary_points(results, latest_run.data.metrics, last_step):
            client.log_batch(run_id, metrics=points)
    return len(new_tasks)


def new_job_points(client: MlflowClient, run_id: str, jobs: Sequence[JobRecord]) -> list[Metric]:
    """Return the metrics of the jobs that MLflow lacks, each at the step of the job's last task."""
    logged_ms = {point.timestamp for point in client.get_metric_history(run_id, metric.JOB_TIME_S)}
    points = []
    for job in jobs:
        started_ms = _unix_ms(job.started)
        if job.tasks and started_ms not in logged_ms:
            points += _points(job.metrics, started_ms, step=job.tasks[-1])
    return points


def log_power(client: MlflowClient, run_id: str, run: Run) -> None:
    """Log the meter's readings that MLflow lacks, as means over a second or more."""
    readings = PowerLog.read(run.folder / POWER_LOG).between()
    if not len(readings.times_s):
        return
    seconds = (readings.times_s - readings.times_s[0]).astype(int)
    logged = client.get_metric_history(run_id, metric.POWER_W)
    is_new = readings.times_s * 1000 >= max((point.timestamp + 1 for point in logged), default=0)
    if not is_new.any():
        return

    seconds_per_point = math.ceil(len(np.unique(seconds[is_new])) / _MOST_POWER_POINTS)
    steps = seconds - seconds % seconds_per_point
    points = []
    for step in np.unique(steps[is_new]).tolist():
        is_inside = is_new & (steps == step)
        last_ms = int(1000 * readings.times_s[is_inside][-1])
        points.append(Metric(metric.POWER_W, readings.power_w[is_inside].mean(), last_ms, step))
    client.log_batch(run_id, metrics=points)


def model_points(task: TaskRecord, model_id: str) -> list[Metric]:
    """Return those of a task's points that describe its model, linked to the logged model."""
    return [
        Metric(key, task.metrics[key], _ended_ms(task), task.task, model_id=model_id)
        for key in _MODEL_KEYS
        if key in task.metrics
    ]


def _latest_timestamp_by_step(client: MlflowClient, run_id: str) -> dict[int, int]:
    latest_ms: dict[int, int] = {}
    for point in client.get_metric_history(run_id, metric.TIME_TRAIN_S):  # every task has this
        latest_ms[point.step] = max(point.timestamp, latest_ms.get(point.step, 0))
    return latest_ms


def _log_task(client: MlflowClient, run_id: str, run: Run, task: TaskRecord) -> None:
    client.log_batch(run_id, metrics=_epoch_points(run.results, task))
    answers_file = run.answers_file(task.task)
    if answers_file.exists():
        client.log_artifact(run_id, str(answers_file), ANSWERS)
    # These go last, since they mark the task as logged.
    client.log_batch(run_id, metrics=_points(task.metrics, _ended_ms(task), step=task.task))


def _log_additions(client: MlflowClient, mlflow_run: MlflowRun, task: TaskRecord) -> None:
    """Log what the user has added to the latest task in MLflow. It ignores the repeated points."""
    points = _points(task.metrics, _ended_ms(task), step=task.task)
    client.log_batch(mlflow_run.info.run_id, metrics=points)


def _epoch_points(results: Results, task: TaskRecord) -> list[Metric]:
    """Return the task's training curves. The step counts a phase's epochs across all tasks."""
    epochs_before: Counter[str] = Counter()
    for earlier_task in results.tasks[: task.task]:
        for phase in earlier_task.phases:
            epochs_before[phase.name] += phase.epochs

    ended_ms = _ended_ms(task)
    points = []
    for phase in task.phases:
        for key, values in _curves(phase).items():
            for step, value in enumerate(values, start=epochs_before[phase.name]):
                points.append(Metric(key, value, ended_ms, step))
        epochs_before[phase.name] += phase.epochs
    return points


def _curves(phase: PhaseRecord) -> dict[str, list[float]]:
    """Return a phase's values for each epoch, by their key in MLflow."""
    curves = {f"loss_{term}": values for term, values in phase.losses.items()}
    curves["loss_total"] = phase.total_loss
    curves["accuracy"] = phase.accuracy
    prefix = f"train/{_as_key_part(phase.name)}"
    return {f"{prefix}/{_as_key_part(name)}": values for name, values in curves.items()}


def as_key(name: str) -> str:
    """Return a name that MLflow takes for a metric or a parameter. The user may have chosen it."""
    parts = [re.sub(r"[^\w. :-]+", "_", part).strip(".") or "_" for part in name.split("/")]
    return "/".join(parts)[:_LONGEST_KEY]


def _as_key_part(name: str) -> str:
    """Replace the characters that MLflow refuses, which a user's method may have in its names."""
    return re.sub(r"[^\w-]+", "_", name)[:_LONGEST_KEY_PART] or "_"


def _summary_points(results: Results, logged: Mapping[str, float], step: int) -> list[Metric]:
    """Return the `summary/` and `unknown/` metrics that differ from those that MLflow has `logged`.

    Both kinds can change without a new task. One that the run no longer has becomes NaN.
    """
    last_task = results.tasks[-1]
    logged_keys = [
        key
        for key, value in logged.items()
        if key.startswith(("summary/", "unknown/")) and not math.isnan(value)
    ]
    wanted = dict.fromkeys(logged_keys, math.nan)
    wanted |= results.summary
    wanted |= {key: value for key, value in last_task.metrics.items() if key.startswith("unknown/")}
    changed = {key: value for key, value in wanted.items() if logged.get(key) != value}

    # Of several points at one step, MLflow shows the latest.
    time_ms = _unix_ms(datetime.now(UTC)) if logged_keys else _ended_ms(last_task)
    return _points(changed, time_ms, step)


def _points(metrics: Mapping[str, float], time_ms: int, step: int) -> list[Metric]:
    return [Metric(as_key(key), value, time_ms, step) for key, value in metrics.items()]


def _ended_ms(task: TaskRecord) -> int:
    """Return when the task ended. With this fixed timestamp, MLflow ignores a repeated point."""
    return round(1000 * (task.started.timestamp() + task.window_s))


def _unix_ms(moment: datetime) -> int:
    return int(1000 * moment.timestamp())
