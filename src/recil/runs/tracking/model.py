"""Logs a run's deployed model as an MLflow model, which can be served and registered.

Each deployed model is logged separately, so an update never changes a registered version.
"""

import logging
import os
import shutil
import warnings
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.entities import Run as MlflowRun

from recil.runs.folder import MODEL, Run
from recil.support.files import file_sha256
from recil.support.host import PLAIN_VARIABLE

NAME = "model"
URI_TAG, _DIGEST_TAG = "recil.model_uri", "recil.model_sha256"
# The model ships with the code that decodes a photo, so a server needs neither recil nor torch.
_PACKAGE = "recil_model"
_CODE = ("data/decoding.py", "models/onnx_runner.py", "runs/tracking/served.py")
_REQUIREMENTS = ("mlflow", "numpy", "onnxruntime", "pandas", "pillow", "pillow-heif")

# An input example would be one of the user's photos, and would add nothing to the signature.
warnings.filterwarnings("ignore", ".*An input example was not provided")
logging.getLogger("mlflow.utils.environment").setLevel(logging.ERROR)  # uv installs no pip


def log_model(client: MlflowClient, published: MlflowRun, run: Run) -> None:
    """Log the deployed model to MLflow, unless it is the same as the one logged last."""
    deployed, run_id = run.results.deployed_task, published.info.run_id
    assert deployed
    if PLAIN_VARIABLE in os.environ and urlsplit(published.info.artifact_uri).scheme in (
        "",
        "file",
    ):
        return  # MLflow has mounted the run's artifacts, but not the folder of its models
    digest = file_sha256(run.folder / MODEL)
    if published.data.tags.get(_DIGEST_TAG) == digest:
        return
    _delete_half_logged(client, published)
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
    client.set_tag(run_id, _DIGEST_TAG, digest)


def _delete_half_logged(client: MlflowClient, published: MlflowRun) -> None:
    """Delete the models that a killed process began to log for the run, which cannot be loaded."""
    experiments, run_id = [published.info.experiment_id], published.info.run_id
    for model in client.search_logged_models(experiments, f"source_run_id = '{run_id}'"):
        if model.name == NAME and model.status != "READY":
            client.delete_logged_model(model.model_id)


def _save(onnx_file: Path, scratch: Path) -> Path:
    from mlflow.models import ModelSignature
    from mlflow.pyfunc import save_model
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    from recil.runs.tracking.served import CLASS, CONFIG, MIN_SCORE, PHOTO, SCORE

    for name in _CODE:
        copy = scratch / _PACKAGE / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(__file__).parents[2] / name, copy)
    save_model(
        str(scratch / NAME),
        loader_module=f"{_PACKAGE}.runs.tracking.served",
        data_path=str(onnx_file),
        code_paths=[str(scratch / _PACKAGE)],
        model_config=CONFIG,
        signature=ModelSignature(
            Schema([ColSpec("binary", PHOTO)]),
            Schema([ColSpec("string", CLASS), ColSpec("double", SCORE)]),
            ParamSchema([ParamSpec(MIN_SCORE, "double", 0.0)]),
        ),
        pip_requirements=[f"{name}=={metadata.version(name)}" for name in _REQUIREMENTS],
    )
    return scratch / NAME
