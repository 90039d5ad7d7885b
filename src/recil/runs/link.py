"""A link says where in MLflow a run is published. Nothing here contacts a store.

A link has `tracking_uri`, and `experiment_id` or `experiment_name`. After an upload it has
`run_id`, and the `route` at which MLflow's UI compares the run with others. `joined_run_id` names
an MLflow run that the user's code has opened, and so ends itself. A link is stored in
`results.json`, so its URI never has a password.
"""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from recil.files import absolute
from recil.logs import log

Link = dict[str, str]

FOLDER_TAG = "recil.folder"
# This tag finds a run again, even if recil died before it had stored MLflow's run id.
ID_TAG = "recil.id"
# Only runs that learn tasks have this tag. The MLflow runs of studies and baselines do not.
STATUS_TAG = "recil.status"
PARENT_TAG = "mlflow.parentRunId"

UI_PORT = 5000  # MLflow's default
CHARTS = "&compareRunsMode=CHART"  # after a route, it shows charts in place of the table

MLFLOW_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}

_SQLITE = "sqlite:///"
_USER_AND_PASSWORD = re.compile(r"://(?P<user>[^/:@]*):[^/]*@")
# As in password=x, or in ODBC's connection string, which is one escaped parameter.
_SECRET_PARAMETER = re.compile(r"(passw(or)?d|pwd|secret|token)\w*(=|%3D)", re.IGNORECASE)


class UploadResult(NamedTuple):
    """Where a run is in MLflow, and what an upload has added there."""

    link: Link
    id: str  # the run's id from now on. A copied folder gets a new one
    tasks: int  # how many were new
    artifacts: bool  # whether they were sent


def mlflow_is_installed() -> bool:
    return find_spec("mlflow") is not None


def environment_link() -> Link:
    """Return a new run's link, from the MLFLOW_* environment variables.

    Under `mlflow run`, the MLflow run exists already, and the link has its id.
    """
    link = {"tracking_uri": without_password(environment_uri())}
    if experiment_id := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        link["experiment_id"] = experiment_id
    else:  # `mlflow run` uses Default too, so runs show side by side however they were started
        link["experiment_name"] = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "Default"
    if run_id := os.environ.get("MLFLOW_RUN_ID"):
        link["run_id"] = run_id
    return link


def link_for_stored_run(stored: Link | None, warns: bool = True) -> Link:
    """Return the stored link, or the environment's if there is none or its database is gone."""
    if stored:
        database = sqlite_file(stored["tracking_uri"])
        if database is None or database.exists():
            return stored
        if warns:
            log.warning(
                f"the run's MLflow store {database} is gone, so all of it is published anew"
            )
    link = environment_link()
    link.pop("run_id", None)  # that is the MLflow run of this command, not of the stored run
    return link


def run_id_of(link: Link | None) -> str | None:
    """Return the id of the MLflow run that a link names, if there is a link and it names one."""
    return link.get("run_id") if link else None


def environment_uri() -> str:
    """Return MLFLOW_TRACKING_URI with its password, or else mlflow.db in the current folder."""
    return anchored(os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db")


def uri_with_secrets(link: Link) -> str:
    """Return the link's tracking URI, with the password if the environment has this store's."""
    uri_with_password = environment_uri()
    if without_password(uri_with_password) == link["tracking_uri"]:
        return uri_with_password
    return link["tracking_uri"]


def without_password(uri: str) -> str:
    """Return `uri` without its secrets, whether they follow the user's name or are parameters."""
    uri = _USER_AND_PASSWORD.sub(r"://\g<user>@", uri)
    address, _, query = uri.partition("?")
    public_parameters = [
        parameter
        for parameter in query.split("&")
        if parameter and not _SECRET_PARAMETER.search(parameter)
    ]
    if public_parameters:
        return f"{address}?{'&'.join(public_parameters)}"
    return address


def anchored(uri: str) -> str:
    """Return `uri`, with its path made absolute if it names an SQLite file."""
    database = sqlite_file(uri)
    return f"{_SQLITE}{database}" if database else uri


def sqlite_file(uri: str) -> Path | None:
    """Return the database that a tracking URI names, or None if the store is not SQLite."""
    return absolute(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def local_folder(artifact_uri: str) -> Path | None:
    """Return the folder that an artifact location names, or None if a server or cloud has it."""
    address = urlsplit(artifact_uri)
    if address.scheme == "file":
        return Path(unquote(address.path))
    if address.scheme:
        return None
    return absolute(artifact_uri)
