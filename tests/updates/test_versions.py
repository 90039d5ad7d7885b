"""Rollbacks, repeated undos, and what the folder and MLflow keep."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from PIL import Image

import recil
from recil.cli.main import main
from recil.runs.folder import Run
from recil.runs.link import local_folder
from tests.support.station import DATA, RUN, deployed_classes, shoot, start_classifier, update


def learn_one_by_one(names):
    for name in names:
        shoot(name, range(10))
        update()


def mlflow_run_id(folder=RUN):
    return Run.open(Path(folder)).results.mlflow["run_id"]


def artifacts_folder(run_id):
    return local_folder(MlflowClient().get_run(run_id).info.artifact_uri)


def classes_in_mlflow(run_id):
    return recil.Predictor(artifacts_folder(run_id) / "model.onnx").classes


def served_answer(model_uri, path):
    table = pd.DataFrame({"photo": [path.read_bytes()]})
    return mlflow.pyfunc.load_model(model_uri).predict(table)["class"][0]


def test_undo_goes_back_as_far_as_models_are_kept():
    start_classifier("ab", keep_models=3)
    learn_one_by_one("cde")
    kept = sorted(path.name for path in RUN.glob("checkpoints/task-*.onnx"))
    assert kept == ["task-001.onnx", "task-002.onnx", "task-003.onnx"]

    for expected in ("abcd", "abc"):
        update(undo=True)
        assert deployed_classes() == list(expected)
    with pytest.raises(recil.InputError, match="--keep-models"):
        update(undo=True)
    assert update().classes == ["d", "e"]


@pytest.mark.publishes
def test_a_rollback_holds_in_the_folder_and_in_mlflow_until_the_photos_change(capsys):
    start_classifier("ab")
    learn_one_by_one("cd")
    run_id = mlflow_run_id()
    for expected in ("abc", "ab"):
        assert main(["rollback", "run"]) == 0
        assert deployed_classes() == list(expected)
        assert classes_in_mlflow(run_id) == list(expected)
    assert served_answer(f"runs:/{run_id}/model", DATA / "c/c0.png") != "c"
    assert main(["rollback", "run"]) == 2
    assert main(["rollback", "run", "--to", "7"]) == 2
    assert main(["update", "run"]) == 0
    assert deployed_classes() == ["a", "b"]

    capsys.readouterr()
    main(["rollback", "run", "--list"])
    rows = [line for line in capsys.readouterr().out.splitlines() if "new classes" in line]
    assert ["deployed" in row for row in rows] == [True, False, False]

    assert recil.rollback(RUN, to=1).results.deployed == 1
    learn_one_by_one("e")
    assert deployed_classes() == list("abcde")


def test_a_saved_model_that_is_copied_back_stays(copy_of):
    copy_of(start_classifier)
    saved = (RUN / "model.onnx").read_bytes()
    learn_one_by_one("d")
    (RUN / "model.onnx").write_bytes(saved)
    assert update().run.results.deployed == 0
    assert (RUN / "model.onnx").read_bytes() == saved


def test_another_runs_model_is_refused(copy_of):
    copy_of(start_classifier, "ab")
    RUN.rename("other")
    copy_of(start_classifier)
    shutil.copy("other/model.onnx", RUN)
    with pytest.raises(recil.InputError, match="a model that the run does not have"):
        update()


@pytest.mark.publishes
def test_a_copy_gets_an_mlflow_run_of_its_own_and_mlflow_follows_a_restored_backup():
    start_classifier()
    run_id = mlflow_run_id()
    shutil.copytree(RUN, "trial")
    shutil.copytree(RUN, "backup")
    recil.update("trial", retire="a")
    assert classes_in_mlflow(mlflow_run_id("trial")) == list("bc")
    assert classes_in_mlflow(run_id) == list("abc")
    assert recil.Predictor(run_id).classes == list("abc")

    update(retire="b")
    shutil.rmtree(RUN)
    shutil.copytree("backup", RUN)
    assert not update().has_task
    assert mlflow_run_id() == run_id
    assert classes_in_mlflow(run_id) == list("abc")


@pytest.mark.publishes
def test_mlflow_keeps_few_models_but_every_registered_one():
    start_classifier("ab", keep_models=2)
    run_id = mlflow_run_id()
    registered_name = f"parts-{run_id}"
    mlflow.register_model(f"runs:/{run_id}/model", registered_name)
    learn_one_by_one("cdef")

    models = MlflowClient().search_logged_models(["0"], f"source_run_id = '{run_id}'")
    assert sorted(model.tags["recil.task"] for model in models) == ["0", "3", "4"]

    def is_of_this_run(path):
        return run_id in path.read_text() or any(model.model_id in str(path) for model in models)

    all_models_folder = local_folder(models[0].artifact_location).parents[1]
    assert sum(is_of_this_run(path) for path in all_models_folder.rglob("MLmodel")) == 3
    assert served_answer(f"models:/{registered_name}/1", DATA / "b/b0.png") in ("b", "unknown")


@pytest.mark.publishes
def test_mlflow_catches_up_after_an_undo_or_an_upload_was_killed():
    start_classifier("ab")
    learn_one_by_one("c")
    with patch("recil.updates.rollback.record_stop", side_effect=KeyboardInterrupt):
        assert main(["update", "run", "--undo"]) == 130
    shutil.rmtree(DATA / "c")
    unfinished_upload = artifacts_folder(mlflow_run_id()) / ".artifact.uploading.x1"
    unfinished_upload.write_text("half")

    assert not update().has_task
    assert classes_in_mlflow(mlflow_run_id()) == ["a", "b"]
    assert not unfinished_upload.exists()


def test_a_predictor_follows_updates_and_rollbacks_and_loses_no_call(copy_of):
    copy_of(start_classifier, "ab")
    predictor = recil.Predictor(RUN)
    photo = DATA / "a/a0.png"
    stop = threading.Event()

    def predict_until_stopped():
        tasks = []
        while not stop.wait(0.001):
            tasks.append(predictor.predict(photo).task)
            recil.predict(RUN, photo)
        return tasks

    with ThreadPoolExecutor() as pool:
        predicting = pool.submit(predict_until_stopped)
        try:
            learn_one_by_one("cde")
        finally:
            stop.set()
    answering_tasks = predicting.result()  # it raises if any call has failed
    assert answering_tasks
    assert answering_tasks == sorted(answering_tasks)

    assert predictor.predict(photo).task == 3
    recil.rollback(RUN, to=1)
    assert predictor.predict(photo).task == 1
    with patch.object(Run, "open", side_effect=AssertionError):  # nothing has changed
        assert predictor.classes == list("abc")


def test_a_predictor_takes_paths_bytes_arrays_and_images(copy_of):
    copy_of(start_classifier)
    predictor = recil.Predictor(RUN)
    path = DATA / "b/b0.png"
    (expected,) = recil.predict(RUN, path)
    for photo in (path, str(path), path.read_bytes(), Image.open(path), np.array(Image.open(path))):
        assert predictor.predict(photo).top == expected.top
    assert predictor.predict(b"no photo").answer is None
    with pytest.raises(recil.InputError, match="holds no run"):
        recil.Predictor("nowhere")
