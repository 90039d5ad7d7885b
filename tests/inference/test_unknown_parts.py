"""The answer `unknown`, from `predict`, the MLflow model and the manual's script alike."""

import base64
import re
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

import recil
from recil.models.discriminant import Whitened
from recil.models.novelty import Novelty, fit_threshold
from recil.models.onnx_runner import Model
from tests.support.commands import CHECKOUT
from tests.support.photos import write_photos
from tests.support.runs import small_run
from tests.support.station import COLOUR_OF, DATA, RUN, answers, shoot, update


@pytest.fixture(scope="module")
def learned(session_folder):
    data = write_photos(session_folder / "three parts", dict.fromkeys("abc", 100))
    return recil.learn(data, profile="quick", meter="none", out=session_folder / "refusing")


@pytest.fixture
def line(learned):
    """Photos of known parts, of two unlearned ones, and of nothing."""
    for name in "abcde":
        shoot(name, range(40), folder="line")
    Image.new("RGB", (30, 30)).save("black.png")
    return learned


def manuals_script(model):
    *_, code = re.findall(
        r"```python\n(.*?)```", (CHECKOUT / "docs/deploying.md").read_text(), re.S
    )
    shutil.copy(model, "model.onnx")
    Image.new("RGB", (9, 9)).save("photo.jpg")
    exec(code, script := {})
    return script


def test_the_score_by_hand():
    """The means are (±1, 0) after centring. A photo at (3, 4) is 20 from one, squared."""
    novelty = Novelty(Whitened(np.eye(2), np.array([[0.0, 5], [2, 5]]), np.array([125, 125])))
    (score,) = novelty.scores(np.array([[4.0, 9]]))
    assert float(score) == pytest.approx(1 - 1 + np.log(20 / (1 + 1 / 125) / 2) / 2, abs=1e-5)


@pytest.mark.parametrize(("photos", "percent"), [(200, 5), (19, 5), (8, 5), (200, 20)])
def test_a_threshold_refuses_about_its_share_of_further_photos(photos, percent):
    scores = np.random.default_rng(0).normal(size=(2000, photos + 50))
    refused = np.mean([row[photos:] > fit_threshold(row[:photos], percent) for row in scores])
    assert percent / 3 < 100 * refused < percent + 0.3


def test_learn_refuses_foreign_photos_and_few_known_ones(line):
    assert answers("black.png", "line/d", "line/e", run=line.folder) == ["unknown"] * 81
    scorecard = recil.evaluate(line.folder, "line")
    refused = answers("line/a", "line/b", "line/c", run=line.folder).count("unknown")
    assert (scorecard.accuracy, scorecard.unknown_refused, scorecard.auroc) == (100, 100, 100)
    assert scorecard.known_refused == 100 * refused / 120 < 15
    metrics = line.results.tasks[-1].metrics
    assert metrics["unknown/known_refused"] < 5  # its disturbed copies leave room for another day
    assert [metrics[f"unknown/lookalikes_{one}"] for one in ("low", "refused", "high")] == [100] * 3


@pytest.mark.publishes
def test_predict_the_mlflow_model_and_the_manuals_script_agree(line):
    paths = [Path("black.png"), *sorted(Path("line").glob("*/*1.png"))]
    expected = answers(*paths, run=line.folder)
    assert {*expected} == {"a", "b", "c", "unknown"}
    script = manuals_script(line.folder / "model.onnx")
    assert [script["answer"](path) for path in paths] == expected
    model = mlflow.pyfunc.load_model(f"runs:/{line.results.mlflow['run_id']}/model")
    for encode in (bytes, lambda content: base64.b64encode(content).decode()):
        photos = pd.DataFrame({"photo": [encode(path.read_bytes()) for path in paths]})
        assert model.predict(photos)["class"].tolist() == expected
    doubted = [one.answer for one in recil.predict(line.folder, *paths, min_score=1)]
    assert "unsure" in doubted
    assert model.predict(photos, params={"min_score": 1.0})["class"].tolist() == doubted


def test_the_manuals_script_sees_the_pixels_that_predict_sees(learned):
    dice, turned = np.random.default_rng(0), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    stripes = np.where((np.arange(3000) // 3 % 2)[None, :, None], *dice.integers(0, 256, (2, 3)))
    Image.fromarray(stripes.repeat(2000, 0).astype(np.uint8)).save("striped.jpg", exif=turned)
    Image.fromarray(dice.integers(0, 256, (50, 70, 4), np.uint8)).save("transparent.png")
    Image.fromarray(dice.integers(0, 2**16, (50, 70), np.uint16)).save("deep.png")
    script, model = manuals_script(learned.folder / "model.onnx"), Model(Path("model.onnx"))
    for name in ("striped.jpg", "transparent.png", "deep.png"):
        assert (
            model.judge(script["square"](name)).novelty
            == recil.predict("model.onnx", name)[0].novelty
        )


@pytest.mark.publishes
def test_a_refitted_threshold_is_deployed_and_outlasts_an_update():
    for name in "ab":
        shoot(name, range(50))
        shoot(name, range(100, 150), tuple(value - 9 for value in COLOUR_OF[name]), folder="dusk")
    run = small_run(DATA, [2], method="layer-lda", unknown=True, out=RUN)
    shutil.copy(RUN / "model.onnx", "copy.onnx")
    assert recil.evaluate(RUN, "dusk", refuse_known=10).known_refused == 9
    assert answers("dusk").count("unknown") == 0  # copies in other light have prepared it for that
    for name in (RUN, "copy.onnx"):
        recil.evaluate(name, "dusk", refit=True)
        assert answers("dusk", run=name).count("unknown") == 4
    model = mlflow.pyfunc.load_model(f"runs:/{run.results.mlflow['run_id']}/model")
    photos = pd.DataFrame(
        {"photo": [path.read_bytes() for path in sorted(Path("dusk").glob("*/*"))]}
    )
    assert model.predict(photos)["class"].tolist() == answers("dusk")
    logged_metrics = mlflow.get_run(run.results.mlflow["run_id"]).data.metrics
    assert logged_metrics["unknown/threshold"] == Model(RUN / "model.onnx").threshold
    shoot("c", range(10))
    update()
    assert answers("dusk").count("unknown") == 4
    with pytest.raises(recil.InputError, match="fitted on training photos"):
        recil.evaluate(RUN, DATA, refit=True)


def test_a_run_answers_as_before_until_an_update_gives_it_the_setting():
    for name in "ab":
        shoot(name, range(20))
    (other,) = shoot("c", [0], folder="line")
    small_run(DATA, [2], method="replay", out=RUN)
    assert (recil.predict(RUN, other)[0].novelty, answers(other) == ["unknown"]) == (None, False)
    with pytest.raises(recil.InputError, match="--unknown"):
        recil.evaluate(RUN, DATA, refit=True)
    update(unknown=True)
    assert answers(other) == ["unknown"]
    update(undo=True)
    assert (update().has_task, answers(other) == ["unknown"]) == (False, False)


def test_a_class_cannot_be_called_unknown():
    write_photos(DATA, {"a": 5, "unknown": 5})
    with pytest.raises(recil.InputError, match="--unknown false"):
        recil.learn(DATA, profile="quick", meter="none")


def test_the_review_folder_groups_what_was_refused_and_never_copies_twice(line):
    for _ in range(2):
        recil.predict(line.folder, "line/d", "line/e", review="review")
    groups = [{path.name[0] for path in group.iterdir()} for group in Path("review").glob("*/")]
    assert (sorted(map(sorted, groups)), len(list(Path("review").glob("*/*")))) == (
        [["d"], ["e"]],
        80,
    )
    shutil.copy("black.png", "d0.png")
    recil.predict(line.folder, "d0.png", "line/a/a1.png", review="review")
    assert [path.name for path in Path("review/others").iterdir()] == ["d0.png"]
    with pytest.raises(recil.InputError, match="lies in the run's data"):
        recil.predict(line.folder, "black.png", review=f"{line.results.typed_settings.data}/review")
