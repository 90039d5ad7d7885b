"""--max-error, from `learn` and `evaluate` to each way of asking the model."""

import json
import re
import shutil
from pathlib import Path
from unittest.mock import patch

import mlflow
import pandas as pd
import pytest

import recil
from recil.cli.main import main
from recil.models.onnx_runner import Model
from recil.runs.error_threshold import Automation
from tests.inference.test_unknown_parts import manuals_script
from tests.support.runs import small_learn, small_run
from tests.support.station import COLOUR_OF, DATA, RUN, answers, shoot, start_line, update

BETWEEN = (130, 120, 40)  # the colours of a and b
LOOSE = {"unknown": False, "max_error": 10}


def another_day(names="ab", photos=20, folder="later"):
    for name in names:
        shoot(name, range(100, 100 + photos), folder=folder)
    return folder


@pytest.mark.publishes
def test_every_caller_leaves_the_same_photos_to_a_person():
    run = start_line("ab", 30, **LOOSE)
    paths = [*shoot("a", [500], folder="line"), *shoot("b", [501, 502], BETWEEN, "line")]
    assert answers(*paths) == ["a", "unsure", "unsure"]
    script = manuals_script(RUN / "model.onnx")
    assert [script["answer"](path) for path in paths] == answers(*paths)
    assert recil.Predictor(RUN).predict_together(paths[1:]).answer == "unsure"
    assert recil.Predictor(RUN).predict_together(paths[:1] * 2).answer == "a"
    model = mlflow.pyfunc.load_model(f"runs:/{run.results.mlflow['run_id']}/model")
    photos = pd.DataFrame({"photo": [path.read_bytes() for path in paths]})
    assert model.predict(photos)["class"].tolist() == answers(*paths)
    description = mlflow.get_run(run.results.mlflow["run_id"]).data.tags["mlflow.note.content"]
    assert description.startswith(
        "With at most 10% wrong, it answers 100.0% of the photos by itself (estimated)"
    )
    recil.predict(RUN, *paths, review="review")
    assert sorted(path.name for path in Path("review").glob("*/*")) == ["b501.png", "b502.png"]


class TestWithoutMlflow:
    def test_too_few_photos_automate_nothing_and_say_how_many_it_takes(self, capsys):
        start = another_day(folder=DATA)
        typed = ["--profile", "quick", "--meter", "none", "--effort", "low", "--out", str(RUN)]
        assert main(["learn", str(start), *typed, "--max-error", "1%"]) == 0
        printed = capsys.readouterr().out
        assert "more photos to show that" in printed
        assert "EVERY answer is `unsure`" in printed
        assert {*answers(DATA)} <= {"unsure", "unknown"}
        update(max_error="none")
        assert (Model(RUN / "model.onnx").max_error, answers(DATA / "a/a100.png")) == (None, ["a"])

    def test_without_a_target_the_usual_ones_are_shown_and_none_is_in_the_model(self):
        last = start_line("ab", 30, unknown=False).results.tasks[0]
        assert [last.metrics[f"promise/automated_at_{one}"] for one in (1, 5)] == [0, 100]
        assert (last.error_threshold, Model(RUN / "model.onnx").max_error) == (None, None)

    def test_a_refit_certifies_and_updates_keep_that_while_the_photos_cover_every_class(
        self, capsys
    ):
        start_line("ab", unknown=False)
        before = (RUN / "model.onnx").read_bytes()
        with pytest.raises(recil.InputError, match=r"left as it was.*about 2\d0 more photos"):
            recil.evaluate(RUN, another_day(), max_error=1, refit=True)
        assert (RUN / "model.onnx").read_bytes() == before
        main(["evaluate", str(RUN), "later", "--max-error", "10", "--refit", "--format", "json"])
        (promise,) = json.loads(capsys.readouterr().out)["promises"]
        assert (promise["certified"], promise["automated"], promise["bursts"]) == (True, 100, 40)
        assert answers(*shoot("b", [501], BETWEEN, "line")) == ["unsure"]
        shoot("a", range(10, 14))
        assert update().run.results.deployed_task.error_threshold.is_certified
        shoot("c", range(10))
        estimated = update().run.results.deployed_task.error_threshold
        assert (estimated.photos, estimated.doubt) == (50, "no photo from another session shows c")

    def test_photos_from_a_training_session_certify_nothing(self):
        for folder, day, shots in (
            (DATA, 1, range(20)),
            ("same", 1, range(50, 70)),
            ("other", 2, range(70, 90)),
        ):
            for path in (one for name in "ab" for one in shoot(name, shots, folder=folder)):
                path.rename(path.with_stem(f"2026-03-0{day}_{path.stem}"))
        for name in "ab":  # a session's name must not hide its photos' times
            (DATA / name).rename("moved")
            (DATA / name).mkdir()
            Path("moved").rename(DATA / name / "session1")
        run = small_learn(DATA, out=RUN, threshold_photos="same", **LOOSE)
        assert "training's sessions" in run.results.tasks[0].error_threshold.doubt
        found = [recil.evaluate(RUN, one).promises[0].is_certified for one in ("same", "other")]
        assert found == [False, True]
        shutil.copy(RUN / "model.onnx", "bare.onnx")
        assert "bare model" in recil.evaluate("bare.onnx", "other").promises[0].doubt

    def test_an_unlearned_part_that_gets_a_name_is_an_error_and_cannot_stop_the_line(self):
        start_line("ab", threshold_photos=another_day(), **LOOSE)
        shoot("f", range(20), colour=(255 - 31, 31, 31), folder="later")  # like a
        card = recil.evaluate(RUN, "later")
        assert (card.accuracy, card.outcome.wrong) == (100, pytest.approx(33, abs=5))
        assert "over the limit of 10%" in card.automation[0]
        shoot("a", range(10, 14))
        done = update()
        assert [one.code for one in done.run.results.tasks[-1].findings] == ["less_automated"]
        assert answers("later/b/b105.png") == ["b"]

    def test_an_update_that_costs_much_automation_is_held_back_with_its_cause(self):
        another_day(photos=60)
        start_line("ab", 20, threshold_photos="later", **LOOSE)
        shoot("b", range(40, 43), COLOUR_OF["a"])
        with patch(
            "recil.inference.risk_control.outcome_of", lambda *_: Automation(automated=60, wrong=0)
        ):
            (finding,) = update().run.results.tasks[-1].findings
        assert finding.text == "it would automate 60.0% of the photos, and not 100.0%"
        assert re.match(r"New photos seem misfiled \(\d\): b/b4", finding.cause)

    def test_a_limit_is_never_lost_in_silence(self, caplog):
        start_line("ab", unknown=False)
        assert update(max_error=1).is_held_back
        recil.evaluate(RUN, another_day(), max_error=10, refit=True)
        update(undo=True)
        shoot("a", range(10, 14))
        assert update().run.results.deployed_task.error_threshold.max_error == 10
        update(max_error="none")
        shoot("a", range(14, 18))
        update(max_error=10)
        caplog.clear()
        recil.rollback(RUN)
        assert "does NOT have the run's limit of 10%" in caplog.text
        assert update(max_error=10).run.results.deployed_task.error_threshold.is_certified

    def test_threshold_photos_that_updates_could_not_read_are_named(self):
        start_line("ab", threshold_photos=another_day(), **LOOSE)
        Path("later/a/cut.png").write_bytes(b"\x89PNG")
        with pytest.raises(recil.InputError, match="would stop at bad photos"):
            recil.evaluate(RUN, "later", refit=True, skip_unreadable=True)
        for name in "ab":
            shutil.rmtree(Path("later", name))
        shoot("a", range(10, 14))
        with pytest.raises(recil.InputError, match="--threshold-photos another folder, or `none`"):
            update()

    def test_a_gradient_method_gets_the_threshold_too(self):
        another_day(folder=DATA)
        run = small_run(DATA, [2], method="replay", threshold_photos=shoot_more(), out=RUN, **LOOSE)
        assert run.results.tasks[0].error_threshold.is_certified
        assert answers(*shoot("b", [501], BETWEEN, "line")) == ["unsure"]

    @pytest.mark.parametrize("given", ["0", "51", "one", "nan"])
    def test_a_target_must_be_a_percentage(self, given):
        with pytest.raises(recil.InputError, match="such as 1 or"):
            recil.learn("data", max_error=given)


def shoot_more():
    for name in "abf":
        shoot(name, range(300, 301 if name == "f" else 340), folder="more")
    return "more"
