"""A run's accuracies come with their photos, their intervals, and any reason to doubt them."""

import json
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

import recil
from recil.reports.plan.wording import plan_records, verdict
from recil.reports.terminal.run import print_run
from recil.reports.wording import why_too_high
from recil.runs.answers import TEST, VALIDATION, load_answers
from tests.support.outputs import Page
from tests.support.photos import COLOURS, write_photo, write_photos, write_scene
from tests.support.runs import series, small_run, weights

FROZEN = {"method": "layer-lda", "profile": "quick"}


def write_test_photos(root, names="abcdef"):
    """Of each class's 10 photos, 4 have the next class's colour."""
    for label, name in enumerate(names):
        for shot in range(10):
            colour = COLOURS[(label + (shot < 4)) % len(COLOURS)]
            write_photo(Path(root, name, f"{shot}.png"), colour, seed=5000 + 100 * label + shot)
    return root


@pytest.fixture(scope="module")
def untested(photos, session_folder):
    return small_run(photos, "3,3", out=session_folder / "untested", **FROZEN)


@pytest.fixture(scope="module")
def tested(photos, session_folder):
    test = write_test_photos(session_folder / "another day")
    return small_run(photos, "3,3", test=test, out=session_folder / "tested", **FROZEN)


@pytest.mark.publishes
def test_every_headline_says_that_one_sessions_accuracy_may_be_too_high(untested, photos, capsys):
    assert series(untested, "accuracy/top1") == [100, 100]
    print_run(untested)
    for line in capsys.readouterr().out.splitlines():
        assert "100.0%" not in line or "too high" in line
    plan = recil.plan(untested.folder, min_accuracy=85, cost="flops", out="plan")
    assert {row["accuracy_is_upper_bound"] for row in plan_records(plan)} == {True}
    report = recil.compare(untested.folder)
    published = MlflowClient().get_run(untested.results.mlflow["run_id"]).data.tags
    for headline in (
        verdict(plan)[0],
        report.finding.split(". ")[0],
        published["mlflow.note.content"],
    ):
        assert "too high" in headline
    for page in (report.page, Path("plan/plan.html")):
        assert "photograph the parts on another day" in Page(page).text.partition("Cost a year")[0]
    assert "may be too high" in recil.inspect(photos, backbone="none").upper_bound


def test_whole_sessions_give_no_such_warning_and_new_photos_keep_them_apart(capsys):
    def shoot(day, shots):
        for label, name in enumerate("ab"):
            for shot in shots:
                write_photo(
                    Path(f"data/{name}/day{day}/{shot}.png"),
                    COLOURS[label],
                    999 * day + 99 * label + shot,
                )

    shoot(1, range(10))
    shoot(2, range(5))
    run = small_run("data", "2", split="session", **FROZEN)
    print_run(run)
    assert "too high" not in capsys.readouterr().out
    for day in (1, 2, 3):
        shoot(day, range(20, 27))
    run = recil.update(run.folder, joint_update="now", settle_seconds=0).run
    files = [one.file for one in load_answers(run.answers_file(1), VALIDATION)]
    assert (len(files), {file.split("/")[1] for file in files}) == (24, {"day2"})


def test_the_run_evaluate_and_predict_agree_on_the_test_photos(tested):
    folder, last = tested.results.typed_settings.test, tested.results.tasks[-1]
    predicted = {one.file: one.answer for one in recil.predict(tested.folder, folder)}
    assert sum(Path(file).parent.name == answer for file, answer in predicted.items()) == 36
    assert (series(tested, "photos/test"), last.metrics["accuracy/test"]) == ([30, 60], 60)
    assert {
        f"{folder}/{one.file}": one.answer for one in load_answers(tested.answers_file(1), TEST)
    } == predicted
    scorecard = recil.evaluate(tested.folder, folder)
    assert (scorecard.top1, scorecard.classes) == (
        last.accuracy("accuracy/test"),
        last.test_accuracy_by_class,
    )


def test_nothing_is_fitted_on_the_test_photos(tested, untested):
    assert weights(tested) == weights(untested)
    photo = Path(tested.results.typed_settings.test, "a/0.png")
    assert recil.predict(tested.folder, photo) == recil.predict(untested.folder, photo)


def test_reports_and_plans_lead_with_the_test_photos(tested):
    plan = recil.plan(tested.folder, min_accuracy=85, cost="flops")
    assert (plan.best, verdict(plan)[0]) == (
        None,
        "No schedule that the runs cover holds 85% at every task.",
    )
    assert (
        "too few to be sure" in verdict(recil.plan(tested.folder, min_accuracy=55, cost="flops"))[0]
    )
    report = recil.compare(tested.folder)
    assert report.finding.startswith(
        "layer-lda ends at 60.0% of 60 test photos (95% interval 47.4–71.4%)."
    )
    assert (
        sum(address.startswith("data:image/jpeg") for address in Page(report.page).addresses) == 9
    )


@pytest.mark.publishes
def test_mlflow_has_the_data_sets_the_intervals_and_the_class_table(tested, untested):
    client, run_id = MlflowClient(), tested.results.mlflow["run_id"]
    published, other = (client.get_run(one.results.mlflow["run_id"]) for one in (tested, untested))
    inputs = {one.dataset.name: one.dataset.digest for one in published.inputs.dataset_inputs}
    assert inputs.keys() == {"my photos", "another day"}
    assert (
        inputs["my photos"]
        == other.inputs.dataset_inputs[0].dataset.digest
        != inputs["another day"]
    )
    assert published.data.metrics["interval_low/test"] == pytest.approx(47.4, abs=0.05)
    assert published.data.metrics["job/cpu_s"] > published.data.metrics["time/train_s"]
    table = client.load_table(published.info.experiment_id, "classes.json", [run_id])
    assert table[table.photos_from == "test"].accuracy.tolist() == [60] * 6


def test_test_photos_that_were_trained_on_are_named(logged):
    for label, name in enumerate("ab"):
        for shot in range(5):
            write_scene(Path(f"data/{name}/{shot}.png"), 10 * label + shot)
        write_scene(Path(f"test/{name}/new.png"), 100 + label)
    shutil.copy("data/a/0.png", "test/b/copy.png")
    write_scene(Path("test/a/saved again.jpg"), 1)
    run = small_run("data", "2", test="test", image_size=32, **FROZEN)
    assert "(2): a/saved again.jpg = a/1.png, b/copy.png = a/0.png" in logged()
    assert "too high" in recil.compare(run.folder).finding.split(". ")[0]
    assert recil.evaluate(run.folder, "test").seen == {
        "a/saved again.jpg": "a/1.png",
        "b/copy.png": "a/0.png",
    }


def test_test_photos_of_some_classes_only_or_inside_the_data_do_not_pass_silently():
    write_photos(Path("data"), dict.fromkeys("abc", 10))
    run = small_run("data", "3", test=write_test_photos("test", "a"), **FROZEN)
    assert "cover only 1 of the 3 classes" in recil.compare(run.folder).finding
    assert (
        "lack some of the classes"
        in verdict(recil.plan(run.folder, min_accuracy=5, cost="flops"))[0]
    )
    with pytest.raises(recil.InputError, match="the run would train on it"):
        small_run("data", "4", test=shutil.move("test", "data"), **FROZEN)


def test_an_update_takes_test_photos_and_its_gate_does_not_use_them(logged):
    write_photos(Path("data"), dict.fromkeys("ab", 10))
    run = small_run("data", "2", **FROZEN)
    write_photos(Path("data"), dict.fromkeys("abc", 10))
    with pytest.raises(recil.InputError, match="do not exist"):
        recil.update(run.folder, test="test", settle_seconds=0)
    update = recil.update(
        run.folder, test=write_test_photos("test", "abc"), min_accuracy=90, settle_seconds=0
    )
    assert (update.is_held_back, series(update.run, "photos/test")) == (False, [None, 30])
    assert "on the test photos" in logged()
    assert "On the test photos it has" in recil.compare(run.folder).finding
    undone = recil.update(run.folder, undo=True).run
    assert (undone.results.typed_settings.test, undone.answers_file(1).exists()) == (None, False)


def test_a_run_without_stored_evidence_is_still_called_an_upper_bound(untested):
    folder = Path(shutil.copytree(untested.folder, "older"))
    shutil.rmtree(folder / "answers")
    results, split = (
        json.loads((folder / name).read_text()) for name in ("results.json", "split.json")
    )
    shutil.rmtree(folder / "checkpoints")
    del split["one_session"]
    results["format_version"] = 1
    for task in results["tasks"]:
        del task["one_session_classes"], task["accuracy_by_class"], task["metrics"]["photos/top1"]
    (folder / "results.json").write_text(json.dumps(results))
    (folder / "split.json").write_text(json.dumps(split))
    assert (
        "100.0% of 12 validation photos (95% interval 75.8–100.0%), which is maybe too high"
        in recil.compare(folder).finding
    )


def test_an_accuracy_that_the_test_photos_exceed_is_not_called_too_high(untested):
    task = untested.results.tasks[-1].model_copy(deep=True)
    for tested, is_doubted in ((70, True), (99.5, False)):
        task.metrics |= {"accuracy/top1": 79, "accuracy/test": tested}
        assert bool(why_too_high(task, "accuracy/top1")) == is_doubted
