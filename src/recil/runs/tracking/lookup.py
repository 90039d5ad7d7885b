"""Finds the run that a user names, by its folder or by its MLflow id."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from recil.errors import InputError
from recil.files import absolute
from recil.host import home, home_folder
from recil.runs.folder import MODEL, RESULTS, Run
from recil.runs.link import (
    FOLDER_TAG,
    environment_link,
    mlflow_is_installed,
    run_id_of,
    sqlite_file,
)

if TYPE_CHECKING:
    from recil.runs.tracking.store import Store


def find_run(name: str | Path) -> Run:
    """Open the run that `name` means: its folder, its `results.json` or its MLflow id."""
    return Run.open(find_folder(name))


def find_folder(name: str | Path) -> Path:
    """Return a run's folder, without reading a folder that is named directly."""
    path = absolute(name)
    if path.exists() or not is_run_id(name):
        return path.parent if path.name == RESULTS else path

    run_id = str(name)
    if run := run_in_home(run_id):
        return run.folder
    if folder := _folder_according_to_mlflow(run_id):
        return folder
    raise InputError(
        f"Neither {home()} nor {environment_link()['tracking_uri']} knows a folder of run {name}.",
        "Name the run's folder, or set MLFLOW_TRACKING_URI to the store that has it.",
    )


def is_run_id(name: str | Path) -> bool:
    """Return whether `name` has the form of an MLflow run's id."""
    return re.fullmatch(r"[0-9a-f]{32}", str(name)) is not None


def run_in_home(run_id: str) -> Run | None:
    """Find a run under RECIL_HOME by its MLflow id. This needs no store, and works anywhere."""
    found = []
    for path in (home() / "runs").rglob(RESULTS):
        with suppress(InputError):
            run = Run.open(path.parent)
            if run_id_of(run.results.mlflow) == run_id:
                found.append(run)
    return found[0] if len(found) == 1 else None  # of two copies, MLflow knows the original


def download_model(name: str | Path) -> Path | None:
    """Return a copy of the model that MLflow has of the run with this id, if it has one."""
    if not is_run_id(name):
        return None
    store = existing_store()
    if store is None:
        return None

    run_id = str(name)
    with store.explaining():
        if store.find_run(run_id) is None:
            return None
        artifacts = [artifact.path for artifact in store.client.list_artifacts(run_id)]
        if MODEL not in artifacts:
            return None
        return Path(store.client.download_artifacts(run_id, MODEL, str(download_folder(run_id))))


def download_folder(run_id: str) -> Path:
    """Return the folder for the copies of an MLflow run's artifacts."""
    return home_folder(f"downloads/runs/{run_id}")


def existing_store() -> "Store | None":
    """Return the environment's store, or None if MLflow or its SQLite database is missing.

    Opening a missing database would create it.
    """
    link = environment_link()
    database = sqlite_file(link["tracking_uri"])
    if not mlflow_is_installed() or (database and not database.exists()):
        return None
    from recil.runs.tracking.store import Store  # loads MLflow

    return Store(link)


def _folder_according_to_mlflow(run_id: str) -> Path | None:
    store = existing_store()
    if store is None:
        return None
    with store.explaining():
        mlflow_run = store.find_run(run_id)
    if mlflow_run and (folder := mlflow_run.data.tags.get(FOLDER_TAG)):
        return Path(folder)
    return None
