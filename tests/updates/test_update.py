"""`recil update` adds classes to the run of an experiment, and `--undo` takes them back."""

import math
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from mlflow import MlflowClient

import recil
from recil.cli.main import main
from recil.errors import InputError
from recil.runs.folder import Run
from recil.shared_files import whole_model
from tests.support.commands import call
from tests.support.fake_plug import FakePlug
from tests.support.photos import COLOURS, write_photo
from tests.support.runs import around_tasks, history, interrupted_run, series, small_run, weights
from tests.support.station import (
    COLOUR_OF,
    DATA,
    RUN,
    deployed_classes,
    files,
    shoot,
    start_experiment,
    update,
)

UPDATE = ["update", "run", "--settle-seconds", "0"]


@pytest.fixture
def run(copy_of):
    """A run that has learned b and c, without gradients."""
    return copy_of(start_experiment, "bc", "simplecil")


@pytest.fixture
def replay_run(copy_of):
    """A run that has been trained on b and c, and keeps exemplars."""
    return copy_of(start_experiment, "bc", "replay")


def add_classes(names, folder=DATA):
    for name in names:
        shoot(name, range(10), folder=folder)


def add_lookalikes_of_b(names):
    """Add classes that no model can tell from b."""
    for name in names:
        shoot(name, range(10), COLOUR_OF["b"])


def published_metrics(run):
    link = run.results.mlflow
    return MlflowClient(link["tracking_uri"]).get_run(link["run_id"]).data.metrics


@contextmanager
def interrupted_in_its_task():
    def interrupt(task_number):
        raise KeyboardInterrupt

    with around_tasks(after=interrupt), pytest.raises(KeyboardInterrupt):
        yield


@pytest.mark.parametrize(
    "options",
    [
        {"method": "der"},
        {"method": "podnet", "joint_update": "every:2"},
        {"method": "ranpac", "pretrained": False, "method_settings": "random_features=30"},
    ],
    ids=["der", "podnet", "ranpac"],
)
def test_updates_repeat_one_run_of_the_same_order(options):
    add_classes("abcde", folder="all")
    Path("order.txt").write_text("c\nd\na\nb\ne")
    whole = small_run("all", [2, 1, 2], class_order="order.txt", **options)

    start_experiment("cd", **options)
    add_classes("a")
    update()
    add_classes("eb")
    updated = update().run

    assert deployed_classes() == list("cdabe")
    assert weights(updated) == weights(whole)
    assert series(updated, "accuracy/top1") == series(whole, "accuracy/top1")
    assert series(updated, "flops/train") == series(whole, "flops/train")
    total_flops = whole.results.summary["summary/flops_train"]
    assert updated.results.summary["summary/flops_train"] == total_flops


@pytest.mark.publishes
def test_updates_go_on_in_the_same_mlflow_run():
    first = start_experiment("cd", "simplecil")
    add_classes("a")
    update()
    add_classes("eb")
    updated = update().run

    assert updated.results.mlflow == first.results.mlflow
    assert history(updated, "data/classes") == [(0, 2), (1, 3), (2, 5)]
    total_flops = updated.results.summary["summary/flops_train"]
    assert published_metrics(updated)["summary/flops_train"] == total_flops


@pytest.mark.publishes
@pytest.mark.slow
def test_as_cron_starts_it(tmp_path_factory, session_folder):
    elsewhere = tmp_path_factory.mktemp("cron")
    environment = {"HOME": str(session_folder), "MLFLOW_DISABLE_TELEMETRY": "true"}
    with FakePlug(1) as plug:
        run = start_experiment("bc", "simplecil", meter=plug.url, baseline_watts=1)
        add_classes("a")
        arguments = ["update", run.folder, "--settle-seconds", 0, "--quiet"]
        process = call("recil", *arguments, cwd=elsewhere, env=environment)

    assert process.returncode == 0
    assert all(line.startswith("Warning: ") for line in process.stderr.splitlines())
    assert "The deployed model is task 1's" in process.stdout
    assert [step for step, _ in history(run, "energy/gross_kwh")] == [0, 1]
    assert list(elsewhere.iterdir()) == []


def test_nothing_new_and_a_dry_run_change_nothing(replay_run, capsys, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in RUN.rglob("[!.]*.*")}

    monkeypatch.setattr("recil.runner.dry_run._SECONDS_EACH", 0.01)
    before = contents()
    assert main(["update", "run"]) == 0
    assert "Nothing new" in capsys.readouterr().out

    add_classes("a")
    planned = update(dry_run=True)
    assert planned.classes == ["a"]
    assert [task.task for task in planned.forecast.tasks] == [1]
    assert contents() == before


def test_a_class_that_is_being_copied_waits(run, logged):
    add_classes("a")
    (DATA / "a/half.png").write_bytes(b"\x89PNG")
    for path in (DATA / "a").iterdir():
        os.utime(path, (0, 0))  # old times, as `cp -p` leaves them
    assert not update(settle_seconds=3600).classes
    assert "may still be being copied: a (" in logged()

    with pytest.raises(InputError, match="a/half"):
        update()
    assert update(skip_unreadable=True).classes == ["a"]


def test_a_class_without_a_validation_photo_does_not_hold_up_others(run, logged):
    add_classes("a")
    write_photo(DATA / "lone/0.png")
    assert update().classes == ["a"]
    assert "both training and validation photos: lone" in logged()


def test_a_renamed_folder_keeps_its_class_and_its_split(run):
    held_out = [file for file in files("val") if file.startswith("b/")]
    (DATA / "b").rename(DATA / "bolt")
    for path in list((DATA / "bolt").iterdir()):
        path.rename(path.with_stem(f"shot {path.stem}"))
    assert not update().classes

    add_classes("a")
    updated = update(joint_update="now").run
    assert deployed_classes() == ["b", "c", "a"]
    assert files("val")[:2] == [file.replace("b/", "bolt/shot ") for file in held_out]
    assert "accuracy/top1" in updated.results.tasks[-1].metrics


def test_a_joint_update_trains_on_all_of_a_few_late_photos(replay_run):
    train = files("train")
    val = files("val")
    shoot("b", range(50, 55))
    shutil.copy(DATA / val[0], DATA / "b/copy.png")
    shutil.copy(DATA / val[1], DATA / "c/misfiled.png")

    results = update(joint_update="now").run.results
    assert results.tasks[1].kind == "joint"
    assert results.increments == [2, 0]
    assert set(val) < set(files("val"))
    assert set(train) < set(files("train"))
    assert len(files("train")) == len(train) + 5
    assert "c/misfiled.png" in files("val")

    add_classes("a")
    assert "summary/forgetting" in update().run.results.summary
    assert recil.compare(RUN).comparison.groups[0].increments == [2, 0, 1]
    assert recil.plan(RUN, min_accuracy=1, cost="flops").best


def test_without_old_training_photos_it_learns_the_same_but_cannot_retrain(replay_run):
    add_classes("a")
    shutil.copytree(RUN, "copy")
    expected = recil.update("copy", settle_seconds=0).run

    for file in files("train"):
        (DATA / file).unlink()
    with pytest.raises(InputError, match="most or all are gone of b, c"):
        update(joint_update="now", deleted="keep")
    updated = update(deleted="keep").run
    assert weights(updated) == weights(expected)
    assert series(updated, "accuracy/top1") == series(expected, "accuracy/top1")


@pytest.mark.publishes
@pytest.mark.parametrize("method", ["podnet", "simplecil"])
def test_without_old_validation_photos_accuracy_is_unknown_until_they_return(method):
    start_experiment("bc", method)
    shutil.rmtree(DATA)
    add_classes("a")
    with pytest.raises(InputError, match="could not be checked"):
        update(min_accuracy=50)

    updated = update().run
    last = updated.results.tasks[-1]
    accuracy_keys = {key for key in last.metrics if "accuracy" in key}
    assert accuracy_keys == {"accuracy/new", "accuracy/partial"}
    assert any("no validation photo is left of b, c" in flag for flag in last.flags)
    assert not any("accuracy" in key for key in updated.results.summary)
    assert math.isnan(published_metrics(updated)["summary/accuracy_last"])
    with pytest.raises(InputError, match="validation photos were gone"):
        recil.compare(RUN)

    add_classes("bcd")
    assert "summary/accuracy_last" in update().run.results.summary


def test_the_only_class_left_is_not_taken_for_a_wrapper_of_its_contexts():
    def add_with_contexts(name, label):
        for shot, context in enumerate(3 * ["white", "cluttered"]):
            write_photo(DATA / name / context / f"{shot}.png", COLOURS[label], 10 * label + shot)

    add_with_contexts("b", 0)
    add_with_contexts("c", 1)
    small_run(DATA, [2], method="simplecil", out=RUN)
    shutil.rmtree(DATA)
    add_with_contexts("a", 2)
    assert update().classes == ["a"]


def test_a_fall_in_accuracy_calls_for_a_joint_update(monkeypatch):
    monkeypatch.setattr("recil.runner.dry_run._SECONDS_EACH", 0.01)
    add_lookalikes_of_b("xy")
    first = start_experiment("bc", "simplecil", increments=[4], joint_update="below:99")
    assert first.results.last_accuracy < 99

    add_classes("a")
    assert not update(joint_update="none", dry_run=True).is_joint
    assert update().run.results.tasks[-1].kind == "joint"


def test_a_poor_model_is_held_back_until_the_floor_is_lowered(run, capsys):
    model_before = (RUN / "model.onnx").read_bytes()
    add_lookalikes_of_b("xy")
    assert main([*UPDATE, "--min-accuracy", "99"]) == 1
    assert re.search(r"and then: +recil update \S+ --min-accuracy 99\n", capsys.readouterr().err)
    assert main([*UPDATE, "--min-accuracy", "99"]) == 1  # with nothing new
    assert main(UPDATE) == 1
    assert (RUN / "model.onnx").read_bytes() == model_before

    update(min_accuracy=1)
    assert deployed_classes() == list("bcxy")
    update(undo=True)
    assert (RUN / "model.onnx").read_bytes() == model_before


def test_a_held_back_model_that_the_user_copies_into_place_is_deployed(run):
    add_lookalikes_of_b("xy")
    held_back = update(min_accuracy=99).run
    (RUN / "model.onnx").write_bytes(whole_model(held_back.model_file(1)))
    after = update()
    assert after.run.results.deployed == 1
    assert not after.is_held_back


@pytest.mark.publishes
def test_undo_restores_the_run_and_mlflow_follows():
    def model_and_split():
        return [(RUN / name).read_bytes() for name in ("model.onnx", "split.json")]

    first = start_experiment("bc", "simplecil")
    files_before = model_and_split()
    weights_before = weights(first)
    add_classes("a")
    shoot("b", [50])
    update(joint_update="now")

    undone = update(undo=True).run
    assert model_and_split() == files_before
    assert undone.results.tasks == first.results.tasks
    assert weights(undone) == weights_before
    assert [lost.task for lost in undone.results.lost_work] == [1]
    first_flops = first.results.summary["summary/flops_train"]
    assert published_metrics(first)["summary/flops_train"] == first_flops

    add_classes("d")
    total_flops = update().run.results.summary["summary/flops_train"]
    assert deployed_classes() == list("bcad")
    assert published_metrics(first)["data/classes"] == 4
    assert published_metrics(first)["summary/flops_train"] == total_flops


def test_undo_takes_back_the_tasks_of_any_run(photos):
    small_run(photos, [2, 1, 1], method="simplecil", out=RUN)
    for expected in ("abc", "ab"):
        update(undo=True)
        assert deployed_classes() == list(expected)
    assert update().classes == list("cdef")


def test_an_interrupted_update_leaves_the_run_as_it_was(run):
    add_classes("a")
    with interrupted_in_its_task():
        update()

    results = Run.open(RUN).results
    assert results.status == "finished"
    assert results.increments == [2]
    assert len(results.lost_work) == 1
    assert deployed_classes() == ["b", "c"]
    assert len(files("val")) == 4
    assert update().classes == ["a"]


def test_other_data_is_remembered_only_with_its_task(run):
    add_classes("a")
    other_data = shutil.copytree(DATA, Path("other").absolute())
    with interrupted_in_its_task():
        update(data=other_data)
    assert Run.open(RUN).results.settings == run.results.settings
    assert update(data=other_data).run.results.settings["data"] == str(other_data)

    with patch("recil.updates.rollback.record_stop", side_effect=KeyboardInterrupt):
        assert main(["update", "run", "--undo", "true"]) == 130
    assert Run.open(RUN).results.settings == run.results.settings
    assert len(recil.predict(RUN, DATA / "a")[0].top) == 2


def test_a_failed_export_is_no_success(run):
    add_classes("a")
    with patch("recil.inference.export.export", side_effect=OSError("No space left")):
        assert main(UPDATE) == 1
    assert deployed_classes() == ["b", "c"]


def test_an_unfinished_run_is_resumed_first(photos):
    interrupted_run(photos, [2, 1], at_task=1, method="simplecil")
    with pytest.raises(InputError, match="recil resume"):
        update()
