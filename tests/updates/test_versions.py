"""Rollbacks, repeated undos, and what the folder and MLflow keep."""

import shutil
import threading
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
from tests.support.station import DATA, RUN, deployed_classes, shoot, start_line, update


def grow(names, **options):
    for name in names:
        shoot(name, range(10))
        done = update(**options)
    return done.run


def run_id(folder=RUN):
    return Run.open(Path(folder)).results.mlflow["run_id"]


def in_mlflow(own_id):
    """Return the classes of the MLflow run's model, as its artifact has them."""
    folder = local_folder(MlflowClient().get_run(own_id).info.artifact_uri)
    return "".join(recil.Predictor(folder / "model.onnx").classes)


def served(uri, path):
    table = pd.DataFrame({"photo": [path.read_bytes()]})
    return mlflow.pyfunc.load_model(uri).predict(table)["class"][0]


def test_undo_goes_back_as_far_as_models_are_kept():
    start_line("ab", keep_models=3)
    grow("cde")
    assert sorted(path.name for path in RUN.glob("checkpoints/task-*.onnx")) == [
        f"task-00{task}.onnx" for task in (1, 2, 3)
    ]
    for expected in ("abcd", "abc"):
        update(undo=True)
        assert deployed_classes() == list(expected)
    with pytest.raises(recil.InputError, match="--keep-models"):
        update(undo=True)
    assert update().classes == ["d", "e"]


@pytest.mark.publishes
def test_a_rollback_holds_in_the_folder_and_in_mlflow_until_the_photos_change(capsys):
    start_line("ab")
    grow("cd")
    for expected in ("abc", "ab"):
        assert main(["rollback", "run"]) == 0
        assert "".join(deployed_classes()) == in_mlflow(run_id()) == expected
    assert served(f"runs:/{run_id()}/model", DATA / "c/c0.png") != "c"
    assert main(["rollback", "run"]) == main(["rollback", "run", "--to", "7"]) == 2
    assert (main(["update", "run"]), deployed_classes()) == (0, ["a", "b"])
    capsys.readouterr()
    main(["rollback", "run", "--list"])
    rows = [line for line in capsys.readouterr().out.splitlines() if "new classes" in line]
    assert ["deployed" in row for row in rows] == [True, False, False]
    assert recil.rollback(RUN, to=1).results.deployed == 1
    grow("e")
    assert deployed_classes() == list("abcde")


def test_a_saved_model_that_is_copied_back_stays_and_a_foreign_one_is_refused():
    start_line("ab")
    saved = (RUN / "model.onnx").read_bytes()
    grow("c")
    (RUN / "model.onnx").write_bytes(saved)
    assert update().run.results.deployed == 0
    assert (RUN / "model.onnx").read_bytes() == saved
    RUN.rename("other")
    start_line("abc")
    shutil.copy("other/model.onnx", RUN)
    with pytest.raises(recil.InputError, match="a model that the run does not have"):
        update()


@pytest.mark.publishes
def test_a_copy_gets_an_mlflow_run_of_its_own_and_mlflow_follows_a_restored_backup():
    start_line()
    for copy in ("trial", "backup"):
        shutil.copytree(RUN, copy)
    recil.update("trial", retire="a")
    assert (in_mlflow(run_id()), in_mlflow(run_id("trial"))) == ("abc", "bc")
    assert recil.Predictor(original := run_id()).classes == list("abc")

    update(retire="b")
    shutil.rmtree(RUN)
    shutil.copytree("backup", RUN)
    assert not update().has_task
    assert (run_id(), in_mlflow(original)) == (original, "abc")


@pytest.mark.publishes
def test_mlflow_keeps_few_models_but_every_registered_one():
    start_line("ab", keep_models=2)
    mlflow.register_model(f"runs:/{run_id()}/model", name := f"parts-{run_id()}")
    grow("cdef")
    models = MlflowClient().search_logged_models(["0"], f"source_run_id = '{run_id()}'")
    assert sorted(model.tags["recil.task"] for model in models) == ["0", "3", "4"]
    stored = local_folder(models[0].artifact_location).parents[1].rglob("MLmodel")
    ours = [
        path
        for path in stored
        if run_id() in path.read_text() or any(one.model_id in str(path) for one in models)
    ]
    assert len(ours) == 3
    assert served(f"models:/{name}/1", DATA / "b/b0.png") in ("b", "unknown")


@pytest.mark.publishes
def test_mlflow_catches_up_after_an_undo_or_an_upload_was_killed():
    start_line("ab")
    grow("c")
    with patch("recil.updates.rollback.record_stop", side_effect=KeyboardInterrupt):
        assert main(["update", "run", "--undo"]) == 130
    shutil.rmtree(DATA / "c")
    artifacts = local_folder(MlflowClient().get_run(run_id()).info.artifact_uri)
    (draft := artifacts / ".artifact.uploading.x1").write_text("half")
    assert not update().has_task
    assert (in_mlflow(run_id()), draft.exists()) == ("ab", False)


def test_a_predictor_follows_updates_and_rollbacks_and_loses_no_call():
    start_line("ab")
    predictor, photo, done = recil.Predictor(RUN), DATA / "a/a0.png", threading.Event()
    tasks, errors = [], []

    def ask():
        while not done.wait(0.001):
            try:
                tasks.append(predictor.predict(photo).task)
                recil.predict(RUN, photo)
            except Exception as error:
                errors.append(error)

    (asking := threading.Thread(target=ask)).start()
    try:
        grow("cde")
    finally:
        done.set()
        asking.join()
    assert (errors, tasks) == ([], sorted(tasks))
    assert predictor.predict(photo).task == 3
    recil.rollback(RUN, to=1)
    assert predictor.predict(photo).task == 1
    with patch.object(Run, "open", side_effect=AssertionError):  # nothing has changed
        assert predictor.classes == list("abc")


def test_a_predictor_takes_paths_bytes_arrays_and_images():
    start_line()
    predictor, path = recil.Predictor(RUN), DATA / "b/b0.png"
    (expected,) = recil.predict(RUN, path)
    for photo in (path, str(path), path.read_bytes(), Image.open(path), np.array(Image.open(path))):
        assert predictor.predict(photo).top == expected.top
    assert predictor.predict(b"no photo").answer is None
    with pytest.raises(recil.InputError, match="holds no run"):
        recil.Predictor("nowhere")
