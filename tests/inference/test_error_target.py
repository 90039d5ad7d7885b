"""--max-error, from `learn` and `evaluate` to each way of asking the model."""

import json
import shutil
from pathlib import Path

import mlflow
import pytest

import recil
from recil.cli.main import main
from recil.models.onnx_runner import Model
from tests.support.deployment import manuals_script, mlflow_answers, model_uri
from tests.support.runs import small_learn, small_run
from tests.support.station import DATA, RUN, answers, shoot, start_classifier, update

BETWEEN_A_AND_B = (130, 120, 40)
WITH_LIMIT = {"unknown": False, "max_error": 10}


def shoot_another_day(photos=20, folder="later"):
    """Write further photos of a and b, and return their folder."""
    for name in "ab":
        shoot(name, range(100, 100 + photos), folder=folder)
    return folder


def shoot_ambiguous(count=1):
    return shoot("b", range(501, 501 + count), BETWEEN_A_AND_B, folder="line")


def deployed_threshold(run):
    return run.results.deployed_task.error_threshold


def limit_in_the_file():
    return Model(RUN / "model.onnx").max_error


@pytest.mark.publishes
def test_every_caller_leaves_the_same_photos_to_a_person():
    run = start_classifier("ab", 30, **WITH_LIMIT)
    (clear,) = shoot("a", [500], folder="line")
    ambiguous = shoot_ambiguous(2)
    paths = [clear, *ambiguous]
    expected = ["a", "unsure", "unsure"]
    assert answers(*paths) == expected

    script = manuals_script(RUN / "model.onnx")
    assert [script["answer"](path) for path in paths] == expected

    predictor = recil.Predictor(RUN)
    assert predictor.predict_together(ambiguous).answer == "unsure"
    assert predictor.predict_together([clear, clear]).answer == "unsure"  # never tested together

    assert mlflow_answers(mlflow.pyfunc.load_model(model_uri(run)), paths) == expected
    description = mlflow.get_run(run.results.mlflow["run_id"]).data.tags["mlflow.note.content"]
    assert description.startswith(
        "With at most 10% wrong, it answers 100.0% of the photos by itself (estimated)"
    )

    recil.predict(RUN, *paths, review="review")
    assert sorted(path.name for path in Path("review").glob("*/*")) == ["b501.png", "b502.png"]


def test_too_few_photos_automate_nothing_and_say_how_many_it_takes(capsys):
    shoot_another_day(folder=DATA)
    options = ["--profile", "quick", "--meter", "none", "--effort", "low", "--out", str(RUN)]
    assert main(["learn", str(DATA), *options, "--max-error", "1%"]) == 0
    printed = capsys.readouterr().out
    assert "more photos to show that" in printed
    assert "EVERY answer is `unsure`" in printed
    assert set(answers(DATA)) <= {"unsure", "unknown"}

    update(max_error="none")
    assert limit_in_the_file() is None
    assert answers(DATA / "a/a100.png") == ["a"]


def test_without_a_limit_the_usual_ones_are_shown_and_none_is_in_the_model():
    (task,) = start_classifier("ab", 30, unknown=False).results.tasks
    assert task.metrics["promise/automated_at_1"] == 0
    assert task.metrics["promise/automated_at_5"] == 100
    assert task.error_threshold is None
    assert limit_in_the_file() is None


def test_a_refit_certifies_and_updates_keep_that_while_the_photos_cover_every_class(capsys):
    start_classifier("ab", unknown=False)
    later = shoot_another_day()
    model_before = (RUN / "model.onnx").read_bytes()
    with pytest.raises(recil.InputError, match=r"left as it was.*about 2\d0 more photos"):
        recil.evaluate(RUN, later, max_error=1, refit=True)
    assert (RUN / "model.onnx").read_bytes() == model_before

    main(["evaluate", str(RUN), later, "--max-error", "10", "--refit", "--format", "json"])
    (printed,) = json.loads(capsys.readouterr().out)["promises"]
    assert printed["certified"] is True
    assert printed["automated"] == 100
    assert printed["bursts"] == 40
    assert answers(*shoot_ambiguous()) == ["unsure"]

    shoot("a", range(10, 14))
    assert deployed_threshold(update().run).is_certified

    shoot("c", range(10))
    estimated = deployed_threshold(update().run)
    assert estimated.photos == 50
    assert estimated.doubt == "no photo from another session shows c"


def test_photos_from_a_training_session_certify_nothing():
    def shoot_on(date, shots, folder, subfolder=""):
        for name in "ab":
            target = Path(folder, name, subfolder)
            target.mkdir(parents=True)
            for path in shoot(name, shots, folder="camera"):
                path.rename(target / f"{date}_{path.name}")

    # The name of a session's folder must not hide the times of its photos.
    shoot_on("2026-03-01", range(20), DATA, subfolder="session1")
    shoot_on("2026-03-01", range(50, 70), "same")
    shoot_on("2026-03-02", range(70, 90), "other")

    run = small_learn(DATA, out=RUN, threshold_photos="same", **WITH_LIMIT)
    assert "training's sessions" in deployed_threshold(run).doubt
    assert not recil.evaluate(RUN, "same").promises[0].is_certified
    assert recil.evaluate(RUN, "other").promises[0].is_certified

    shutil.copy(RUN / "model.onnx", "bare.onnx")
    assert "bare model" in recil.evaluate("bare.onnx", "other").promises[0].doubt


def test_an_unlearned_part_that_gets_a_name_is_an_error_and_cannot_stop_the_line():
    start_classifier("ab", threshold_photos=shoot_another_day(), **WITH_LIMIT)
    like_a = (224, 31, 31)
    shoot("f", range(20), like_a, folder="later")
    scorecard = recil.evaluate(RUN, "later")
    assert scorecard.accuracy == 100
    assert scorecard.outcome.wrong == pytest.approx(33, abs=5)
    assert "over the limit of 10%" in scorecard.automation[0]

    shoot("a", range(10, 14))
    assert deployed_threshold(update().run).manual_classes == ["a"]
    assert answers("later/b/b105.png", "later/f/f5.png") == ["b", "unsure"]


def test_a_limit_is_never_lost_in_silence(caplog):
    start_classifier("ab", unknown=False)
    assert update(max_error=1).is_held_back

    # Undoing the update that was held back leaves the limit that a refit has set meanwhile.
    recil.evaluate(RUN, shoot_another_day(), max_error=10, refit=True)
    update(undo=True)
    shoot("a", range(10, 14))
    assert deployed_threshold(update().run).max_error == 10

    # A rollback to a model without the limit says so.
    update(max_error="none")
    shoot("a", range(14, 18))
    update(max_error=10)
    caplog.clear()
    recil.rollback(RUN)
    assert "does NOT have the run's limit of 10%" in caplog.text
    assert deployed_threshold(update(max_error=10).run).is_certified


def test_threshold_photos_that_updates_could_not_read_are_named():
    start_classifier("ab", threshold_photos=shoot_another_day(), **WITH_LIMIT)
    Path("later/a/cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(recil.InputError, match="would stop at bad photos"):
        recil.evaluate(RUN, "later", refit=True, skip_unreadable=True)

    shutil.rmtree("later/a")
    shutil.rmtree("later/b")
    shoot("a", range(10, 14))
    with pytest.raises(recil.InputError, match="--threshold-photos another folder, or `none`"):
        update()


def test_a_gradient_method_gets_the_threshold_too():
    shoot_another_day(folder=DATA)
    shoot("a", range(300, 340), folder="later")
    shoot("b", range(300, 340), folder="later")
    shoot("f", [300], folder="later")
    run = small_run(DATA, [2], method="replay", threshold_photos="later", out=RUN, **WITH_LIMIT)
    assert deployed_threshold(run).is_certified
    assert answers(*shoot_ambiguous()) == ["unsure"]


@pytest.mark.parametrize("max_error", ["0", "51", "one", "nan"])
def test_a_limit_must_be_a_percentage(max_error):
    with pytest.raises(recil.InputError, match="such as 1 or"):
        recil.learn("data", max_error=max_error)
