"""Where a run is published, as `results.json` records it. Nothing here contacts a store.

A link has `tracking_uri`, `experiment_id` or `experiment_name`, and `run_id` once that is known.
"""

import os
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from recil.support.files import absolute
from recil.support.logs import log

Link = dict[str, str]

FOLDER_TAG = "recil.folder"
# By it a run is found again, even if recil died before it had stored MLflow's id.
ID_TAG = "recil.id"
# Only runs that learn tasks have it, unlike those of studies and baselines.
STATUS_TAG = "recil.status"
MLFLOW_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}
_SQLITE = "sqlite:///"


def mlflow_is_installed() -> bool:
    return find_spec("mlflow") is not None


def environment_link() -> Link:
    """For a new run. `mlflow run` has made one already, and names it."""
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
    database = sqlite_file(uri)
    return f"{_SQLITE}{database}" if database else uri


def sqlite_file(uri: str) -> Path | None:
    return absolute(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def without_password(uri: str) -> str:
    password = urlsplit(uri).password
    return uri.replace(f":{password}@", "@") if password else uri


def usable_uri(link: Link) -> str:
    """With the password, if the environment has it for this store."""
    ours = environment_uri()
    return ours if without_password(ours) == link["tracking_uri"] else link["tracking_uri"]


def link_for_stored_run(stored: Link | None, warns: bool = True) -> Link:
    """The run's own, unless it has none, or has been moved away from its database."""
    if stored:
        database = sqlite_file(stored["tracking_uri"])
        if database is None or database.exists():
            return stored
        if warns:
            log.warning(
                f"the run's MLflow store {database} is gone, so all of it is published anew"
            )
    return {key: value for key, value in environment_link().items() if key != "run_id"}
