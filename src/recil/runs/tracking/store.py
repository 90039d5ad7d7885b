"""An MLflow store, and the run in it that publishes a folder."""

import getpass
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import mlflow
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from recil.runs.tracking.link import ID_TAG, Link, usable_uri
from recil.support.errors import InputError, RecilError

_MADE_UP_NAME = r"[a-z]+-[a-z]+-\d+"  # MLflow's, such as bold-fox-12. A user's --run-name stays.
# MLflow's own time-out and retries would take minutes to give up on a dead server.
_HTTP_TIMEOUTS = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "20", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}


class StoreError(RecilError):
    """The store did not do what it was asked. It may later."""


class Store:
    def __init__(self, link: Link) -> None:
        self.link = link
        _require_hosts_version(link["tracking_uri"])
        for name, value in _HTTP_TIMEOUTS.items():
            os.environ.setdefault(name, value)
        for name in ("alembic", "mlflow.store", "mlflow.tracking"):  # they narrate
            logging.getLogger(name).setLevel(logging.WARNING)
        logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        with self.explaining():
            self.client = mlflow.MlflowClient(usable_uri(link))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns whatever the store raises into a `StoreError`."""
        try:
            yield
        except RecilError:
            raise
        except Exception as error:  # each kind of store has its own
            public_uri = self.link["tracking_uri"]
            reason = str(error).replace(usable_uri(self.link), public_uri).partition("\n")[0]
            if "Max retries exceeded" in reason:
                reason = "it does not answer"
            raise StoreError(
                f"Cannot use the MLflow store {public_uri}: {reason.rstrip('.')}.",
                "Check that it runs, and MLFLOW_TRACKING_URI. Without that, recil uses mlflow.db "
                "in the current folder.",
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
        """The newest first."""
        runs = list(page := self.client.search_runs([experiment_id], condition))
        while page.token:
            page = self.client.search_runs([experiment_id], condition, page_token=page.token)
            runs += page
        return runs

    def own_run(self, recil_id: str, name: str) -> MlflowRun:
        """The link's run unless another has it, else the one made earlier, else a new one."""
        run = self.find_run(self.link["run_id"]) if "run_id" in self.link else None
        if run and run.info.lifecycle_stage != "active":  # deleted in the UI, and now read-only
            run = None
        if run and ID_TAG not in run.data.tags:
            self.client.set_tag(run.info.run_id, ID_TAG, recil_id)
        if run and run.data.tags.get(ID_TAG, recil_id) == recil_id:
            if re.fullmatch(_MADE_UP_NAME, run.info.run_name):
                self.client.update_run(run.info.run_id, name=name)
            return run
        experiment_id = self.experiment_id()
        if earlier := self.client.search_runs([experiment_id], f"tags.`{ID_TAG}` = '{recil_id}'"):
            return earlier[0]
        tags = {ID_TAG: recil_id, "mlflow.user": getpass.getuser(), "mlflow.source.name": "recil"}
        return self.client.create_run(experiment_id, tags=tags, run_name=name)


def _require_hosts_version(uri: str) -> None:
    """A container's newer MLflow would migrate the database, and lock the host's own out."""
    hosts = os.environ.get("RECIL_HOST_MLFLOW")
    if hosts and hosts != mlflow.__version__ and not uri.startswith("http"):
        raise InputError(
            f"The image has MLflow {mlflow.__version__}, but the host has {hosts}.",
            f"Rebuild the image: make image MLFLOW_VERSION={hosts}",
        )
