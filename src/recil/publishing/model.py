"""Logs a run's deployed model as an MLflow model, which can be served and registered.

Each deployed model is logged separately, so an update never changes a registered version.
"""

import logging
import os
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
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from recil.host import PLAIN_VARIABLE
from recil.runs.folder import MODEL, Run
from recil.runs.link import local_folder
from recil.runs.results import TaskRecord

NAME = "model"
URI_TAG, _DIGEST_TAG = "recil.model_uri", "recil.model_sha256"
_VERSIONS_TAG = "mlflow.modelVersions"
_MOST_MODELS = 1000
# The model ships with the code that decodes a photo, so a server needs neither recil nor torch.
_PACKAGE = "recil_model"
_CODE = (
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
    """Log the deployed model to MLflow, unless it is the same as the one logged last."""
    if PLAIN_VARIABLE in os.environ and local_folder(published.info.artifact_uri):
        return  # MLflow has mounted the run's artifacts, but not the folder of its models
    if published.data.tags.get(_DIGEST_TAG) != deployed.sha256["model"]:
        _log(client, published, run, deployed)
    _delete_surplus(client, published, run.results.typed_settings.keep_models)


def _log(client: MlflowClient, published: MlflowRun, run: Run, deployed: TaskRecord) -> None:
    run_id = published.info.run_id
    with TemporaryDirectory() as scratch:
        folder = _save(run.folder / MODEL, Path(scratch))
        tags = {
            "recil.task": str(deployed.task),
            "recil.synthetic_data": str(run.results.synthetic_data).lower(),
        }
        model_id = client.create_logged_model(
            published.info.experiment_id, NAME, run_id, tags
        ).model_id
        client.log_model_artifacts(model_id, str(folder))
    client.finalize_logged_model(model_id, "READY")
    # `runs:/ID/model` means the model with the highest step, so the step must rise after an undo.
    earlier = published.outputs.model_outputs if published.outputs else []
    step = max([deployed.task, *(output.step + 1 for output in earlier)])
    client.log_outputs(run_id, [LoggedModelOutput(model_id, step)])
    client.set_tag(run_id, URI_TAG, f"models:/{model_id}")
    client.set_tag(run_id, _DIGEST_TAG, deployed.sha256["model"])


def _delete_surplus(client: MlflowClient, published: MlflowRun, most: int) -> None:
    """Delete the oldest models that are not registered, and those that a kill left half logged."""
    experiments, of_run = (
        [published.info.experiment_id],
        f"source_run_id = '{published.info.run_id}'",
    )
    found = client.search_logged_models(experiments, of_run, max_results=_MOST_MODELS)
    models = sorted(
        (one for one in found if one.name == NAME), key=lambda one: one.creation_timestamp
    )
    whole = [one for one in models if one.status == "READY"]
    surplus = [one for one in models if one.status != "READY"]
    if len(whole) > most:
        with suppress(MlflowException):  # without a registry to ask, any of them may be registered
            registered = _registered(client, published.info.run_id, whole)
            surplus += [one for one in whole[:-most] if one.model_id not in registered]
    for model in surplus:
        with suppress(MlflowException, OSError):  # MLflow itself only marks a model as deleted
            get_artifact_repository(model.artifact_location, client.tracking_uri).delete_artifacts()
        client.delete_logged_model(model.model_id)


def _registered(client: MlflowClient, run_id: str, models: Sequence[LoggedModel]) -> set[str]:
    """Return the ids of a run's registered models. `models` has the oldest first."""
    ids = {one.model_id for one in models if one.tags.get(_VERSIONS_TAG, "[]") != "[]"}
    page = client.search_model_versions()
    versions = list(page)
    while page.token:
        versions += (page := client.search_model_versions(page_token=page.token))
    for version in versions:
        named = {
            one.model_id for one in models if one.model_id in f"{version.source} {version.model_id}"
        }
        if not named and run_id in f"{version.source} {version.run_id}":  # the latest at its time
            earlier = (
                one for one in models if one.creation_timestamp <= version.creation_timestamp
            )
            named = {one.model_id for one in list(earlier)[-1:]}
        ids |= named
    return ids


def _save(onnx_file: Path, scratch: Path) -> Path:
    from mlflow.models import ModelSignature
    from mlflow.pyfunc import save_model
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    from recil.publishing.served import CLASS, CONFIG, ERROR, ITEM, MIN_SCORE, PHOTO, SCORE

    for name in _CODE:
        copy = scratch / _PACKAGE / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(__file__).parents[1] / name, copy)
    save_model(
        str(scratch / NAME),
        loader_module=f"{_PACKAGE}.publishing.served",
        data_path=str(onnx_file),
        code_paths=[str(scratch / _PACKAGE)],
        model_config=CONFIG,
        signature=ModelSignature(
            Schema([ColSpec("binary", PHOTO), ColSpec("string", ITEM, required=False)]),
            Schema([ColSpec("string", CLASS), ColSpec("double", SCORE), ColSpec("string", ERROR)]),
            ParamSchema([ParamSpec(MIN_SCORE, "double", 0.0)]),
        ),
        pip_requirements=[f"{name}=={metadata.version(name)}" for name in _REQUIREMENTS],
    )
    return scratch / NAME
