"""Fills the run that `mlflow run -e baseline` has made."""

from recil.energy.baseline import Baseline
from recil.tracking.store import connect


def publish_baseline(baseline: Baseline) -> None:
    store = connect()
    if store.waiting_run_id:
        run_id = store.start_run(f"baseline-{baseline.source}")
        store.client.set_tag(run_id, "recil.energy_source", baseline.source)
        store.client.set_tag(run_id, "recil.host", baseline.host)
        store.client.log_metric(run_id, "energy/baseline_w", baseline.watts)
