import time
from concurrent.futures import ThreadPoolExecutor

import mlflow
import pytest
from mlflow import MlflowClient

import recil
from recil.publishing.publisher import new_link
from recil.runs.link import environment_link
from recil.runs.tracking.store import Store
from tests.support.runs import history, series, small_run


@pytest.mark.plots
@pytest.mark.publishes
def test_mlflow_has_what_the_run_folder_has(photos):
    run = small_run(photos, [2, 2], meter="estimate", baseline_watts=1)
    logged = MlflowClient().get_run(run.results.mlflow["run_id"])

    for key in run.results.tasks[1].metrics:
        expected = [pair for pair in enumerate(series(run, key)) if pair[1] is not None]
        assert history(run, key) == expected
    assert run.results.summary.items() <= logged.data.metrics.items()
    assert (logged.info.status, logged.info.run_name) == ("FINISHED", run.results.name)
    assert logged.data.params["settings.increments"] == "2,2"
    assert logged.data.params["settings.method_settings.main.epochs"] == "160"
    assert logged.data.tags["recil.folder"] == str(run.folder)
    assert logged.data.tags["recil.energy_source"] == "estimate"
    artifacts = {file.path for file in MlflowClient().list_artifacts(logged.info.run_id)}
    plots = {"curves.png", "power.png", "training.png"}
    evidence = {"split.json", "answers", "classes.json", "next-photos.csv"}
    assert artifacts == {"results.json", "power.csv", "model.onnx", *plots, *evidence}
    view = MlflowClient().get_experiment(logged.info.experiment_id).tags
    assert "summary/energy_net_kwh" in view["mlflow.sharedViewState.recil"]


@pytest.mark.publishes
def test_a_store_that_fails_once_is_caught_up(photos, monkeypatch, logged):
    failures = [OSError("the store is away")]

    def flaky(client, run_id, metrics=(), log_batch=MlflowClient.log_batch, **rest):
        if metrics and failures:
            raise failures.pop()
        return log_batch(client, run_id, metrics, **rest)

    monkeypatch.setattr(MlflowClient, "log_batch", flaky)
    run = small_run(photos, [2, 2])
    assert history(run, "data/classes") == [(0, 2), (1, 4)]
    assert "the store is away" in logged()


@pytest.mark.publishes
def test_the_run_that_mlflow_made_is_used_once(photos, monkeypatch):
    waiting = MlflowClient().create_run("0").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", waiting)
    first, second = small_run(photos, [2]), small_run(photos, [2])
    assert first.results.mlflow["run_id"] == waiting != second.results.mlflow["run_id"]
    assert first.results.name != second.results.name


@pytest.mark.publishes
def test_a_container_with_another_mlflow_leaves_the_hosts_database_alone(photos, monkeypatch):
    monkeypatch.setenv("RECIL_HOST_MLFLOW", "3.0.0")
    with pytest.raises(recil.InputError, match=f"image has MLflow {mlflow.__version__}"):
        small_run(photos, [2])


@pytest.mark.publishes
def test_a_run_keeps_the_name_that_a_user_gave_it(photos):
    run = small_run(photos, [2], method="simplecil")
    MlflowClient().update_run(run_id := run.results.mlflow["run_id"], name="line-a-1")
    assert recil.update(run.folder, settle_seconds=0).has_task
    assert MlflowClient().get_run(run_id).info.run_name == "line-a-1"


@pytest.mark.publishes
@pytest.mark.parametrize("chosen", [None, "Week 12"])
def test_only_mlflows_made_up_name_is_replaced(chosen, monkeypatch):
    waiting = MlflowClient().create_run("0", run_name=chosen).info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", waiting)
    Store(environment_link()).own_run("id", "ours")
    assert MlflowClient().get_run(waiting).info.run_name == (chosen or "ours")


@pytest.mark.publishes
def test_a_deleted_experiment_is_explained(monkeypatch):
    MlflowClient().delete_experiment(MlflowClient().create_experiment("gone"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "gone")
    with pytest.raises(recil.InputError, match="experiments restore"):
        new_link()


@pytest.mark.publishes
def test_sync_publishes_anew_a_run_that_was_deleted_in_mlflow(photos):
    run = small_run(photos, [2])
    MlflowClient().delete_run(run.results.mlflow["run_id"])
    synced = recil.sync(run.folder)
    assert synced.results.mlflow["run_id"] != run.results.mlflow["run_id"]
    assert history(synced, "data/classes") == [(0, 2)]


@pytest.mark.publishes
def test_a_new_database_is_opened_by_one_at_a_time(monkeypatch):
    events = []

    def open_slowly(uri):
        events.append("start")
        time.sleep(0.2)
        events.append("end")

    monkeypatch.setattr("mlflow.MlflowClient", open_slowly)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Store, [{"tracking_uri": "sqlite:///new.db"}] * 2))
    assert events == ["start", "end", "start", "end"]
