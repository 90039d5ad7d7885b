"""Uploads the parts of a run folder that MLflow lacks. Repeating an upload adds nothing."""

import hashlib
import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.entities import Run as MlflowRun

from recil import metric
from recil.config.validation import flatten
from recil.errors import InputError
from recil.host import host_name
from recil.publishing.evidence import log_evidence, store_view
from recil.publishing.model import log_model
from recil.reports.wording import why_too_high
from recil.runs import folder
from recil.runs.folder import Run
from recil.runs.link import FOLDER_TAG, MLFLOW_STATUS, STATUS_TAG, Link, local_folder
from recil.runs.results import JobRecord, PhaseRecord, Results, TaskRecord
from recil.runs.tracking.store import Store
from recil.runs.versions import is_model_of

_ARTIFACTS = (
    folder.POWER_LOG,
    folder.SPLIT,
    folder.MISFILED,
    folder.NEXT_PHOTOS,
    folder.MODEL,
    folder.CURVES_PLOT,
    folder.POWER_PLOT,
    folder.TRAINING_PLOT,
)
# Holds the digest of `results.json` as it was when all artifacts were last uploaded.
_UPLOADED_TAG = "recil.uploaded"
# Holds a digest of the jobs that MLflow has. A job is recorded after its artifacts are uploaded.
_JOBS_TAG = "recil.jobs"
# They tell the run's own folder, once it has moved, from a copy.
_HOST_TAG, _INODE_TAG = "recil.folder_host", "recil.folder_inode"


class Uploaded(NamedTuple):
    link: Link
    id: str  # the run's from now on. A copied folder gets one of its own
    tasks: int
    artifacts: bool


def upload(store: Store, run: Run) -> Uploaded:
    """Upload what MLflow lacks of the run.

    Artifacts are sent only once the run has stopped, and the summary only once it has finished.
    """
    with store.explaining():
        client, own_id, name = store.client, run.results.id, run.results.name
        published = store.own_run(own_id, name)
        if _is_copy(run, published.data.tags):
            own_id = _digest(f"{own_id} {host_name()} {run.folder}", 32)
            published = store.own_run(own_id, f"{name}-copy")
        link = {**store.link, "run_id": published.info.run_id}
        run = Run(run.folder, run.results.model_copy(update={"mlflow": link, "id": own_id}))
        tasks = _upload_metrics(client, published, run)
        return Uploaded(link, own_id, tasks, _upload_files(client, published, run))


def _is_copy(run: Run, tags: Mapping[str, str]) -> bool:
    """Return whether the MLflow run with these tags may still belong to another folder."""
    if FOLDER_TAG not in tags:
        return False
    owner, inode = Path(tags[FOLDER_TAG]), tags.get(_INODE_TAG)
    with suppress(InputError, OSError):
        if not owner.samefile(run.folder) and Run.open(owner).results.id == run.results.id:
            return True
    if inode == str(run.folder.stat().st_ino):
        return False
    # From another host or a container, the original cannot be seen. At its path, this is a backup.
    is_elsewhere = tags.get(_HOST_TAG, host_name()) != host_name()
    return is_elsewhere or (owner != run.folder and "RECIL_CONTAINER" in os.environ)


def _upload_metrics(client: MlflowClient, published: MlflowRun, run: Run) -> int:
    """Upload the parameters, tags and metrics, and return how many tasks were new."""
    results, run_id, known = run.results, published.info.run_id, published.data
    # MLflow refuses to change a parameter, but a resumed run may have another data path.
    parameters = [one for one in _parameters(results) if one.key not in known.params]
    tags = [tag for tag in _tags(run) if known.tags.get(tag.key) != tag.value]
    if parameters or tags:
        client.log_batch(run_id, params=parameters, tags=tags)
    # MLflow cannot delete a point, so the step of an undone task is logged again.
    points = client.get_metric_history(run_id, metric.DATA_CLASSES)
    logged_ms = dict(sorted((point.step, point.timestamp) for point in points))
    tasks = [task for task in results.tasks if logged_ms.get(task.task, 0) < _ms(task.started)]
    for task in tasks:
        client.log_batch(run_id, metrics=_epoch_points(results, task))
        if (answers := run.answers_file(task.task)).exists():
            client.log_artifact(run_id, str(answers), folder.ANSWERS)
        # These go last, since they mark the task as logged.
        client.log_batch(run_id, metrics=_points(task.metrics, _ended_ms(task), task.task))
    if results.status == "finished":
        latest = client.get_run(run_id).data.metrics if tasks else known.metrics
        if summary := _summary(results, latest, max([len(results.tasks) - 1, *logged_ms])):
            client.log_batch(run_id, metrics=summary)
    return len(tasks)


def _upload_files(client: MlflowClient, published: MlflowRun, run: Run) -> bool:
    """Upload the status, the jobs and the artifacts, and return whether those had changed."""
    results, run_id, tags = run.results, published.info.run_id, published.data.tags
    digest = _digest(results.model_dump_json(exclude={"jobs", "summary"}))
    of_jobs = _digest(results.model_dump_json(include={"jobs"}))
    has_changed = results.status != "running" and tags.get(_UPLOADED_TAG) != digest
    has_new_jobs = bool(results.jobs) and tags.get(_JOBS_TAG) != of_jobs
    if published.info.status != MLFLOW_STATUS[results.status] or has_changed:
        client.set_terminated(run_id, MLFLOW_STATUS[results.status])
    if has_changed or has_new_jobs:
        client.log_text(run_id, results.as_json(), folder.RESULTS)
    if has_new_jobs:
        logged_ms = {one.timestamp for one in client.get_metric_history(run_id, metric.JOB_TIME_S)}
        jobs = [job for job in results.jobs if _ms(job.started) not in logged_ms]
        client.log_batch(run_id, metrics=_job_points(jobs), tags=[RunTag(_JOBS_TAG, of_jobs)])
    if not has_changed:
        return False
    log_evidence(client, published, run)
    store_view(client, published.info.experiment_id)
    # A damaged model must not replace the good copy that MLflow has.
    deployed = results.deployed_task
    has_model = deployed and is_model_of(deployed, run.folder / folder.MODEL)
    for name in _ARTIFACTS:
        if (run.folder / name).exists() and (has_model or name != folder.MODEL):
            client.log_artifact(run_id, str(run.folder / name))
    if deployed and has_model and results.status == "finished":
        log_model(client, published, run, deployed)
    if artifacts := local_folder(published.info.artifact_uri):
        for draft in artifacts.rglob(".artifact.uploading.*"):  # of an upload that was killed
            draft.unlink()
    client.set_tag(run_id, _UPLOADED_TAG, digest)
    return True


def _digest(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:length]


def _summary(results: Results, published: Mapping[str, float], step: int) -> list[Metric]:
    """Return the summary and `unknown/` metrics that differ from MLflow's, as the latest points.

    A metric that the run no longer has is overwritten with NaN.
    """
    known = {key for key, value in published.items() if not math.isnan(value)}
    voided = {key: math.nan for key in known if key.startswith(("summary/", "unknown/"))}
    last = results.tasks[-1]
    refittable = {key: value for key, value in last.metrics.items() if key.startswith("unknown/")}
    changed = {
        key: value
        for key, value in (voided | results.summary | refittable).items()
        if published.get(key) != value
    }
    return _points(changed, _ms(datetime.now(UTC)) if voided else _ended_ms(last), step)


def _job_points(jobs: Sequence[JobRecord]) -> list[Metric]:
    """Return each job's metrics at the step of its last task. One that finished none has none."""
    finished = [job for job in jobs if job.tasks]
    return [
        one for job in finished for one in _points(job.metrics, _ms(job.started), job.tasks[-1])
    ]


def _epoch_points(results: Results, task: TaskRecord) -> list[Metric]:
    """Return the task's training curves. The step counts a phase's epochs across all tasks."""
    epochs_before: Counter[str] = Counter()
    points = []
    for one in results.tasks[: task.task + 1]:
        for phase in one.phases:
            if one is task:
                points += [
                    Metric(key, value, _ended_ms(task), epochs_before[phase.name] + epoch)
                    for key, values in _curves(phase).items()
                    for epoch, value in enumerate(values)
                ]
            epochs_before[phase.name] += phase.epochs
    return points


def _curves(phase: PhaseRecord) -> dict[str, list[float]]:
    curves = {f"loss_{term}": values for term, values in phase.losses.items()}
    curves |= {"loss_total": phase.total_loss, "accuracy": phase.accuracy}
    return {f"train/{_as_key(phase.name)}/{_as_key(name)}": one for name, one in curves.items()}


def _as_key(name: str) -> str:
    """Replace the characters that MLflow refuses, which a user's method may have in its names."""
    return re.sub(r"[^\w-]+", "_", name)[:100] or "_"


def _points(metrics: Mapping[str, float], time_ms: int, step: int) -> list[Metric]:
    return [Metric(key, value, time_ms, step) for key, value in metrics.items()]


def _ended_ms(task: TaskRecord) -> int:
    """Return when the task ended. With this fixed timestamp, MLflow ignores a repeated point."""
    return round(1000 * (task.started.timestamp() + task.window_s))


def _ms(moment: datetime) -> int:
    return int(1000 * moment.timestamp())


def _tags(run: Run) -> list[RunTag]:
    results = run.results
    tags = {
        FOLDER_TAG: run.folder,
        _HOST_TAG: host_name(),
        _INODE_TAG: run.folder.stat().st_ino,
        # A tag, since `mlflow run` overwrites MLflow's own status according to the exit code.
        STATUS_TAG: results.status,
        "recil.synthetic_data": results.synthetic_data,
        "recil.backbone_licence": results.backbone_licence or "unknown",
        "recil.flagged_tasks": sum(bool(task.flags) for task in results.tasks),
        "recil.diagnosed_tasks": sum(bool(task.diagnosis) for task in results.tasks),
        **{f"recil.{name}": value for name, value in results.environment.items()},
    }
    if deployed := results.deployed_task:
        tags["recil.deployed_task"] = deployed.task
        tags |= {f"recil.recipe.{name}": value for name, value in deployed.recipe.items()}
    if undone := [lost.task for lost in results.lost_work if lost.undone]:
        tags["recil.undone_tasks"] = undone
    if results.tasks:
        tags["recil.energy_source"] = results.energy_source or "none"
        tags["recil.upper_bound"] = bool(why_too_high(results.tasks[-1], metric.ACCURACY_TOP1))
    return [RunTag(name, _text(value)) for name, value in tags.items()]


def _parameters(results: Results) -> list[Param]:
    """Return the run's settings as MLflow parameters, with the prefix `settings.`.

    Without it they would clash with the unchangeable parameters that `mlflow run` has logged.
    """
    named = flatten(results.settings, "settings.")
    return [Param(name, _text(value)) for name, value in named if value is not None]


def _text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | list) else str(value)
