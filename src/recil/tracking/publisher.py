"""Copies a run folder into an MLflow run."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from recil.config.nesting import flatten
from recil.runs import folder
from recil.runs.folder import Run
from recil.runs.results import Results
from recil.tracking.store import FOLDER_TAG, MLFLOW_STATUS, Store

_ARTIFACTS = (folder.RESULTS, folder.POWER_LOG, folder.MODEL, folder.CURVES_PLOT, folder.POWER_PLOT)


class Publisher:
    """A store that fails later costs a warning, not the run: the next call catches up."""

    def __init__(self, store: Store, run: Run, warn: Callable[[str], None]) -> None:
        self._client = store.client
        self._run = run
        self._warn = warn
        self._published_tasks = 0
        self.run_id = store.start_run(run.results.name)
        self._client.log_batch(self.run_id, params=_parameters(run.results), tags=self._tags())

    def publish(self) -> None:
        """Log the tasks that MLflow does not have yet."""
        with self._warning_on_failure():
            for task in self._run.results.tasks[self._published_tasks :]:
                ended_ms = round(1000 * (task.started.timestamp() + task.metrics["time/train_s"]))
                metrics = [Metric(*pair, ended_ms, task.task) for pair in task.metrics.items()]
                self._client.log_batch(self.run_id, metrics=metrics, tags=self._tags())
                self._published_tasks += 1

    def close(self) -> None:
        """Add the summary and the artifacts, and end the MLflow run."""
        self.publish()
        results = self._run.results
        with self._warning_on_failure():
            for key, value in results.summary.items():
                self._client.log_metric(self.run_id, key, value, step=results.tasks[-1].task)
            for name in _ARTIFACTS:
                if (self._run.folder / name).exists():
                    self._client.log_artifact(self.run_id, str(self._run.folder / name))
            self._client.log_batch(self.run_id, tags=self._tags())
            self._client.set_terminated(self.run_id, MLFLOW_STATUS[results.status])

    def _tags(self) -> list[RunTag]:
        results = self._run.results
        tags = {
            FOLDER_TAG: self._run.folder,
            # `mlflow run` sets MLflow's own status from the exit code.
            "recil.status": results.status,
            "recil.synthetic_data": results.synthetic_data,
            "recil.flagged_tasks": sum(bool(task.flags) for task in results.tasks),
            **{f"recil.{name}": value for name, value in results.environment.items()},
        }
        if results.tasks:
            tags["recil.energy_source"] = results.energy_source or "none"
        return [RunTag(name, _text(value)) for name, value in tags.items()]

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each kind of store has its own
            self._warn(f"MLflow did not take the results, which are safe in the folder: {error}")


def _parameters(results: Results) -> list[Param]:
    """Under `settings.`, since `mlflow run` has logged what was typed, and that cannot change."""
    named = flatten(results.settings, "settings.")
    return [Param(name, _text(value)) for name, value in named if value is not None]


def _text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | list) else str(value)
