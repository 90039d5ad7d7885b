"""Each command repairs, or names, what damage or a kill has left."""

import shutil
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


def use_run_of_earlier_release(name):
    """Make a stored run the test's RUN. Its data is in the folder `photos`."""
    shutil.unpack_archive(ARCHIVE, filter="data")
    Path("runs", name).rename(RUN)


def truncate(*names):
    for name in names:
        path = RUN / name
        path.write_bytes(path.read_bytes()[:300])


def replace_text(name, old, new):
    path = RUN / name
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def folder_contents():
    return {path: path.read_bytes() for path in RUN.rglob("[!.]*.*")}


def answer_of_mlflows_model(run, photo):
    model = mlflow.pyfunc.load_model(f"runs:/{run.results.mlflow['run_id']}/model")
    reply = model.predict(pd.DataFrame({"photo": [photo.read_bytes()]}))
    (answer,) = reply["class"]
    return answer


def test_damaged_files_are_restored_by_every_command_that_claims_the_run(run):
    expected = recil.predict(RUN, DATA)
    shutil.move(DATA, "attic")
    DATA.mkdir()

    for command in (recil.update, recil.resume, recil.sync):
        truncate("model.onnx")
        assert recil.predict(RUN, "attic")[0].top == expected[0].top

        truncate("results.json", "split.json")
        command(RUN)
        for restored, original in zip(recil.predict(RUN, "attic"), expected, strict=True):
            assert restored.top == original.top
            assert restored.novelty == original.novelty
    assert Run.open(RUN).results.summary == run.results.summary


def test_undo_checks_the_older_state_before_it_gives_up_the_newer(run):
    older_checkpoint = RUN / "checkpoints/task-000.safetensors"
    intact = older_checkpoint.read_bytes()
    truncate("checkpoints/task-000.safetensors")
    before = folder_contents()
    with pytest.raises(recil.InputError, match=r"no longer has a whole task-000\.safetensors"):
        update(undo=True)
    assert folder_contents() == before

    older_checkpoint.write_bytes(intact)
    update(undo=True)
    assert deployed_classes() == ["a", "b"]
    assert answers(DATA / "b/b0.png") == ["b"]


def test_a_changed_byte_in_the_checkpoint_is_named_and_a_joint_update_gets_past_it(run):
    checkpoint = RUN / run.results.checkpoint
    content = bytearray(checkpoint.read_bytes())
    content[-1] ^= 1
    checkpoint.write_bytes(content)
    with pytest.raises(recil.InputError, match="--joint-update now"):
        update()

    truncate("model.onnx")
    update(joint_update="now")
    assert not update().has_task
    assert answers(DATA / "c/c0.png") == ["c"]


def test_damage_that_is_still_json_is_restored_and_the_initial_weights_are_checked(run):
    replace_text("split.json", '"train"', '"TRAIN"')
    replace_text("results.json", '"increments": [', '"INCREMENTS": [')
    assert update().run.results.tasks == run.results.tasks

    truncate("checkpoints/initial.safetensors")
    with pytest.raises(recil.InputError, match="initial weights"):
        update()


def update_that_dies_with_the_task_saved():
    with (
        patch("recil.recording.recorder.log_task", side_effect=Killed),
        patch("recil.recording.recorder.record_stop", side_effect=Killed),
        pytest.raises(Killed),
    ):
        update()


def update_that_logs_half_a_model():
    with patch("mlflow.MlflowClient.log_model_artifacts", side_effect=OSError):
        update()


@pytest.mark.publishes
@pytest.mark.parametrize(
    "broken_update", [update_that_dies_with_the_task_saved, update_that_logs_half_a_model]
)
def test_the_next_update_brings_mlflow_up_to_date_after_a_kill(run, broken_update):
    new_photos = shoot("d", range(10))
    broken_update()
    assert not update().has_task

    client = MlflowClient()
    run_id = run.results.mlflow["run_id"]
    assert client.get_run(run_id).info.status == "FINISHED"
    assert answer_of_mlflows_model(run, new_photos[0]) == "d"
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
    assert answer_of_mlflows_model(run, DATA / "c/c0.png") in ("c", "unknown")

    update(gate=False)
    assert deployed_classes() == list("abcx")


@pytest.mark.slow
def test_a_model_of_an_earlier_release_is_exported_again_with_its_temperature():
    use_run_of_earlier_release("podnet-finished")
    (expected,) = recil.predict(RUN, "photos/a/0.png")
    truncate("model.onnx")
    for name in "ef":
        shutil.rmtree(f"photos/{name}")
    with pytest.raises(recil.InputError, match="recil update"):
        recil.predict(RUN, "photos/a/0.png")

    update(data="photos")
    (rebuilt,) = recil.predict(RUN, "photos/a/0.png")
    assert dict(rebuilt.top) == pytest.approx(dict(expected.top), abs=1e-3)


def test_an_older_model_is_restored_with_its_own_classes_behind_a_held_back_task():
    use_run_of_earlier_release("ranpac-updated")
    Path("photos").rename(DATA)
    shoot("x", range(10), COLOUR_OF["a"])
    assert update(data=DATA, retire="b", joint_update="now", min_accuracy=100).is_held_back

    truncate("model.onnx")
    assert update().is_held_back
    assert deployed_classes() == list("abcde")
