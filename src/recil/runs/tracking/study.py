"""A study's own MLflow run, under which its runs are nested."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from posixpath import dirname
from typing import TYPE_CHECKING
from uuid import uuid4

from recil.errors import RecilError
from recil.runs.context_matrix import MATRIX_CSV, MATRIX_PLOT, ContextMatrix
from recil.runs.folder import Run
from recil.runs.results import Status, status_after
from recil.tracking.background import in_background
from recil.tracking.link import FOLDER_TAG, MLFLOW_STATUS, Link, environment_link
from recil.tracking.publisher import new_link

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from recil.report.comparison import Report

_PATIENCE_S = 10
_REPORT_PATIENCE_S = 60
_LONGEST_TAG = 5000
_PARENT_TAG = "mlflow.parentRunId"


class StudyPublisher:
    """A store that fails costs a warning. The study's folder has everything."""

    def __init__(self, link: Link | None, name: str, warn: Callable[[str], None]) -> None:
        self._link, self._name, self._warn = link, name, warn
        self._id = uuid4().hex
        self.status: Status = "finished"  # how it ends, unless something is raised

    def start(self, folder: Path) -> None:
        self._call(lambda client, run_id: client.set_tag(run_id, FOLDER_TAG, str(folder)))

    def adopt(self, run: Run) -> None:
        if child_id := (run.results.mlflow or {}).get("run_id"):
            self._call(lambda client, run_id: client.set_tag(child_id, _PARENT_TAG, run_id))

    def nest_under(self, parent_id: str) -> None:
        self._call(lambda client, run_id: client.set_tag(run_id, _PARENT_TAG, parent_id))

    def publish(self, matrix: ContextMatrix) -> None:
        def log(client: "MlflowClient", run_id: str) -> None:
            client.set_tag(run_id, "recil.synthetic_data", str(matrix.synthetic_data).lower())
            for trained_on, run in matrix.runs.items():
                client.set_tag(run_id, "recil.energy_source", run.results.energy_source or "none")
                for context, accuracy in zip(matrix.contexts, matrix.row(trained_on), strict=True):
                    client.log_metric(run_id, f"trained_on/{trained_on}/{context}", accuracy)
            for name in (MATRIX_CSV, MATRIX_PLOT):
                client.log_artifact(run_id, str(matrix.folder / name))

        self._call(log)

    def publish_report(self, report: "Report") -> None:
        def log(client: "MlflowClient", run_id: str) -> None:
            runs = report.comparison.runs
            sources = sorted({run.energy_source or "none" for run in runs})
            synthetic = any(run.synthetic_data for run in runs)
            client.set_tag(run_id, "recil.energy_source", ", ".join(sources))
            client.set_tag(run_id, "recil.synthetic_data", str(synthetic).lower())
            client.set_tag(run_id, "recil.finding", report.finding[:_LONGEST_TAG])
            for name in report.files:
                client.log_artifact(run_id, str(report.folder / name), dirname(name) or None)

        self._call(log, _REPORT_PATIENCE_S)

    def close(self, status: Status) -> None:
        self._call(lambda client, run_id: client.set_terminated(run_id, MLFLOW_STATUS[status]))

    def _call(
        self, work: Callable[["MlflowClient", str], object], patience_s: float = _PATIENCE_S
    ) -> None:
        if not (link := self._link):
            return
        from recil.tracking.store import Store

        def in_own_run() -> None:
            store = Store(link)
            with store.explaining():
                work(store.client, store.own_run(self._id, self._name).info.run_id)

        try:
            in_background(in_own_run).result(patience_s)
        except (RecilError, TimeoutError):
            self._warn("MLflow did not take the study's own results. Its folder has them.")


@contextmanager
def published_study(
    name: str, folder: Path, warn: Callable[[str], None]
) -> Iterator[StudyPublisher]:
    study = StudyPublisher(new_link(warn), name, warn)
    study.start(folder)
    try:
        yield study
    except BaseException as error:
        study.close(status_after(error))
        raise
    study.close(study.status)


def nest_waiting_run(run: Run, warn: Callable[[str], None]) -> None:
    """`mlflow run -e resume` has made a run that stays empty. It goes under the real one."""
    waiting, own = environment_link(), run.results.mlflow or {}
    if "run_id" in waiting and "run_id" in own and waiting["run_id"] != own["run_id"]:
        StudyPublisher(waiting, f"resume-{run.results.name}", warn).nest_under(own["run_id"])
