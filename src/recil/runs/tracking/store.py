"""Connects to an MLflow store, and finds or creates the MLflow run for a run folder."""

import getpass
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from recil.errors import InputError, RecilError
from recil.host import home_folder
from recil.runs.link import ID_TAG, PARENT_TAG, Link, sqlite_file, uri_with_secrets

_DATABASE = "sqlite|postgresql|mysql|mssql"  # how the URI of one starts
_MADE_UP_NAME = r"[a-z]+-[a-z]+-\d+"  # MLflow's, as in bold-fox-12, unlike a user's --run-name
# MLflow's own time-out and retries would take minutes to give up on a dead server.
_HTTP_TIMEOUTS = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "20", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}


class StoreError(RecilError):
    """A request to the MLflow store failed. It may succeed later."""


class Store:
    def __init__(self, link: Link) -> None:
        self.link = link
        for name, value in _HTTP_TIMEOUTS.items():
            os.environ.setdefault(name, value)
        for name in ("alembic", "mlflow.store", "mlflow.tracking"):  # too verbose at INFO
            logging.getLogger(name).setLevel(logging.WARNING)
        logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        with self.explaining(), _opening_alone(link["tracking_uri"]):
            if "RECIL_CONTAINER" in os.environ and re.match(_DATABASE, link["tracking_uri"]):
                _require_same_schema(uri_with_secrets(link))
            self.client = mlflow.MlflowClient(uri_with_secrets(link))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn any exception that the store raises in the block into a `StoreError`."""
        try:
            yield
        except RecilError:
            raise
        except Exception as error:  # each kind of store raises its own exception types
            public_uri = self.link["tracking_uri"]
            reason = str(error).replace(uri_with_secrets(self.link), public_uri).partition("\n")[0]
            if "Max retries exceeded" in reason:
                reason = "it does not answer"
            raise StoreError(
                f"Cannot use the MLflow store {public_uri}: {reason.rstrip('.')}.",
                "Check that it is running, and check MLFLOW_TRACKING_URI. If that is unset, "
                "recil uses mlflow.db in the current folder.",
            ) from None

    def experiment_id(self) -> str:
        with self.explaining():
            if "experiment_id" in self.link:
                experiment = self.client.get_experiment(self.link["experiment_id"])
            else:
                name = self.link.get("experiment_name", "Default")
                experiment = self.client.get_experiment_by_name(name)
                if experiment is None:
                    return self.client.create_experiment(name)
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment '{experiment.name}' has been deleted.",
                f"Run `mlflow experiments restore -x {experiment.experiment_id}`, "
                "or set MLFLOW_EXPERIMENT_NAME to another name.",
            )
        return experiment.experiment_id

    def find_run(self, run_id: str) -> MlflowRun | None:
        try:
            return self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def all_runs(self, experiment_id: str, condition: str = "") -> list[MlflowRun]:
        """Return all runs of the experiment that meet `condition`, newest first."""
        page = self.client.search_runs([experiment_id], condition)
        runs = list(page)
        while page.token:
            page = self.client.search_runs([experiment_id], condition, page_token=page.token)
            runs += page
        return runs

    def parent_of(self, run_ids: Iterable[str | None]) -> MlflowRun | None:
        """Return the first study of recil's that one of the runs is nested under, if any."""
        for run_id in run_ids:
            child = self.find_run(run_id) if run_id else None
            parent_id = child.data.tags.get(PARENT_TAG) if child else None
            parent = self.find_run(parent_id) if parent_id else None
            if parent and parent.info.lifecycle_stage == "active" and ID_TAG in parent.data.tags:
                return parent
        return None

    def own_run(self, recil_id: str, name: str) -> MlflowRun:
        """Return the MLflow run that belongs to `recil_id`, creating it if necessary.

        That is the link's run, unless it is deleted or belongs to another id. Failing that, it is
        an earlier run tagged with `recil_id`, or a new one.
        """
        run = self.find_run(self.link["run_id"]) if "run_id" in self.link else None
        if run and run.info.lifecycle_stage != "active":  # deleted in the UI, so read-only
            run = None
        if run and ID_TAG not in run.data.tags:
            self.client.set_tag(run.info.run_id, ID_TAG, recil_id)
            if re.fullmatch(_MADE_UP_NAME, run.info.run_name):  # only now: any later is a user's
                self.client.update_run(run.info.run_id, name=name)
        if run and run.data.tags.get(ID_TAG, recil_id) == recil_id:
            return run
        experiment_id = self.experiment_id()
        if earlier := self.client.search_runs([experiment_id], f"tags.`{ID_TAG}` = '{recil_id}'"):
            return earlier[0]
        tags = {ID_TAG: recil_id, "mlflow.user": getpass.getuser(), "mlflow.source.name": "recil"}
        return self.client.create_run(experiment_id, tags=tags, run_name=name)


def _require_same_schema(uri: str) -> None:
    """Refuse a database whose tables are not those of this MLflow.

    A newer MLflow in the image would migrate it, and the host's could then no longer open it.
    """
    # Imported here, since with an older MLflow, importing Alembic logs a line for each plug-in.
    import sqlalchemy
    from alembic.migration import MigrationContext
    from alembic.script import ScriptDirectory

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        stored = MigrationContext.configure(connection).get_current_revision()
    migrations = ScriptDirectory(str(Path(mlflow.__file__).parent / "store/db_migrations"))
    if stored not in (None, migrations.get_current_head()):
        raise InputError(
            f"The image has MLflow {mlflow.__version__}, and the store is of another version.",
            "Rebuild the image with the host's MLflow: make image",
        )


def _opening_alone(uri: str) -> AbstractContextManager[object]:
    """Open a SQLite store in one process at a time. Two that create its tables at once ruin it."""
    if sqlite_file(uri) is None:
        return nullcontext()
    return FileLock(home_folder("locks") / "mlflow.lock")
