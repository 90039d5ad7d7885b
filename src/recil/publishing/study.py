"""Publishes a study, such as a sweep, as an MLflow run under which its runs can be nested.

MLflow is imported only when it is needed, since a study works without it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from posixpath import dirname
from typing import TYPE_CHECKING, TypeVar
from uuid import uuid4

from recil.errors import RecilError
from recil.logs import log
from recil.publishing.description import LONGEST_TAG, as_markdown, markdown_table, set_description
from recil.publishing.publisher import in_background, link_for_new_run
from recil.reports.tables import Table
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
    run_id_of,
)
from recil.runs.results import Results, Status, status_after

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from recil.runs.tracking.store import Store

_TIMEOUT_S = 10
_REPORT_TIMEOUT_S = 60

Result = TypeVar("Result")


class StudyPublisher:
    """Publishes one study. A failing store only causes a warning, as the folder has everything."""

    def __init__(self, link: Link | None, name: str) -> None:
        self._link = link
        self._name = name
        self._id = uuid4().hex
        self._has_failed = False
        self.status: Status = "finished"  # the final status, unless an exception is raised

    def continue_parent_of(self, runs: Sequence[Run]) -> None:
        """Publish to the MLflow run that `runs` are nested under already, if there is one.

        The empty run that `mlflow run` has made for this call is then nested under it too.
        """
        link = self._link
        if not link:
            return
        run_ids = [run_id_of(run.results.mlflow) for run in runs]
        try:
            parent = _ask_store(link, lambda store: store.parent_of(run_ids), _TIMEOUT_S)
        except (RecilError, TimeoutError):
            return
        if parent is None:
            return

        parent_id = parent.info.run_id
        if run_id_of(link) not in (None, parent_id):
            StudyPublisher(link, f"again-{self._name}").nest_under(parent_id)
        self._link = {**link, "run_id": parent_id}
        self._id = parent.data.tags[ID_TAG]

    def start(self, folder: Path) -> None:
        def mark_running(client: "MlflowClient", run_id: str) -> None:
            client.set_tag(run_id, FOLDER_TAG, str(folder))
            client.update_run(run_id, status=MLFLOW_STATUS["running"])

        self._send(mark_running)

    def adopt(self, run: Run, name: str | None = None) -> None:
        """Nest `run` under the study's MLflow run. A `name` replaces the one that recil gave it."""
        child_id = run_id_of(run.results.mlflow)
        if not child_id:
            return

        def nest_child(client: "MlflowClient", run_id: str) -> None:
            client.set_tag(child_id, PARENT_TAG, run_id)
            if name and client.get_run(child_id).info.run_name == run.results.name:
                client.update_run(child_id, name=name)

        self._send(nest_child)

    def nest_under(self, parent_id: str) -> None:
        self._send(lambda client, run_id: client.set_tag(run_id, PARENT_TAG, parent_id))

    def publish(
        self,
        runs: Sequence[Results],
        folder: Path,
        files: Sequence[str],
        metrics: Mapping[str, float] | None = None,
        finding: str | None = None,
        table: Table | None = None,
        figure: str | None = None,
    ) -> None:
        """Publish the study's results about `runs`.

        `files` are paths relative to `folder`. The description shows the `finding`, the `table`,
        and the one of those files that `figure` names.
        """
        sources = sorted({run.energy_source or "none" for run in runs})
        is_synthetic = any(run.synthetic_data for run in runs)

        def log_results(client: "MlflowClient", run_id: str) -> None:
            client.set_tag(run_id, "recil.energy_source", ", ".join(sources))
            client.set_tag(run_id, "recil.synthetic_data", str(is_synthetic).lower())
            if finding:
                client.set_tag(run_id, "recil.finding", finding[:LONGEST_TAG])
                blocks = [as_markdown(finding)]
                if table:
                    blocks.append(markdown_table(table))
                if figure:
                    blocks.append(f"![The results](get-artifact?path={figure}&run_uuid={run_id})")
                set_description(client, client.get_run(run_id), blocks)
            for key, value in (metrics or {}).items():
                client.log_metric(run_id, key, value)
            for name in files:
                client.log_artifact(run_id, str(folder / name), dirname(name) or None)

        self._send(log_results, _REPORT_TIMEOUT_S)

    def close(self, status: Status) -> None:
        self._send(lambda client, run_id: client.set_terminated(run_id, MLFLOW_STATUS[status]))

    def _send(
        self, request: Callable[["MlflowClient", str], object], timeout_s: float = _TIMEOUT_S
    ) -> None:
        """Call `request` with a client and the id of the study's MLflow run, made if necessary."""
        if not self._link:
            return

        def send_to(store: "Store") -> None:
            mlflow_run = store.own_run(self._id, self._name)
            request(store.client, mlflow_run.info.run_id)

        try:
            _ask_store(self._link, send_to, timeout_s)
        except (RecilError, TimeoutError):
            if not self._has_failed:
                log.warning("the study's results could not be sent to MLflow. Its folder has them.")
            self._has_failed = True


@contextmanager
def published_study(
    name: str, folder: Path, earlier_runs: Sequence[Run] = ()
) -> Iterator[StudyPublisher]:
    """Publish a study during the block. With `earlier_runs` of it, it continues their parent."""
    publisher = StudyPublisher(link_for_new_run(), name)
    if earlier_runs:
        publisher.continue_parent_of(earlier_runs)
    publisher.start(folder)
    try:
        yield publisher
    except BaseException as error:
        publisher.close(status_after(error))
        raise
    publisher.close(publisher.status)


def restore_link(run: Run) -> None:
    """Link a stored run to its own MLflow run, wherever the command was started.

    The empty MLflow run that `mlflow run -e resume` creates is nested under that one.
    """
    if not mlflow_is_installed():
        return
    run.results.mlflow = link_for_stored_run(run.results.mlflow)

    link = environment_link()
    run_id = run_id_of(run.results.mlflow)
    if run_id and run_id_of(link) not in (None, run_id):
        StudyPublisher(link, f"resume-{run.results.name}").nest_under(run_id)


def _ask_store(link: Link, request: Callable[["Store"], Result], timeout_s: float) -> Result:
    """Return the result of `request`. Raise `RecilError` or `TimeoutError` if the store fails."""
    from recil.runs.tracking.store import Store  # loads MLflow

    def ask() -> Result:
        store = Store(link)
        with store.explaining():
            return request(store)

    return in_background(ask).result(timeout_s)
