"""Uploads the parts of a run folder that MLflow lacks. Repeating an upload adds nothing."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Param, RunTag
from mlflow.entities import Run as MlflowRun

from recil import metric
from recil.config.validation import flatten
from recil.errors import InputError
from recil.host import host_name
from recil.publishing.metrics import as_key, log_new_tasks, log_power, new_job_points
from recil.publishing.model import log_model
from recil.publishing.owned import digest_of
from recil.publishing.pages import fill_run_page
from recil.publishing.views import (
    DATA_TAG,
    SOURCE_TAG,
    data_label,
    label_run,
    store_view,
    view_route,
)
from recil.reports.compare.run_settings import method_label
from recil.reports.wording import why_too_high
from recil.runs import folder
from recil.runs.folder import Run
from recil.runs.link import FOLDER_TAG, MLFLOW_STATUS, STATUS_TAG, UploadResult, local_folder
from recil.runs.results import Results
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
# These two tell a run folder that has been moved from a copy of it.
_HOST_TAG = "recil.folder_host"
_INODE_TAG = "recil.folder_inode"


def upload(store: Store, run: Run) -> UploadResult:
    """Upload what MLflow lacks of the run.

    Artifacts are sent only once the run has stopped, and the summary only once it has finished.
    """
    with store.explaining():
        mlflow_run, recil_id = _mlflow_run_for(store, run)
        # A run stays in its view if its photos move.
        data = mlflow_run.data.tags.get(DATA_TAG) or data_label(run.results.settings["data"])
        route = view_route(mlflow_run.info.experiment_id, data)
        link = {**store.link, "run_id": mlflow_run.info.run_id, "route": route}
        linked_results = run.results.model_copy(update={"mlflow": link, "id": recil_id})
        linked_run = Run(run.folder, linked_results)

        _log_parameters_and_tags(store.client, mlflow_run, linked_run)
        label_run(store.client, mlflow_run, method_label(run.results), data)
        sources = [run.results.energy_source or "none"]
        store_view(store.client, mlflow_run.info.experiment_id, data, sources)
        new_tasks = log_new_tasks(store.client, mlflow_run, linked_run)
        has_sent_artifacts = _log_status_and_files(store.client, mlflow_run, linked_run)
    return UploadResult(link, recil_id, new_tasks, has_sent_artifacts)


def _mlflow_run_for(store: Store, run: Run) -> tuple[MlflowRun, str]:
    """Return the folder's MLflow run and its id in recil. A copy gets a new one of each."""
    results = run.results
    mlflow_run = store.own_run(results.id, results.name)
    if not _is_copy(run, mlflow_run.data.tags):
        return mlflow_run, results.id
    copy_id = digest_of(f"{results.id} {host_name()} {run.folder}", length=32)
    return store.own_run(copy_id, f"{results.name}-copy"), copy_id


def _is_copy(run: Run, tags: Mapping[str, str]) -> bool:
    """Return whether the MLflow run with these tags may still belong to another folder."""
    if FOLDER_TAG not in tags:
        return False
    original = Path(tags[FOLDER_TAG])
    with suppress(InputError, OSError):
        if not original.samefile(run.folder) and Run.open(original).results.id == run.results.id:
            return True

    is_moved = tags.get(_INODE_TAG) == str(run.folder.stat().st_ino)
    if is_moved:
        return False

    # The original is gone, unless it is merely out of sight: on another host, or outside this
    # container. In a container, a folder at the original's path is a restored backup.
    is_on_another_host = tags.get(_HOST_TAG, host_name()) != host_name()
    may_be_outside_container = "RECIL_CONTAINER" in os.environ and original != run.folder
    return is_on_another_host or may_be_outside_container


def _log_parameters_and_tags(client: MlflowClient, mlflow_run: MlflowRun, run: Run) -> None:
    logged = mlflow_run.data
    # MLflow refuses to change a parameter, but a resumed run may have another data path.
    parameters = [
        Param(name, value)
        for name, value in _parameters(run.results).items()
        if name not in logged.params
    ]
    tags = [
        RunTag(name, value) for name, value in _tags(run).items() if logged.tags.get(name) != value
    ]
    if parameters or tags:
        client.log_batch(mlflow_run.info.run_id, params=parameters, tags=tags)


def _log_status_and_files(client: MlflowClient, mlflow_run: MlflowRun, run: Run) -> bool:
    """Log the status, the jobs and the artifacts. Return whether the artifacts were out of date."""
    results = run.results
    run_id = mlflow_run.info.run_id
    tags = mlflow_run.data.tags
    results_digest = digest_of(results.model_dump_json(exclude={"jobs", "summary"}))
    jobs_digest = digest_of(results.model_dump_json(include={"jobs"}))
    has_changed = results.status != "running" and tags.get(_UPLOADED_TAG) != results_digest
    has_new_jobs = bool(results.jobs) and tags.get(_JOBS_TAG) != jobs_digest

    status = MLFLOW_STATUS[results.status]
    is_users_run = (results.mlflow or {}).get("joined_run_id") == run_id
    if not is_users_run and (has_changed or mlflow_run.info.status != status):
        client.set_terminated(run_id, status)
    if has_changed or has_new_jobs:
        client.log_text(run_id, results.as_json(), folder.RESULTS)
    if has_new_jobs:
        points = new_job_points(client, run_id, results.jobs)
        client.log_batch(run_id, metrics=points, tags=[RunTag(_JOBS_TAG, jobs_digest)])
    if has_changed:
        fill_run_page(client, mlflow_run, run)
        log_power(client, run_id, run)
        _log_artifacts(client, mlflow_run, run)
        client.set_tag(run_id, _UPLOADED_TAG, results_digest)
    return has_changed


def _log_artifacts(client: MlflowClient, mlflow_run: MlflowRun, run: Run) -> None:
    deployed = run.results.deployed_task
    is_model_intact = deployed is not None and is_model_of(deployed, run.folder / folder.MODEL)
    artifact_folder = local_folder(mlflow_run.info.artifact_uri)
    if artifact_folder and is_model_intact:
        # A logged model shares this file, which an older MLflow would overwrite in place.
        (artifact_folder / folder.MODEL).unlink(missing_ok=True)
    for name in _ARTIFACTS:
        if name == folder.MODEL and not is_model_intact:
            continue  # a damaged model must not replace the good copy that MLflow has
        if (run.folder / name).exists():
            client.log_artifact(mlflow_run.info.run_id, str(run.folder / name))
    is_servable = not run.results.is_tracked  # recil does not know that model's preprocessing
    if deployed and is_model_intact and is_servable and run.results.status == "finished":
        log_model(client, mlflow_run, run, deployed)

    if artifact_folder:
        for draft in artifact_folder.rglob(".artifact.uploading.*"):  # left by a killed upload
            draft.unlink()


def _parameters(results: Results) -> dict[str, str]:
    """Return the run's settings as MLflow parameters, with the prefix `settings.`.

    Without it they would clash with the unchangeable parameters that `mlflow run` has logged.
    """
    settings = flatten(results.settings, "settings.")
    return {as_key(name): _as_text(value) for name, value in settings if value is not None}


def _tags(run: Run) -> dict[str, str]:
    results = run.results
    tags: dict[str, object] = {
        FOLDER_TAG: run.folder,
        _HOST_TAG: host_name(),
        _INODE_TAG: run.folder.stat().st_ino,
        # A tag, since `mlflow run` overwrites MLflow's own status according to the exit code.
        STATUS_TAG: results.status,
        "recil.kind": results.kind,
        "recil.synthetic_data": results.synthetic_data,
        "recil.backbone_licence": results.backbone_licence or "unknown",
        "recil.flagged_tasks": sum(bool(task.flags) for task in results.tasks),
        "recil.diagnosed_tasks": sum(bool(task.diagnosis) for task in results.tasks),
    }
    for name, value in results.environment.items():
        tags[f"recil.{name}"] = value
    if results.carbon:
        tags["recil.carbon_rate"] = results.carbon
    if deployed := results.deployed_task:
        tags["recil.deployed_task"] = deployed.task
        for name, value in deployed.recipe.items():
            tags[f"recil.recipe.{name}"] = value
    if undone_tasks := [lost.task for lost in results.lost_work if lost.undone]:
        tags["recil.undone_tasks"] = undone_tasks
    if results.tasks:
        tags[SOURCE_TAG] = results.energy_source or "none"
        tags["recil.upper_bound"] = bool(why_too_high(results.tasks[-1], metric.ACCURACY_TOP1))
    return {name: _as_text(value) for name, value in tags.items()}


def _as_text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | list) else str(value)
