"""A run's accuracies come with their photos, their intervals, and any reason to doubt them."""

import json
import os
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from mlflow import MlflowClient

import recil
from recil.reports.plan.wording import plan_records, verdict
from recil.reports.terminal.run import print_run
from recil.reports.wording import why_too_high
from recil.runs.answers import TEST, VALIDATION, load_answers
from tests.support.outputs import Page
from tests.support.photos import COLOURS, write_photo, write_photos, write_scene
from tests.support.results import made_up_results
from tests.support.runs import series, small_run, weights


@pytest.fixture(autouse=True)
def no_rendering(monkeypatch):
    """These tests read the reports' sentences, and rendering their figures takes seconds."""

    def save_empty(_figure, target, **_options):
        if isinstance(target, str | os.PathLike):
            Path(target).touch()

    monkeypatch.setattr(Figure, "savefig", save_empty)


def frozen_run(data, increments, **options):
    return small_run(data, increments, method="layer-lda", **options)


def write_test_photos(root, names="abcdef"):
    """Of each class's 10 photos, 4 have the next class's colour, so the accuracy is 60%."""
    for label, name in enumerate(names):
        for shot in range(10):
            colour = COLOURS[(label + 1) % len(COLOURS)] if shot < 4 else COLOURS[label]
            write_photo(Path(root, name, f"{shot}.png"), colour, seed=5000 + 100 * label + shot)
    return root


def first_sentence(text):
    return text.split(". ")[0]


def plan_verdict(run, min_accuracy):
    return verdict(recil.plan(run.folder, min_accuracy=min_accuracy, cost="flops"))[0]


def in_mlflow(run):
    return MlflowClient().get_run(run.results.mlflow["run_id"])


@pytest.fixture(scope="module")
def untested(photos, session_folder):
    """A run that is validated on photos from its training session, and has no test photos."""
    return frozen_run(photos, [3, 3], out=session_folder / "untested")


@pytest.fixture(scope="module")
def tested(photos, session_folder):
    """The same run, with test photos."""
    test = write_test_photos(session_folder / "another day")
    return frozen_run(photos, [3, 3], test=test, out=session_folder / "tested")


def test_each_printed_accuracy_of_one_session_may_be_too_high(untested, capsys):
    assert series(untested, "accuracy/top1") == [100, 100]
    print_run(untested)
    lines = [line for line in capsys.readouterr().out.splitlines() if "100.0%" in line]
    assert len(lines) == 1
    assert all("too high" in line for line in lines)


def test_a_plan_says_that_the_accuracy_of_one_session_may_be_too_high(untested):
    plan = recil.plan(untested.folder, min_accuracy=85, cost="flops", out="plan")
    assert {row["accuracy_is_upper_bound"] for row in plan_records(plan)} == {True}
    assert "too high" in verdict(plan)[0]
    above_the_costs = Page(Path("plan/plan.html")).text.partition("Cost a year")[0]
    assert "photograph the parts on another day" in above_the_costs


def test_a_comparison_says_that_the_accuracy_of_one_session_may_be_too_high(untested):
    report = recil.compare(untested.folder)
    assert "too high" in first_sentence(report.finding)
    above_the_costs = Page(report.page).text.partition("Cost a year")[0]
    assert "photograph the parts on another day" in above_the_costs


@pytest.mark.publishes
def test_mlflow_says_that_the_accuracy_of_one_session_may_be_too_high(untested):
    assert "too high" in in_mlflow(untested).data.tags["mlflow.note.content"]


def test_inspect_says_that_the_accuracy_of_one_session_may_be_too_high(photos):
    assert "may be too high" in recil.inspect(photos, backbone="none").upper_bound


@pytest.mark.parametrize(("test_accuracy", "is_doubted"), [(70, True), (99.5, False)])
def test_an_accuracy_that_the_test_photos_exceed_is_not_called_too_high(test_accuracy, is_doubted):
    (task,) = made_up_results(accuracies=[79], kwh=[1]).tasks
    task.one_session_classes = 2
    task.metrics["accuracy/test"] = test_accuracy
    assert bool(why_too_high(task, "accuracy/top1")) == is_doubted


def test_whole_sessions_give_no_such_warning_and_new_photos_keep_them_apart(capsys):
    def shoot(day, shots):
        for label, name in enumerate("ab"):
            for shot in shots:
                path = Path(f"data/{name}/day{day}/{shot}.png")
                write_photo(path, COLOURS[label], seed=999 * day + 99 * label + shot)

    shoot(day=1, shots=range(10))
    shoot(day=2, shots=range(5))
    run = frozen_run("data", [2], split="session")
    print_run(run)
    printed = capsys.readouterr().out
    assert "Accuracy" in printed
    assert "too high" not in printed

    for day in (1, 2, 3):
        shoot(day, shots=range(20, 27))
    run = recil.update(run.folder, joint_update="now", settle_seconds=0).run
    validation_files = [answer.file for answer in load_answers(run.answers_file(1), VALIDATION)]
    assert len(validation_files) == 24
    assert {Path(file).parent.name for file in validation_files} == {"day2"}


def test_the_run_evaluate_and_predict_agree_on_the_test_photos(tested):
    folder = tested.results.typed_settings.test
    last = tested.results.tasks[-1]
    assert series(tested, "photos/test") == [30, 60]
    assert last.metrics["accuracy/test"] == 60

    predictions = recil.predict(tested.folder, folder)
    predicted = {prediction.file: prediction.answer for prediction in predictions}
    assert sum(Path(file).parent.name == answer for file, answer in predicted.items()) == 36
    stored = load_answers(tested.answers_file(1), TEST)
    assert {f"{folder}/{answer.file}": answer.answer for answer in stored} == predicted

    scorecard = recil.evaluate(tested.folder, folder)
    assert scorecard.top1 == last.accuracy("accuracy/test")
    assert scorecard.classes == last.test_accuracy_by_class


def test_nothing_is_fitted_on_the_test_photos(tested, untested):
    assert weights(tested) == weights(untested)
    photo = Path(tested.results.typed_settings.test, "a/0.png")
    assert recil.predict(tested.folder, photo) == recil.predict(untested.folder, photo)


def test_a_plan_goes_by_the_test_photos(tested):
    plan = recil.plan(tested.folder, min_accuracy=85, cost="flops")
    assert plan.best is None
    assert verdict(plan)[0] == "No schedule that the runs cover holds 85% at every task."
    assert "too few to be sure" in plan_verdict(tested, min_accuracy=55)


def test_a_comparison_leads_with_the_test_photos(tested):
    report = recil.compare(tested.folder)
    expected = "layer-lda ends at 60.0% of 60 test photos (95% interval 47.4–71.4%)."
    assert report.finding.startswith(expected)
    addresses = Page(report.page).addresses
    assert sum(address.startswith("data:image/jpeg") for address in addresses) == 9


@pytest.mark.publishes
def test_mlflow_has_the_data_sets_the_intervals_and_the_class_table(tested, untested):
    published = in_mlflow(tested)
    datasets = [entry.dataset for entry in published.inputs.dataset_inputs]
    digests = {dataset.name: dataset.digest for dataset in datasets}
    assert digests.keys() == {"my photos", "another day"}
    assert digests["my photos"] != digests["another day"]
    assert digests["my photos"] == in_mlflow(untested).inputs.dataset_inputs[0].dataset.digest

    metrics = published.data.metrics
    assert metrics["interval_low/test"] == pytest.approx(47.4, abs=0.05)
    assert metrics["job/cpu_s"] > metrics["time/train_s"]

    info = published.info
    table = MlflowClient().load_table(info.experiment_id, "classes.json", [info.run_id])
    assert table[table.photos_from == "test"].accuracy.tolist() == [60] * 6


def test_test_photos_that_were_trained_on_are_named(logged):
    for label, name in enumerate("ab"):
        for shot in range(5):
            write_scene(Path(f"data/{name}/{shot}.png"), 10 * label + shot)
        write_scene(Path(f"test/{name}/new.png"), 100 + label)
    shutil.copy("data/a/0.png", "test/b/copy.png")
    write_scene(Path("test/a/saved again.jpg"), 1)

    run = frozen_run("data", [2], test="test", image_size=32)
    assert "(2): a/saved again.jpg = a/1.png, b/copy.png = a/0.png" in logged()
    assert "too high" in first_sentence(recil.compare(run.folder).finding)
    assert recil.evaluate(run.folder, "test").seen == {
        "a/saved again.jpg": "a/1.png",
        "b/copy.png": "a/0.png",
    }


def test_test_photos_of_only_some_classes_are_pointed_out():
    write_photos(Path("data"), dict.fromkeys("abc", 10))
    run = frozen_run("data", [3], test=write_test_photos("test", "a"))
    assert "cover only 1 of the 3 classes" in recil.compare(run.folder).finding
    assert "lack some of the classes" in plan_verdict(run, min_accuracy=5)


def test_test_photos_inside_the_data_are_refused():
    write_photos(Path("data"), dict.fromkeys("abc", 10))
    with pytest.raises(recil.InputError, match="the run would train on it"):
        frozen_run("data", [4], test=write_test_photos("data/test", "a"))


def test_an_update_takes_test_photos_and_its_gate_does_not_use_them(logged):
    write_photos(Path("data"), dict.fromkeys("ab", 10))
    run = frozen_run("data", [2])
    write_photos(Path("data"), dict.fromkeys("abc", 10))
    with pytest.raises(recil.InputError, match="do not exist"):
        recil.update(run.folder, test="test", settle_seconds=0)

    write_test_photos("test", "abc")
    update = recil.update(run.folder, test="test", min_accuracy=90, settle_seconds=0)
    assert not update.is_held_back
    assert series(update.run, "photos/test") == [None, 30]
    assert "on the test photos" in logged()
    assert "On the test photos it has" in recil.compare(run.folder).finding

    undone = recil.update(run.folder, undo=True).run
    assert undone.results.typed_settings.test is None
    assert not undone.answers_file(1).exists()


def test_a_run_that_was_stored_without_evidence_still_says_that_it_may_be_too_high(untested):
    folder = Path(shutil.copytree(untested.folder, "older"))
    shutil.rmtree(folder / "answers")
    shutil.rmtree(folder / "checkpoints")

    results = json.loads((folder / "results.json").read_text())
    results["format_version"] = 1
    for task in results["tasks"]:
        del task["one_session_classes"]
        del task["accuracy_by_class"]
        del task["metrics"]["photos/top1"]
    (folder / "results.json").write_text(json.dumps(results))

    split = json.loads((folder / "split.json").read_text())
    del split["one_session"]
    (folder / "split.json").write_text(json.dumps(split))

    expected = "100.0% of 12 validation photos (95% interval 75.8–100.0%), which is maybe too high"
    assert expected in recil.compare(folder).finding
