"""Logs a run's deployed model as an MLflow model, which can be served and registered.

Each deployed model is logged separately, so an update never changes a registered version.
"""

import logging
import shutil
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.entities import Run as MlflowRun
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from recil.files import share_content
from recil.host import is_on_host
from recil.publishing.metrics import model_points
from recil.reports.compare.run_settings import method_label
from recil.runs.folder import MODEL, Run
from recil.runs.link import local_folder
from recil.runs.results import TaskRecord

_MODEL_NAME = "model"  # `runs:/RUN_ID/model` finds it by this name
_URI_TAG = "recil.model_uri"
_DIGEST_TAG = "recil.model_sha256"
_VERSIONS_TAG = "mlflow.modelVersions"
_READY = "READY"  # the status of a model that is completely logged
_MOST_SEARCH_RESULTS = 1000

# The model ships with the code that decodes a photo, so a server needs neither recil nor torch.
_SHIPPED_PACKAGE = "recil_model"
_SHIPPED_FILES = (
    "data/decoding.py",
    "models/onnx_runner.py",
    "inference/predictor.py",
    "publishing/served.py",
)
_REQUIREMENTS = ("mlflow", "numpy", "onnxruntime", "pandas", "pillow", "pillow-heif")

# An input example would be one of the user's photos, and would add nothing to the signature.
warnings.filterwarnings("ignore", ".*An input example was not provided")
logging.getLogger("mlflow.utils.environment").setLevel(logging.ERROR)  # uv installs no pip


def log_model(client: MlflowClient, published: MlflowRun, run: Run, deployed: TaskRecord) -> None:
    """Log the deployed model to the MLflow run `published`, unless it was the last one logged."""
    artifacts = local_folder(published.info.artifact_uri)
    if artifacts and not is_on_host(artifacts.parents[1]):
        return  # MLflow has mounted the run's artifacts, but not the folder of its models
    if published.data.tags.get(_DIGEST_TAG) != deployed.sha256["model"]:
        _log_new_model(client, published, run, deployed)
    _delete_surplus_models(client, published, keep=run.results.settings["keep_models"])


def _log_new_model(
    client: MlflowClient, mlflow_run: MlflowRun, run: Run, deployed: TaskRecord
) -> None:
    run_id = mlflow_run.info.run_id
    tags = {
        "recil.task": str(deployed.task),
        "recil.synthetic_data": str(run.results.synthetic_data).lower(),
    }
    parameters = {"method": method_label(run.results), "task": str(deployed.task)}
    with TemporaryDirectory() as scratch:
        model_folder = _save_mlflow_model(run.folder / MODEL, Path(scratch))
        model = client.create_logged_model(
            mlflow_run.info.experiment_id,
            name=_MODEL_NAME,
            source_run_id=run_id,
            tags=tags,
            params=parameters,
        )
        client.log_model_artifacts(model.model_id, str(model_folder))
    run_files = local_folder(mlflow_run.info.artifact_uri)
    model_files = local_folder(model.artifact_location)
    if run_files and model_files:
        share_content(run_files / MODEL, model_files / "data" / MODEL)
    client.log_batch(run_id, metrics=model_points(deployed, model.model_id))
    client.finalize_logged_model(model.model_id, _READY)

    # `runs:/ID/model` means the model with the highest step, so the step must rise after an undo.
    earlier_outputs = mlflow_run.outputs.model_outputs if mlflow_run.outputs else []
    highest_step = max((output.step for output in earlier_outputs), default=-1)
    step = max(deployed.task, highest_step + 1)
    client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step)])
    client.set_tag(run_id, _URI_TAG, f"models:/{model.model_id}")
    client.set_tag(run_id, _DIGEST_TAG, deployed.sha256["model"])


def _save_mlflow_model(onnx_file: Path, scratch: Path) -> Path:
    """Wrap the ONNX file as an MLflow model, and return that model's folder under `scratch`."""
    # These load pandas and much of MLflow, which only an upload with a new model needs.
    from mlflow.models import ModelSignature
    from mlflow.pyfunc import save_model
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    from recil.publishing.served import CLASS, CONFIG, ERROR, ITEM, MIN_SCORE, PHOTO, SCORE

    recil_folder = Path(__file__).parents[1]
    package_folder = scratch / _SHIPPED_PACKAGE
    for name in _SHIPPED_FILES:
        copy = package_folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(recil_folder / name, copy)

    inputs = Schema([ColSpec("binary", PHOTO), ColSpec("string", ITEM, required=False)])
    outputs = Schema([ColSpec("string", CLASS), ColSpec("double", SCORE), ColSpec("string", ERROR)])
    parameters = ParamSchema([ParamSpec(MIN_SCORE, "double", 0.0)])
    model_folder = scratch / _MODEL_NAME
    save_model(
        str(model_folder),
        loader_module=f"{_SHIPPED_PACKAGE}.publishing.served",
        data_path=str(onnx_file),
        code_paths=[str(package_folder)],
        model_config=CONFIG,
        signature=ModelSignature(inputs, outputs, parameters),
        pip_requirements=[f"{name}=={metadata.version(name)}" for name in _REQUIREMENTS],
    )
    return model_folder


def _delete_surplus_models(client: MlflowClient, mlflow_run: MlflowRun, keep: int) -> None:
    """Delete the oldest models that are not registered, and those that a kill left half logged."""
    models = _models_oldest_first(client, mlflow_run)
    complete = [model for model in models if model.status == _READY]
    surplus = [model for model in models if model.status != _READY]
    if len(complete) > keep:
        with suppress(MlflowException):  # without a registry to ask, any of them may be registered
            registered = _registered_ids(client, mlflow_run.info.run_id, complete)
            surplus += [model for model in complete[:-keep] if model.model_id not in registered]

    for model in surplus:
        with suppress(MlflowException, OSError):  # MLflow itself only marks a model as deleted
            get_artifact_repository(model.artifact_location, client.tracking_uri).delete_artifacts()
        client.delete_logged_model(model.model_id)


def _models_oldest_first(client: MlflowClient, mlflow_run: MlflowRun) -> list[LoggedModel]:
    found = client.search_logged_models(
        experiment_ids=[mlflow_run.info.experiment_id],
        filter_string=f"source_run_id = '{mlflow_run.info.run_id}'",
        max_results=_MOST_SEARCH_RESULTS,
    )
    models = [model for model in found if model.name == _MODEL_NAME]
    return sorted(models, key=lambda model: model.creation_timestamp)


def _registered_ids(client: MlflowClient, run_id: str, models: Sequence[LoggedModel]) -> set[str]:
    """Return the ids of those of a run's `models` that are registered. The oldest come first."""
    ids = {model.model_id for model in models if model.tags.get(_VERSIONS_TAG, "[]") != "[]"}
    for version in _all_model_versions(client):
        ids.update(model.model_id for model in _models_behind(version, run_id, models))
    return ids


def _models_behind(
    version: ModelVersion, run_id: str, models: Sequence[LoggedModel]
) -> list[LoggedModel]:
    """Return those of a run's `models` that a registered version refers to."""
    model_references = f"{version.source} {version.model_id}"
    named = [model for model in models if model.model_id in model_references]
    if named:
        return named
    if run_id in f"{version.source} {version.run_id}":  # it means the latest model at its time
        registered_ms = version.creation_timestamp
        earlier = [model for model in models if model.creation_timestamp <= registered_ms]
        return earlier[-1:]
    return []


def _all_model_versions(client: MlflowClient) -> list[ModelVersion]:
    page = client.search_model_versions()
    versions = list(page)
    while page.token:
        page = client.search_model_versions(page_token=page.token)
        versions += page
    return versions
