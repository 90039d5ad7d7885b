"""Publishes a study, such as a sweep, as an MLflow run under which its runs can be nested."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from posixpath import dirname
from typing import TYPE_CHECKING
from uuid import uuid4

from recil.runs.folder import Run
from recil.runs.results import Results, Status, status_after
from recil.runs.tracking.link import FOLDER_TAG, MLFLOW_STATUS, Link, environment_link
from recil.runs.tracking.publisher import in_background, new_link
from recil.support.errors import RecilError
from recil.support.logs import log

if TYPE_CHECKING:
    from mlflow import MlflowClient


_TIMEOUT_S = 10
_REPORT_TIMEOUT_S = 60
_LONGEST_TAG = 5000
_PARENT_TAG = "mlflow.parentRunId"


class StudyPublisher:
    """Publishes one study. A failing store only causes a warning, as the folder has everything."""

    def __init__(self, link: Link | None, name: str) -> None:
        self._link, self._name = link, name
        self._id = uuid4().hex
        self.status: Status = "finished"  # the final status, unless an exception is raised

    def start(self, folder: Path) -> None:
        self._call(lambda client, run_id: client.set_tag(run_id, FOLDER_TAG, str(folder)))

    def adopt(self, run: Run) -> None:
        """Nest `run` under the study's MLflow run."""
        if child_id := (run.results.mlflow or {}).get("run_id"):
            self._call(lambda client, run_id: client.set_tag(child_id, _PARENT_TAG, run_id))

    def nest_under(self, parent_id: str) -> None:
        self._call(lambda client, run_id: client.set_tag(run_id, _PARENT_TAG, parent_id))

    def publish(
        self,
        runs: Sequence[Results],
        folder: Path,
        files: Sequence[str],
        metrics: Mapping[str, float] | None = None,
        finding: str | None = None,
    ) -> None:
        """Publish the study's results about `runs`. `files` are paths relative to `folder`."""
        sources = sorted({run.energy_source or "none" for run in runs})
        is_synthetic = any(run.synthetic_data for run in runs)

        def send(client: "MlflowClient", run_id: str) -> None:
            client.set_tag(run_id, "recil.energy_source", ", ".join(sources))
            client.set_tag(run_id, "recil.synthetic_data", str(is_synthetic).lower())
            if finding:
                client.set_tag(run_id, "recil.finding", finding[:_LONGEST_TAG])
            for key, value in (metrics or {}).items():
                client.log_metric(run_id, key, value)
            for name in files:
                client.log_artifact(run_id, str(folder / name), dirname(name) or None)

        self._call(send, _REPORT_TIMEOUT_S)

    def close(self, status: Status) -> None:
        self._call(lambda client, run_id: client.set_terminated(run_id, MLFLOW_STATUS[status]))

    def _call(
        self, work: Callable[["MlflowClient", str], object], timeout_s: float = _TIMEOUT_S
    ) -> None:
        if not (link := self._link):
            return
        from recil.runs.tracking.store import Store

        def in_own_run() -> None:
            store = Store(link)
            with store.explaining():
                work(store.client, store.own_run(self._id, self._name).info.run_id)

        try:
            in_background(in_own_run).result(timeout_s)
        except (RecilError, TimeoutError):
            log.warning("the study's results could not be sent to MLflow. Its folder has them.")


@contextmanager
def published_study(name: str, folder: Path) -> Iterator[StudyPublisher]:
    study = StudyPublisher(new_link(), name)
    study.start(folder)
    try:
        yield study
    except BaseException as error:
        study.close(status_after(error))
        raise
    study.close(study.status)


def nest_waiting_run(run: Run) -> None:
    """Nest the empty MLflow run that `mlflow run -e resume` creates under the resumed run."""
    waiting, own = environment_link(), run.results.mlflow or {}
    if "run_id" in waiting and "run_id" in own and waiting["run_id"] != own["run_id"]:
        StudyPublisher(waiting, f"resume-{run.results.name}").nest_under(own["run_id"])
