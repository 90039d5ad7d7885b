"""A link says where in MLflow a run is published. Nothing here contacts a store.

A link has `tracking_uri`, `experiment_id` or `experiment_name`, and `run_id` once that is known. It
is stored in `results.json`.
"""

import os
import re
from importlib.util import find_spec
from pathlib import Path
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
MLFLOW_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}
_SQLITE = "sqlite:///"
# As in password=x, or in ODBC's connection string, which is one escaped parameter.
_SECRET = r"(passw(or)?d|pwd|secret|token)\w*(=|%3D)"


def local_folder(artifact_uri: str) -> Path | None:
    """Return the folder that an artifact location names, or None if a server or cloud has it."""
    address = urlsplit(artifact_uri)
    if address.scheme == "file":
        return Path(unquote(address.path))
    return None if address.scheme else absolute(artifact_uri)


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


def environment_uri() -> str:
    return anchored(os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db")


def anchored(uri: str) -> str:
    """Return `uri`, with its path made absolute if it names an SQLite file."""
    database = sqlite_file(uri)
    return f"{_SQLITE}{database}" if database else uri


def sqlite_file(uri: str) -> Path | None:
    return absolute(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def without_password(uri: str) -> str:
    """Return `uri` without its secrets, whether they follow the user's name or are parameters."""
    address, _, query = re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", uri).partition("?")
    kept = [one for one in query.split("&") if one and not re.search(_SECRET, one, re.IGNORECASE)]
    return f"{address}?{'&'.join(kept)}" if kept else address


def usable_uri(link: Link) -> str:
    """Return the link's tracking URI, with the password if the environment has this store's."""
    ours = environment_uri()
    return ours if without_password(ours) == link["tracking_uri"] else link["tracking_uri"]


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
    return {key: value for key, value in environment_link().items() if key != "run_id"}
