"""Each command repairs, or names, what damage or a kill has left."""

import shutil
import tarfile
from pathlib import Path
from unittest.mock import patch

import mlflow
import pandas as pd
import pytest
from mlflow import MlflowClient

import recil
from recil.runs.folder import Run
from tests.promises.test_stored_runs import ARCHIVE
from tests.support.runs import small_run
from tests.support.station import COLOUR_OF, DATA, RUN, answers, deployed_classes, shoot, update


class Killed(BaseException):
    pass


@pytest.fixture
def run():
    """It has learned a and b, and then c by an update."""
    for name in "ab":
        shoot(name, range(10))
    small_run(DATA, [2], method="layer-lda", unknown=True, out=RUN)
    shoot("c", range(10))
    return update().run


def truncate(*names):
    for name in names:
        (RUN / name).write_bytes((RUN / name).read_bytes()[:300])


def contents():
    return {path: path.read_bytes() for path in RUN.rglob("[!.]*.*")}


def served(run, *paths):
    model = mlflow.pyfunc.load_model(f"runs:/{run.results.mlflow['run_id']}/model")
    return model.predict(pd.DataFrame({"photo": [path.read_bytes() for path in paths]}))[
        "class"
    ].tolist()


def test_damaged_files_are_restored_by_every_command_that_claims_the_run(run):
    expected = recil.predict(RUN, DATA)
    shutil.move(DATA, "attic")
    DATA.mkdir()
    for command in (recil.update, recil.resume, recil.sync):
        truncate("model.onnx")
        assert recil.predict(RUN, "attic")[0].top == expected[0].top
        truncate("results.json", "split.json")
        command(RUN)
        rebuilt = recil.predict(RUN, "attic")
        assert [(one.top, one.novelty) for one in rebuilt] == [
            (one.top, one.novelty) for one in expected
        ]
    assert Run.open(RUN).results.summary == run.results.summary


def test_undo_checks_the_older_state_before_it_gives_up_the_newer(run):
    older = RUN / "checkpoints/task-000.safetensors"
    whole = older.read_bytes()
    truncate("checkpoints/task-000.safetensors")
    before = contents()
    with pytest.raises(recil.InputError, match=r"no longer has a whole task-000\.safetensors"):
        update(undo=True)
    assert contents() == before
    older.write_bytes(whole)
    update(undo=True)
    assert (deployed_classes(), answers(DATA / "b/b0.png")) == (["a", "b"], ["b"])


def test_a_changed_byte_in_the_checkpoint_is_named_and_a_joint_update_gets_past_it(run):
    path = RUN / run.results.checkpoint
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(recil.InputError, match="--joint-update now"):
        update()
    truncate("model.onnx")
    update(joint_update="now")
    assert (update().has_task, answers(DATA / "c/c0.png")) == (False, ["c"])


def test_a_model_of_the_last_release_is_exported_again_with_its_temperature(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    Path("runs/podnet-finished").rename(RUN)
    (expected,) = recil.predict(RUN, "photos/a/0.png")
    truncate("model.onnx")
    for name in "ef":
        shutil.rmtree(f"photos/{name}")
    with pytest.raises(recil.InputError, match="recil update"):
        recil.predict(RUN, "photos/a/0.png")
    update(data="photos")
    (rebuilt,) = recil.predict(RUN, "photos/a/0.png")
    assert dict(rebuilt.top) == pytest.approx(dict(expected.top), abs=1e-3)


@pytest.mark.publishes
@pytest.mark.parametrize("moment", ["with the task saved", "with the model half logged"])
def test_the_next_update_brings_mlflow_up_to_date_after_a_kill(run, moment):
    (photo, *_) = shoot("d", range(10))
    if "model" in moment:
        with patch("mlflow.MlflowClient.log_model_artifacts", side_effect=OSError):
            update()
    else:
        with (
            patch("recil.recording.recorder.log_task", side_effect=Killed),
            patch("recil.recording.recorder.record_stop", side_effect=Killed),
            pytest.raises(Killed),
        ):
            update()
    assert not update().has_task
    client, run_id = MlflowClient(), run.results.mlflow["run_id"]
    assert (client.get_run(run_id).info.status, served(run, photo)) == ("FINISHED", ["d"])
    models = client.search_logged_models(["0"], f"source_run_id = '{run_id}'")
    assert {model.status for model in models} == {"READY"}


@pytest.mark.publishes
def test_predict_needs_neither_the_record_nor_the_folder(run):
    truncate("results.json")
    assert answers(DATA / "c/c0.png") == ["c"]
    shutil.rmtree(RUN)
    assert answers(DATA / "c/c0.png", run=run.results.mlflow["run_id"]) == ["c"]


@pytest.mark.publishes
def test_a_damaged_model_never_replaces_mlflows(run):
    truncate("model.onnx", "checkpoints/task-001.onnx")
    shoot("x", range(10), COLOUR_OF["a"])
    assert update(min_accuracy=100).is_held_back
    assert served(run, DATA / "c/c0.png") in (["c"], ["unknown"])
    update(gate=False)
    assert deployed_classes() == list("abcx")


def test_damage_that_is_still_json_is_restored_and_the_initial_weights_are_checked(run):
    for name, key in (("split.json", '"train"'), ("results.json", '"increments": [')):
        (RUN / name).write_text((RUN / name).read_text().replace(key, key.upper()))
    assert update().run.results.tasks == run.results.tasks
    truncate("checkpoints/initial.safetensors")
    with pytest.raises(recil.InputError, match="initial weights"):
        update()


def test_an_older_model_is_restored_with_its_own_classes_behind_a_held_back_task(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    Path("runs/ranpac-updated").rename(RUN)
    Path("photos").rename(DATA)
    shoot("x", range(10), COLOUR_OF["a"])
    assert update(data=DATA, retire="b", joint_update="now", min_accuracy=100).is_held_back
    truncate("model.onnx")
    assert (update().is_held_back, deployed_classes()) == (True, list("abcde"))
