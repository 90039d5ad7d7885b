"""Reads a stored run's settings, catalog and MLflow link, which needs no torch."""

from typing import Any

from recil.config.paths import method_name
from recil.config.settings import BEFORE_THE_SETTING, OPTIONAL_FOLDERS, Settings, StoredRunSettings
from recil.data.catalog import Catalog
from recil.data.invar100 import fetch_data
from recil.data.sources import open_source
from recil.experiment.trusted_methods import require_trusted
from recil.runs.folder import Run
from recil.runs.split_file import load_split
from recil.runs.tracking.link import link_for_stored_run, mlflow_is_installed
from recil.runs.tracking.study import nest_waiting_run
from recil.support.errors import InputError

# A change to one of these needs a new model.
MODEL_SETTINGS = ("deploy_precision", "unknown", "refuse_known", "threshold_photos")
_CHANGEABLE = {
    "data",
    "labels",
    "test",
    "device",
    "meter",
    "precision",
    "method",
    "skip_unreadable",
    *MODEL_SETTINGS,
}


def changed_settings(run: Run, changes: StoredRunSettings) -> dict[str, Any]:
    """Return the run's settings with `changes` applied, in the form that `results.json` stores."""
    method = run.results.recipe.method
    if changes.method is None:
        require_trusted(method)
    elif method_name(changes.method) != method_name(method):
        raise InputError(
            f"The run's method is {method}, and cannot change.",
            "--method only says where a method's own file is now.",
        )
    changed = BEFORE_THE_SETTING | run.results.settings
    changed |= changes.model_dump(include=_CHANGEABLE, exclude_none=True)
    return changed | {name: None for name in OPTIONAL_FOLDERS if changed.get(name) == "none"}


def stored_catalog(run: Run, settings: Settings) -> Catalog:
    fetch_data(settings.data)
    return load_split(run, open_source(settings.data, settings.zip_encoding))


def relink(run: Run) -> None:
    """Link the run to its own MLflow run, wherever the command was started."""
    if mlflow_is_installed():
        run.results.mlflow = link_for_stored_run(run.results.mlflow)
        nest_waiting_run(run)
