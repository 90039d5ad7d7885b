import math
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from mlflow import MlflowClient

import recil
from recil.cli.main import main
from recil.errors import InputError
from recil.runs.folder import Run
from tests.support.commands import call
from tests.support.fake_plug import FakePlug
from tests.support.photos import COLOURS, write_photo
from tests.support.runs import around_tasks, history, interrupted_run, series, small_run, weights
from tests.support.station import DATA, RUN, deployed_classes, files, update


@pytest.fixture
def add(photos):
    def copy(*names):
        for name in names:
            shutil.copytree(photos / name, DATA / name)

    return copy


@pytest.fixture
def run(add):
    """It has learned b and c."""
    add("b", "c")
    return small_run(DATA, [2], method="replay", out=RUN)


def latest(run):
    link = run.results.mlflow
    return MlflowClient(link["tracking_uri"]).get_run(link["run_id"]).data.metrics


@pytest.mark.publishes
@pytest.mark.parametrize(
    "options",
    [
        {"method": "der"},
        {"method": "podnet", "joint_update": "every:2"},
        {"method": "ranpac", "pretrained": False, "method_settings": "random_features=30"},
    ],
    ids=str,
)
def test_updates_repeat_one_run_of_the_same_order(options, photos, add):
    Path("order.txt").write_text("c\nd\na\nb\ne")
    whole = small_run(photos, [2, 1, 2], class_order="order.txt", **options)
    add("c", "d")
    first = small_run(DATA, [2], out=RUN, **options)
    add("a")
    update()
    add("e", "b")
    updated = update().run
    assert deployed_classes() == list("cdabe")
    assert weights(updated) == weights(whole)
    for key in ("accuracy/top1", "flops/train"):
        assert series(updated, key) == series(whole, key)
    assert updated.results.mlflow == first.results.mlflow
    assert history(updated, "data/classes") == [(0, 2), (1, 3), (2, 5)]
    assert latest(updated)["summary/flops_train"] == whole.results.summary["summary/flops_train"]


@pytest.mark.publishes
@pytest.mark.slow
def test_as_cron_starts_it(add, tmp_path_factory, session_folder):
    add("b", "c")
    with FakePlug(1) as plug:
        run = small_run(DATA, [2], out=RUN, meter=plug.url, baseline_watts=1)
        add("a")
        elsewhere = tmp_path_factory.mktemp("cron")
        environment = {"HOME": str(session_folder), "MLFLOW_DISABLE_TELEMETRY": "true"}
        done = call(
            "recil",
            "update",
            run.folder,
            "--settle-seconds",
            0,
            "--quiet",
            cwd=elsewhere,
            env=environment,
        )
    assert done.returncode == 0
    assert all(line.startswith("Warning: ") for line in done.stderr.splitlines())
    assert "The deployed model is task 1's" in done.stdout
    assert [step for step, _ in history(run, "energy/gross_kwh")] == [0, 1]
    assert list(elsewhere.iterdir()) == []


def test_nothing_new_and_a_dry_run_change_nothing(run, add, capsys):
    def contents():
        return {path: path.read_bytes() for path in RUN.rglob("[!.]*.*")}

    before = contents()
    assert main(["update", "run"]) == 0
    assert "Nothing new" in capsys.readouterr().out
    add("a")
    planned = update(dry_run=True)
    assert (planned.classes, [task.task for task in planned.forecast.tasks]) == (["a"], [1])
    assert contents() == before


def test_a_class_that_is_being_copied_waits(run, add, logged):
    add("a")  # with the files' old times, as `cp -p` leaves them
    (DATA / "a/half.png").write_bytes(b"\x89PNG")
    assert not update(settle_seconds=3600).classes
    assert "may still be being copied: a (" in logged()
    with pytest.raises(InputError, match="a/half"):
        update()
    assert update(skip_unreadable=True).classes == ["a"]


def test_a_class_without_a_validation_photo_does_not_hold_up_others(run, add, logged):
    add("a")
    write_photo(DATA / "lone/0.png")
    assert update().classes == ["a"]
    assert "both training and validation photos: lone" in logged()


def test_a_renamed_folder_keeps_its_class_and_its_sides(run, add):
    held_out = [file for file in files("val") if file.startswith("b/")]
    (DATA / "b").rename(DATA / "bolt")
    for path in list((DATA / "bolt").iterdir()):
        path.rename(path.with_stem(f"shot {path.stem}"))
    assert not update().classes
    add("a")
    updated = update(joint_update="now").run
    assert deployed_classes() == ["b", "c", "a"]
    assert files("val")[:2] == [file.replace("b/", "bolt/shot ") for file in held_out]
    assert "accuracy/top1" in updated.results.tasks[-1].metrics


def test_a_joint_update_trains_on_all_of_a_few_late_photos(run, add):
    train, val = files("train"), files("val")
    for shot in range(5):
        write_photo(DATA / f"b/later {shot}.png", COLOURS[1], seed=900 + shot)
    shutil.copy(DATA / val[0], DATA / "b/copy.png")
    shutil.copy(DATA / val[1], DATA / "c/misfiled.png")

    updated = update(joint_update="now").run
    assert (updated.results.tasks[1].kind, updated.results.increments) == ("joint", [2, 0])
    assert set(val) < set(files("val")) and set(train) < set(files("train"))
    assert len(files("train")) == len(train) + 5
    assert "c/misfiled.png" in files("val")
    add("a")
    assert "summary/forgetting" in update().run.results.summary
    assert recil.compare(RUN).comparison.groups[0].increments == [2, 0, 1]
    assert recil.plan(RUN, min_accuracy=1, cost="flops").best


def test_without_old_training_photos_it_learns_the_same_but_cannot_retrain(run, add):
    add("a")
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
def test_without_old_validation_photos_accuracy_is_unknown_until_they_return(method, add):
    add("b", "c")
    small_run(DATA, [2], method=method, out=RUN)
    shutil.rmtree(DATA)
    add("a")
    with pytest.raises(InputError, match="could not be checked"):
        update(min_accuracy=50)
    updated = update().run
    last = updated.results.tasks[-1]
    assert {key for key in last.metrics if "accuracy" in key} == {
        "accuracy/new",
        "accuracy/partial",
    }
    assert any("no validation photo is left of b, c" in flag for flag in last.flags)
    assert not [key for key in updated.results.summary if "accuracy" in key]
    assert math.isnan(latest(updated)["summary/accuracy_last"])
    with pytest.raises(InputError, match="validation photos were gone"):
        recil.compare(RUN)
    add("b", "c", "d")
    assert "summary/accuracy_last" in update().run.results.summary


def test_the_only_class_left_is_not_taken_for_a_wrapper_of_its_contexts():
    def write(name, label):
        for shot in range(6):
            context = ("white", "cluttered")[shot % 2]
            write_photo(DATA / name / context / f"{shot}.png", COLOURS[label], 10 * label + shot)

    write("b", 0)
    write("c", 1)
    small_run(DATA, [2], method="replay", out=RUN)
    shutil.rmtree(DATA)
    write("a", 2)
    assert update().classes == ["a"]


def look_alike(name):
    """A class that no model can tell from b."""
    for shot in range(10):
        write_photo(DATA / name / f"{shot}.png", COLOURS[1], seed=ord(name) * 100 + shot)


def test_a_fall_in_accuracy_calls_for_a_joint_update(add):
    add("b", "c")
    look_alike("x")
    look_alike("y")
    assert series(small_run(DATA, [4], joint_update="below:99", out=RUN), "accuracy/top1") < [99]
    add("a")
    assert not update(joint_update="none", dry_run=True).is_joint
    assert update().run.results.tasks[-1].kind == "joint"


def test_a_poor_model_is_held_back_until_the_bar_is_lowered(run):
    before = (RUN / "model.onnx").read_bytes()
    look_alike("x")
    look_alike("y")
    assert main(["update", "run", "--settle-seconds", "0", "--min-accuracy", "99"]) == 1
    assert main(["update", "run", "--min-accuracy", "99"]) == main(["update", "run"]) == 1
    assert (RUN / "model.onnx").read_bytes() == before
    update(min_accuracy=1)
    assert deployed_classes() == list("bcxy")
    update(undo=True)
    assert (RUN / "model.onnx").read_bytes() == before


@pytest.mark.publishes
def test_undo_restores_the_run_and_mlflow_follows(run, add):
    kept = {name: (RUN / name).read_bytes() for name in ("model.onnx", "split.json")}
    add("a")
    write_photo(DATA / "b/later.png", COLOURS[1], seed=900)
    update(joint_update="now")
    undone = update(undo=True).run
    assert {name: (RUN / name).read_bytes() for name in kept} == kept
    assert (undone.results.tasks, weights(undone)) == (run.results.tasks, weights(run))
    assert [lost.task for lost in undone.results.lost_work] == [1]
    assert latest(run)["summary/flops_train"] == run.results.summary["summary/flops_train"]

    add("d")
    again = update().run
    assert deployed_classes() == list("bcad")
    assert latest(run)["data/classes"] == 4
    assert latest(run)["summary/flops_train"] == again.results.summary["summary/flops_train"]


def test_undo_takes_back_the_tasks_of_any_run(photos):
    small_run(photos, [2, 1, 1], method="replay", out=RUN)
    for expected in ("abc", "ab"):
        update(undo=True)
        assert deployed_classes() == list(expected)
    assert update().classes == list("cdef")


def test_an_interrupted_update_leaves_the_run_as_it_was(run, add):
    def interrupt(_):
        raise KeyboardInterrupt

    add("a")
    with around_tasks(after=interrupt), pytest.raises(KeyboardInterrupt):
        update()
    results = Run.open(RUN).results
    assert (results.status, results.increments, len(results.lost_work)) == ("finished", [2], 1)
    assert (deployed_classes(), len(files("val"))) == (["b", "c"], 4)
    assert update().classes == ["a"]


def test_other_data_is_remembered_only_with_its_task(run, add):
    def interrupt(_):
        raise KeyboardInterrupt

    add("a")
    other = shutil.copytree(DATA, Path("other").absolute())
    with around_tasks(after=interrupt), pytest.raises(KeyboardInterrupt):
        update(data=other)
    assert Run.open(RUN).results.settings == run.results.settings
    assert update(data=other).run.results.settings["data"] == str(other)
    with patch("recil.updates.rollback.record_stop", side_effect=KeyboardInterrupt):
        assert main(["update", "run", "--undo", "true"]) == 130
    assert Run.open(RUN).results.settings == run.results.settings
    assert len(recil.predict(RUN, DATA / "a")[0].top) == 2


@pytest.mark.rehearses
def test_a_failed_export_is_no_success(run, add):
    add("a")
    with patch("recil.inference.export.export", side_effect=OSError("No space left")):
        assert main(["update", "run", "--settle-seconds", "0"]) == 1
    assert deployed_classes() == ["b", "c"]


def test_an_unfinished_run_is_resumed_first(photos):
    interrupted_run(photos, [2, 1], at_task=1)
    with pytest.raises(InputError, match="recil resume"):
        update()
