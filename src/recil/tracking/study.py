"""A study's own MLflow run, under which its runs are nested."""

from recil.runs.context_matrix import MATRIX_CSV, MATRIX_PLOT, ContextMatrix
from recil.runs.folder import Run
from recil.runs.results import Status
from recil.tracking.store import FOLDER_TAG, MLFLOW_STATUS, Store


class StudyPublisher:
    def __init__(self, store: Store, name: str, folder: str) -> None:
        self._client = store.client
        self.run_id = store.start_run(name)
        self._client.set_tag(self.run_id, FOLDER_TAG, folder)

    def adopt(self, run: Run) -> None:
        if run.results.mlflow:
            self._client.set_tag(run.results.mlflow["run_id"], "mlflow.parentRunId", self.run_id)

    def publish(self, matrix: ContextMatrix) -> None:
        self._client.set_tag(
            self.run_id, "recil.synthetic_data", str(matrix.synthetic_data).lower()
        )
        for trained_on, run in matrix.runs.items():
            source = run.results.energy_source or "none"
            self._client.set_tag(self.run_id, "recil.energy_source", source)
            for context, accuracy in zip(matrix.contexts, matrix.row(trained_on), strict=True):
                self._client.log_metric(self.run_id, f"trained_on/{trained_on}/{context}", accuracy)
        for name in (MATRIX_CSV, MATRIX_PLOT):
            self._client.log_artifact(self.run_id, str(matrix.folder / name))

    def close(self, status: Status) -> None:
        self._client.set_terminated(self.run_id, MLFLOW_STATUS[status])
