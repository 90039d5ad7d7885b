"""Finds the run that a user names, by its folder or by its MLflow id."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from recil.errors import InputError
from recil.files import absolute
from recil.host import home, home_folder
from recil.runs.folder import MODEL, RESULTS, Run
from recil.runs.link import FOLDER_TAG, environment_link, mlflow_is_installed, sqlite_file

if TYPE_CHECKING:
    from recil.runs.tracking.store import Store

RUN_ID = r"[0-9a-f]{32}"


def find_run(name: str | Path) -> Run:
    return Run.open(find_folder(name))


def find_folder(name: str | Path) -> Path:
    """Return a run's folder, without reading a folder that is named directly."""
    path = absolute(name)
    if path.exists() or not re.fullmatch(RUN_ID, str(name)):
        return path.parent if path.name == RESULTS else path
    if run := run_in_home(str(name)):
        return run.folder
    if folder := _by_folder_tag(str(name)):
        return folder
    raise InputError(
        f"Neither {home()} nor {environment_link()['tracking_uri']} knows a folder of run {name}.",
        "Name the run's folder, or set MLFLOW_TRACKING_URI to the store that has it.",
    )


def download_model(name: str | Path) -> Path | None:
    """Return a copy of the model that MLflow has of the run with this id, if it has one."""
    if not re.fullmatch(RUN_ID, run_id := str(name)) or (store := existing_store()) is None:
        return None
    with store.explaining():
        artifacts = store.client.list_artifacts(run_id) if store.find_run(run_id) else []
        if MODEL not in [file.path for file in artifacts]:
            return None
        copy = home_folder(f"downloads/runs/{run_id}")
        return Path(store.client.download_artifacts(run_id, MODEL, str(copy)))


def run_in_home(run_id: str) -> Run | None:
    """Find a run under RECIL_HOME by its MLflow id. This needs no store, and works anywhere."""
    found = []
    for path in (home() / "runs").rglob(RESULTS):
        with suppress(InputError):
            run = Run.open(path.parent)
            if (run.results.mlflow or {}).get("run_id") == run_id:
                found.append(run)
    return found[0] if len(found) == 1 else None  # of two copies, MLflow knows the original


def existing_store() -> "Store | None":
    """Return the environment's store, or None if MLflow or its SQLite database is missing.

    Opening a missing database would create it.
    """
    link = environment_link()
    database = sqlite_file(link["tracking_uri"])
    if not mlflow_is_installed() or (database and not database.exists()):
        return None
    from recil.runs.tracking.store import Store

    return Store(link)


def _by_folder_tag(run_id: str) -> Path | None:
    if (store := existing_store()) is None:
        return None
    with store.explaining():
        published = store.find_run(run_id)
    folder = published and published.data.tags.get(FOLDER_TAG)
    return Path(folder) if folder else None
