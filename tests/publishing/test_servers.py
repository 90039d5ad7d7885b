"""Against a real `mlflow server`, and against ports where none answers."""

import socket
import threading
from pathlib import Path

import pytest
from mlflow import MlflowClient

import recil
from recil.publishing import publisher, upload
from tests.support.commands import mlflow_server, refusing_url
from tests.support.runs import around_tasks, history, series, small_run

pytestmark = pytest.mark.publishes


@pytest.mark.slow
def test_sync_publishes_once_what_a_dead_server_missed(photos, tmp_path, monkeypatch, logged):
    with refusing_url() as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        missed = small_run(photos, [2, 2], method="finetune", out="missed")
    assert missed.results.status == "finished"
    assert f"recil sync {missed.folder}" in logged()

    port = url.rpartition(":")[2]
    with mlflow_server(tmp_path, port):
        live = small_run(photos, [2, 2], method="finetune", out="live")
        assert history(live, "data/classes") == [(0, 2), (1, 4)]
        assert recil.sync(live.results.mlflow["run_id"]).folder == live.folder
        assert "Nothing is missing" in logged()

        # The run knows its store, whatever the environment and the current folder.
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        (tmp_path / "another").mkdir()
        monkeypatch.chdir(tmp_path / "another")
        recil.sync(missed.folder)
        assert "Published 2 tasks and the artifacts" in logged()

        missed.save()  # as if it had died before it could store MLflow's id
        synced = recil.sync(missed.folder)
        assert "Nothing is missing" in logged()

        client = MlflowClient(url)
        assert [run.info.status for run in client.search_runs(["0"])] == ["FINISHED"] * 2
        assert history(synced, "accuracy/top1") == list(enumerate(series(missed, "accuracy/top1")))
        assert len(history(synced, "summary/accuracy_avg")) == 1
        for name in ("results.json", "model.onnx"):
            fetched = client.download_artifacts(synced.results.mlflow["run_id"], name, ".")
            assert Path(fetched).read_bytes() == (missed.folder / name).read_bytes()


def test_a_run_starts_and_ends_while_a_server_hangs(photos, monkeypatch, logged):
    for name in ("_CHECK_TIMEOUT_S", "_TASK_TIMEOUT_S", "_LAST_TIMEOUT_S"):
        monkeypatch.setattr(publisher, name, 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        _, port = silent_server.getsockname()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://u:hunter2@127.0.0.1:{port}")
        run = small_run(photos, [2, 2, 2], method="simplecil")

    log = logged()
    assert run.results.status == "finished"
    assert "did not answer" in log
    assert log.count("MLflow is behind") == 1
    assert "hunter2" not in log
    assert "hunter2" not in run.results.as_json()


def test_training_goes_on_during_a_slow_upload_which_is_then_caught_up(photos, monkeypatch):
    last_task_began = threading.Event()
    finished_uploads = []
    real_upload = upload.upload

    def stalled_upload(store, run):
        last_task_began.wait(120)
        uploaded = real_upload(store, run)
        finished_uploads.append(uploaded)
        return uploaded

    def note_start(number):
        if number == 2:
            assert not finished_uploads
            last_task_began.set()

    monkeypatch.setattr(publisher, "_TASK_TIMEOUT_S", 0.1)
    monkeypatch.setattr(upload, "upload", stalled_upload)
    with around_tasks(before=note_start):
        run = small_run(photos, [2, 2, 2], method="simplecil")
    assert history(run, "data/classes") == [(0, 2), (1, 4), (2, 6)]
