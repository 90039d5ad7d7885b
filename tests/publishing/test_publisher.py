import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient

import recil
from recil.publishing import publisher, upload
from recil.publishing.publisher import link_for_new_run
from recil.runs.link import environment_link
from recil.runs.tracking.store import Store
from tests.support.runs import around_tasks, history, series, small_run


def cheap_run(photos, increments):
    return small_run(photos, increments, method="simplecil")


def mlflow_id(run):
    return run.results.mlflow["run_id"]


@pytest.mark.plots
@pytest.mark.publishes
def test_mlflow_has_what_the_run_folder_has(photos):
    run = small_run(photos, [2, 2], method="replay", meter="estimate", baseline_watts=1)
    client = MlflowClient()
    mlflow_run = client.get_run(mlflow_id(run))

    for key in run.results.tasks[1].metrics:
        points = enumerate(series(run, key))
        assert history(run, key) == [(step, value) for step, value in points if value is not None]
    assert run.results.summary.items() <= mlflow_run.data.metrics.items()
    assert mlflow_run.info.status == "FINISHED"
    assert mlflow_run.info.run_name == run.results.name

    first_epochs = run.results.settings["method_settings"]["first"]["epochs"]
    assert mlflow_run.data.params["settings.method_settings.first.epochs"] == str(first_epochs)
    assert mlflow_run.data.params["settings.increments"] == "2,2"
    assert mlflow_run.data.tags["recil.folder"] == str(run.folder)
    assert mlflow_run.data.tags["recil.energy_source"] == "estimate"

    assert {file.path for file in client.list_artifacts(mlflow_id(run))} == {
        "results.json",
        "power.csv",
        "model.onnx",
        "curves.png",
        "power.png",
        "training.png",
        "split.json",
        "answers",
        "classes.json",
        "next-photos.csv",
    }
    experiment = client.get_experiment(mlflow_run.info.experiment_id)
    assert "summary/energy_net_kwh" in experiment.tags["mlflow.sharedViewState.recil-my-photos"]


@pytest.mark.publishes
def test_a_store_that_fails_for_a_while_is_caught_up_after_one_warning(photos, monkeypatch, logged):
    failures = [OSError("the store is away")] * 2
    real_log_batch = MlflowClient.log_batch

    def flaky_log_batch(client, run_id, metrics=(), **others):
        if metrics and failures:
            raise failures.pop()
        return real_log_batch(client, run_id, metrics, **others)

    monkeypatch.setattr(MlflowClient, "log_batch", flaky_log_batch)
    monkeypatch.setattr(publisher, "_TASK_TIMEOUT_S", 120)  # however busy the machine is
    run = cheap_run(photos, [2, 2])
    assert history(run, "data/classes") == [(0, 2), (1, 4)]
    assert logged().count("the store is away") == 1


@pytest.mark.publishes
def test_an_upload_ends_before_the_next_task_is_metered(photos, monkeypatch):
    events = []

    def slow_upload(store, run):
        time.sleep(0.2)
        events.append("uploaded")
        return upload.UploadResult(store.link, run.results.id, tasks=0, artifacts=False)

    monkeypatch.setattr(upload, "upload", slow_upload)
    monkeypatch.setattr(publisher, "_TASK_TIMEOUT_S", 120)
    with around_tasks(before=lambda number: events.append(f"task {number}")):
        cheap_run(photos, [2, 2])
    assert events[:4] == ["uploaded", "task 0", "uploaded", "task 1"]


@pytest.mark.publishes
def test_the_run_that_mlflow_made_is_used_once(photos, monkeypatch):
    made_by_mlflow = MlflowClient().create_run("0").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", made_by_mlflow)
    first = cheap_run(photos, [2])
    second = cheap_run(photos, [2])
    assert mlflow_id(first) == made_by_mlflow
    assert mlflow_id(second) != made_by_mlflow
    assert first.results.name != second.results.name


@pytest.mark.publishes
def test_a_run_keeps_the_name_that_a_user_gave_it(photos):
    run = cheap_run(photos, [2])
    MlflowClient().update_run(mlflow_id(run), name="line-a-1")
    assert recil.update(run.folder, settle_seconds=0).has_task
    assert MlflowClient().get_run(mlflow_id(run)).info.run_name == "line-a-1"


@pytest.mark.parametrize(("users_name", "expected"), [(None, "recil's"), ("Week 12", "Week 12")])
def test_only_mlflows_made_up_name_is_replaced(users_name, expected, monkeypatch):
    run_id = MlflowClient().create_run("0", run_name=users_name).info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    Store(environment_link()).own_run("id", "recil's")
    assert MlflowClient().get_run(run_id).info.run_name == expected


def test_a_deleted_experiment_is_explained(monkeypatch):
    client = MlflowClient()
    client.delete_experiment(client.create_experiment("gone"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "gone")
    with pytest.raises(recil.InputError, match="experiments restore"):
        link_for_new_run()


@pytest.mark.publishes
def test_sync_publishes_anew_a_run_that_was_deleted_in_mlflow(photos):
    run = cheap_run(photos, [2])
    MlflowClient().delete_run(mlflow_id(run))
    synced = recil.sync(run.folder)
    assert mlflow_id(synced) != mlflow_id(run)
    assert history(synced, "data/classes") == [(0, 2)]


def test_a_new_database_is_opened_by_one_at_a_time(monkeypatch):
    events = []

    def open_slowly(uri):
        events.append("start")
        time.sleep(0.2)
        events.append("end")

    monkeypatch.setattr("mlflow.MlflowClient", open_slowly)
    link = {"tracking_uri": "sqlite:///new.db"}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Store, [link, link]))
    assert events == ["start", "end", "start", "end"]
