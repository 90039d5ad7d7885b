"""Publishes a study, such as a sweep, as an MLflow run under which its runs can be nested."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from posixpath import dirname
from typing import TYPE_CHECKING
from uuid import uuid4

from recil.errors import RecilError
from recil.logs import log
from recil.publishing.description import describe
from recil.publishing.publisher import in_background, new_link
from recil.runs.folder import Run
from recil.runs.link import (
    FOLDER_TAG,
    ID_TAG,
    MLFLOW_STATUS,
    PARENT_TAG,
    Link,
    environment_link,
    link_for_stored_run,
    mlflow_is_installed,
)
from recil.runs.results import Results, Status, status_after

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as MlflowRun


_TIMEOUT_S = 10
_REPORT_TIMEOUT_S = 60
_LONGEST_TAG = 5000


class StudyPublisher:
    """Publishes one study. A failing store only causes a warning, as the folder has everything."""

    def __init__(self, link: Link | None, name: str) -> None:
        self._link, self._name = link, name
        self._id = uuid4().hex
        self.status: Status = "finished"  # the final status, unless an exception is raised

    def start(self, folder: Path) -> None:
        def mark(client: "MlflowClient", run_id: str) -> None:
            client.set_tag(run_id, FOLDER_TAG, str(folder))
            client.update_run(run_id, status=MLFLOW_STATUS["running"])

        self._call(mark)

    def continue_parent_of(self, runs: Sequence[Run]) -> None:
        """Publish to the MLflow run that `runs` are nested under already, if there is one.

        The empty run that `mlflow run` has made for this call is then nested under it too.
        """
        if not (link := self._link):
            return
        from recil.runs.tracking.store import Store

        def find() -> "MlflowRun | None":
            store = Store(link)
            with store.explaining():
                return store.parent_of([(run.results.mlflow or {}).get("run_id") for run in runs])

        with suppress(RecilError, TimeoutError):
            if parent := in_background(find).result(_TIMEOUT_S):
                if link.get("run_id", parent.info.run_id) != parent.info.run_id:
                    StudyPublisher(link, f"again-{self._name}").nest_under(parent.info.run_id)
                self._link = {**link, "run_id": parent.info.run_id}
                self._id = parent.data.tags[ID_TAG]

    def adopt(self, run: Run, name: str | None = None) -> None:
        """Nest `run` under the study's MLflow run. A `name` replaces the one that recil gave it."""

        def nest(client: "MlflowClient", run_id: str) -> None:
            client.set_tag(child_id, PARENT_TAG, run_id)
            if name and client.get_run(child_id).info.run_name == run.results.name:
                client.update_run(child_id, name=name)

        if child_id := (run.results.mlflow or {}).get("run_id"):
            self._call(nest)

    def nest_under(self, parent_id: str) -> None:
        self._call(lambda client, run_id: client.set_tag(run_id, PARENT_TAG, parent_id))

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
                describe(client, client.get_run(run_id), finding)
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
def published_study(
    name: str, folder: Path, earlier: Sequence[Run] = ()
) -> Iterator[StudyPublisher]:
    """Publish a study during the block. `earlier` are the runs that an earlier call of it made."""
    study = StudyPublisher(new_link(), name)
    if earlier:
        study.continue_parent_of(earlier)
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


def relink(run: Run) -> None:
    """Link the run to its own MLflow run, wherever the command was started."""
    if mlflow_is_installed():
        run.results.mlflow = link_for_stored_run(run.results.mlflow)
        nest_waiting_run(run)
