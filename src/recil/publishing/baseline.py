"""Logs an idle baseline to the MLflow run that `mlflow run -e baseline` has created."""

from uuid import uuid4

from recil import metric
from recil.energy.baseline import Baseline
from recil.runs.link import environment_link
from recil.runs.tracking.store import Store


def publish_baseline(baseline: Baseline) -> None:
    """Log the idle power in watts, with the energy source and the host as tags."""
    store = Store(environment_link())
    with store.explaining():
        mlflow_run = store.own_run(uuid4().hex, f"baseline-{baseline.source}")
        run_id = mlflow_run.info.run_id
        store.client.set_tag(run_id, "recil.energy_source", baseline.source)
        store.client.set_tag(run_id, "recil.host", baseline.host)
        store.client.log_metric(run_id, metric.ENERGY_BASELINE_W, baseline.watts)
