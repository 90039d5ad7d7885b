"""Connects to the MLflow store: `MLFLOW_TRACKING_URI`, else mlflow.db in the current folder."""

import getpass
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import mlflow

from recil.errors import InputError

FOLDER_TAG = "recil.folder"
MLFLOW_STATUS = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
_MADE_UP_NAME = r"[a-z]+-[a-z]+-\d+"  # MLflow's, such as bold-fox-12. A user's --run-name stays.
_SQLITE = "sqlite:///"
# MLflow's own time-out and retries would hold a run up for minutes on a dead server.
_PATIENCE = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "20", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}


@dataclass(frozen=True)
class Store:
    client: mlflow.MlflowClient
    uri: str  # absolute, and without a password
    experiment_id: str
    waiting_run_id: str | None  # the empty run that `mlflow run` made for this process

    def start_run(self, name: str) -> str:
        """Take the waiting run or make a new one, and return its id."""
        if self.waiting_run_id:
            if re.fullmatch(_MADE_UP_NAME, self.client.get_run(self.waiting_run_id).info.run_name):
                self.client.update_run(self.waiting_run_id, name=name)
            return self.waiting_run_id
        tags = {"mlflow.user": getpass.getuser(), "mlflow.source.name": "recil"}
        return self.client.create_run(self.experiment_id, tags=tags, run_name=name).info.run_id


def connect() -> Store:
    uri = mlflow.get_tracking_uri()
    if uri.startswith(_SQLITE):
        uri = _SQLITE + str(Path(uri.removeprefix(_SQLITE)).absolute())
    password = urlsplit(uri).password
    public_uri = uri.replace(f":{password}@", "@") if password else uri
    _require_hosts_version(uri)
    for name, value in _PATIENCE.items():
        os.environ.setdefault(name, value)
    for name in ("alembic", "mlflow.store"):  # they narrate the making of a new database
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        client = mlflow.MlflowClient(uri)
        run_id = os.environ.get("MLFLOW_RUN_ID")
        if run_id and FOLDER_TAG in client.get_run(run_id).data.tags:
            run_id = None
        experiment = client.get_experiment(_experiment_id(client))
    except Exception as error:  # each kind of store has its own
        raise InputError(
            f"Cannot use the MLflow store {public_uri}: {str(error).replace(uri, public_uri)}",
            "Check MLFLOW_TRACKING_URI, or unset it to use mlflow.db in the current folder.",
        ) from None
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The MLflow experiment '{experiment.name}' has been deleted.",
            f"Run `mlflow experiments restore -x {experiment.experiment_id}`, "
            "or set MLFLOW_EXPERIMENT_NAME to another name.",
        )
    return Store(client, public_uri, experiment.experiment_id, run_id)


def _experiment_id(client: mlflow.MlflowClient) -> str:
    if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return given
    # `mlflow run` uses Default too, so runs show side by side however they were started.
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "Default"
    experiment = client.get_experiment_by_name(name)
    return experiment.experiment_id if experiment else client.create_experiment(name)


def _require_hosts_version(uri: str) -> None:
    """A container's newer MLflow would migrate the database, and lock the host's own out."""
    hosts = os.environ.get("RECIL_HOST_MLFLOW")
    if hosts and hosts != mlflow.__version__ and not uri.startswith("http"):
        raise InputError(
            f"The image has MLflow {mlflow.__version__}, but the host has {hosts}.",
            f"Rebuild the image: make image MLFLOW_VERSION={hosts}",
        )
