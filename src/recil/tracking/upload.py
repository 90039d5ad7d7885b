"""Copies into MLflow what it lacks of a run folder. Doing so again adds nothing."""

import hashlib
import json
from typing import Any, NamedTuple

from mlflow.entities import Metric, Param, RunTag

from recil.config.nesting import flatten
from recil.runs import folder
from recil.runs.folder import Run
from recil.runs.results import Results, TaskRecord
from recil.tracking.link import FOLDER_TAG, MLFLOW_STATUS, STATUS_TAG
from recil.tracking.store import Store

_ARTIFACTS = (folder.POWER_LOG, folder.MODEL, folder.CURVES_PLOT, folder.POWER_PLOT)
# The digest of the `results.json` whose artifacts have all arrived.
_UPLOADED_TAG = "recil.uploaded"


class Uploaded(NamedTuple):
    run_id: str
    tasks: int
    artifacts: bool


def upload(store: Store, run: Run) -> Uploaded:
    """Artifacts go once the run has stopped, and the summary once it has finished."""
    with store.explaining():
        client = store.client
        published = store.own_run(run.results.id, run.results.name)
        run_id = published.info.run_id
        results = run.results.model_copy(update={"mlflow": {**store.link, "run_id": run_id}})

        def lacking(key: str, tasks: list[TaskRecord]) -> list[TaskRecord]:
            steps = {point.step for point in client.get_metric_history(run_id, key)}
            return [task for task in tasks if task.task not in steps]

        # A parameter cannot change, and a resumed run may have another path to its data.
        parameters = [one for one in _parameters(results) if one.key not in published.data.params]
        client.log_batch(run_id, params=parameters, tags=_tags(run))
        tasks = lacking("data/classes", results.tasks)
        for task in tasks:
            client.log_batch(run_id, metrics=_points(task.metrics, task))
        if results.status == "finished":
            for last in lacking("summary/accuracy_last", results.tasks[-1:]):
                client.log_batch(run_id, metrics=_points(results.summary, last))

        text = results.as_json()
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        artifacts = results.status != "running" and published.data.tags.get(_UPLOADED_TAG) != digest
        if published.info.status != MLFLOW_STATUS[results.status] or artifacts:
            client.set_terminated(run_id, MLFLOW_STATUS[results.status])
        if artifacts:
            client.log_text(run_id, text, folder.RESULTS)
            for name in _ARTIFACTS:
                if (run.folder / name).exists():
                    client.log_artifact(run_id, str(run.folder / name))
            client.set_tag(run_id, _UPLOADED_TAG, digest)
    return Uploaded(run_id, len(tasks), artifacts)


def _points(metrics: dict[str, float], task: TaskRecord) -> list[Metric]:
    """Timed by the task, so that MLflow takes a request that is repeated for the same one."""
    ended_ms = round(1000 * (task.started.timestamp() + task.metrics["time/train_s"]))
    return [Metric(key, value, ended_ms, task.task) for key, value in metrics.items()]


def _tags(run: Run) -> list[RunTag]:
    results = run.results
    tags = {
        FOLDER_TAG: run.folder,
        # `mlflow run` sets MLflow's own status from the exit code.
        STATUS_TAG: results.status,
        "recil.synthetic_data": results.synthetic_data,
        "recil.flagged_tasks": sum(bool(task.flags) for task in results.tasks),
        **{f"recil.{name}": value for name, value in results.environment.items()},
    }
    if results.tasks:
        tags["recil.energy_source"] = results.energy_source or "none"
    return [RunTag(name, _text(value)) for name, value in tags.items()]


def _parameters(results: Results) -> list[Param]:
    """Under `settings.`, since `mlflow run` has logged what was typed, and that cannot change."""
    named = flatten(results.settings, "settings.")
    return [Param(name, _text(value)) for name, value in named if value is not None]


def _text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | list) else str(value)
