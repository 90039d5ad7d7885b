"""The answer `unknown`, from `predict`, the MLflow model and the manual's script alike."""

import base64
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

import recil
from recil.models.discriminant import DiscriminantSolution
from recil.models.novelty import Novelty, fit_threshold
from recil.models.onnx_runner import Model
from tests.support.deployment import manuals_script, mlflow_answers, model_uri
from tests.support.photos import write_photos
from tests.support.runs import small_run
from tests.support.station import COLOUR_OF, DATA, RUN, answers, shoot, update


@pytest.fixture(scope="module")
def run(session_folder):
    """A published classifier of the parts a, b and c."""
    data = write_photos(session_folder / "three parts", dict.fromkeys("abc", 100))
    return recil.learn(data, profile="quick", meter="none", out=session_folder / "refusing")


@pytest.fixture
def line_photos():
    """Write photos of the known parts and of the unlearned d and e to line/, and a black one."""
    for name in "abcde":
        shoot(name, range(40), folder="line")
    Image.new("RGB", (30, 30)).save("black.png")


def test_the_score_by_hand():
    """A photo at (3, 4) has a radius of 5. It goes 3/2 of the way to one mean, and 1 to another."""
    offsets = np.array([[2.0, 0], [0, 4], [-2, -4]])
    solution = DiscriminantSolution(np.array([1.0, 5]), np.eye(2), offsets, np.ones(3), np.ones(3))
    (score,) = Novelty(solution).scores(np.array([[4.0, 9]]))
    best = 1.5 / 5**1.5
    margin = 0.5 / 5**1.5
    assert float(score) == pytest.approx(-np.log(best + margin), abs=1e-5)


@pytest.mark.parametrize(("photos", "percent"), [(200, 5), (19, 5), (8, 5), (200, 20)])
def test_a_threshold_refuses_about_its_share_of_further_photos(photos, percent):
    trials = np.random.default_rng(0).normal(size=(2000, photos + 50))
    is_refused = [scores[photos:] > fit_threshold(scores[:photos], percent) for scores in trials]
    assert percent / 3 < 100 * np.mean(is_refused) < percent + 0.3


def test_learn_refuses_foreign_photos_and_few_known_ones(run, line_photos):
    assert answers("black.png", "line/d", "line/e", run=run.folder) == ["unknown"] * 81

    scorecard = recil.evaluate(run.folder, "line")
    assert scorecard.accuracy == 100
    assert scorecard.unknown_refused == 100
    assert scorecard.auroc == 100
    known_refused = answers("line/a", "line/b", "line/c", run=run.folder).count("unknown")
    assert scorecard.known_refused == 100 * known_refused / 120
    assert scorecard.known_refused < 15


def test_learn_records_what_it_expects_to_refuse(run):
    metrics = run.results.tasks[-1].metrics
    assert metrics["unknown/known_refused"] == pytest.approx(5, abs=0.5)  # as --refuse-known says
    assert metrics["unknown/lookalikes_low"] == 100
    assert metrics["unknown/lookalikes_refused"] == 100
    assert metrics["unknown/lookalikes_high"] == 100


@pytest.mark.publishes
def test_predict_the_mlflow_model_and_the_manuals_script_agree(run, line_photos):
    paths = [Path("black.png"), *sorted(Path("line").glob("*/*1.png"))]
    expected = answers(*paths, run=run.folder)
    assert set(expected) == {"a", "b", "c", "unknown"}

    script = manuals_script(run.folder / "model.onnx")
    assert [script["answer"](path) for path in paths] == expected

    model = mlflow.pyfunc.load_model(model_uri(run))
    assert mlflow_answers(model, paths) == expected
    texts = [base64.b64encode(path.read_bytes()).decode() for path in paths]
    assert model.predict(pd.DataFrame({"photo": texts}))["class"].tolist() == expected

    strict = [prediction.answer for prediction in recil.predict(run.folder, *paths, min_score=1)]
    assert "unsure" in strict
    assert mlflow_answers(model, paths, params={"min_score": 1.0}) == strict


def test_the_manuals_script_sees_the_pixels_that_predict_sees(run):
    rng = np.random.default_rng(0)
    two_colours = rng.integers(0, 256, (2, 3)).astype(np.uint8)
    striped_row = two_colours[np.arange(3000) // 3 % 2]
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.tile(striped_row, (2000, 1, 1))).save("striped.jpg", exif=turned)
    Image.fromarray(rng.integers(0, 256, (50, 70, 4), np.uint8)).save("transparent.png")
    Image.fromarray(rng.integers(0, 2**16, (50, 70), np.uint16)).save("deep.png")

    script = manuals_script(run.folder / "model.onnx")
    model = Model(Path("model.onnx"))
    for file in ("striped.jpg", "transparent.png", "deep.png"):
        (prediction,) = recil.predict("model.onnx", file)
        assert model.judge(script["square"](file)).novelty == prediction.novelty


@pytest.mark.publishes
def test_a_refitted_threshold_is_deployed_and_outlasts_an_update():
    for name in "ab":
        darker = tuple(level - 9 for level in COLOUR_OF[name])
        shoot(name, range(50))
        shoot(name, range(100, 150), darker, folder="dusk")
    run = small_run(DATA, [2], method="layer-lda", unknown=True, out=RUN)
    shutil.copy(RUN / "model.onnx", "copy.onnx")

    assert recil.evaluate(RUN, "dusk", refuse_known=10).known_refused == 9  # only a trial
    assert answers("dusk").count("unknown") == 0  # copies in other light have prepared it for that

    for target in (RUN, "copy.onnx"):
        recil.evaluate(target, "dusk", refit=True)
        assert answers("dusk", run=target).count("unknown") == 4

    model = mlflow.pyfunc.load_model(model_uri(run))
    assert mlflow_answers(model, sorted(Path("dusk").glob("*/*"))) == answers("dusk")
    published_metrics = mlflow.get_run(run.results.mlflow["run_id"]).data.metrics
    assert published_metrics["unknown/threshold"] == Model(RUN / "model.onnx").threshold

    shoot("c", range(10))
    update()
    assert answers("dusk").count("unknown") == 4
    with pytest.raises(recil.InputError, match="fitted on training photos"):
        recil.evaluate(RUN, DATA, refit=True)


def test_a_run_answers_as_before_until_an_update_gives_it_the_setting():
    shoot("a", range(20))
    shoot("b", range(20))
    (unlearned,) = shoot("c", [0], folder="line")
    small_run(DATA, [2], method="replay", out=RUN)
    (prediction,) = recil.predict(RUN, unlearned)
    assert prediction.novelty is None
    assert prediction.answer != "unknown"
    with pytest.raises(recil.InputError, match="--unknown"):
        recil.evaluate(RUN, DATA, refit=True)

    update(unknown=True)
    assert answers(unlearned) == ["unknown"]

    update(undo=True)
    assert not update().has_task
    assert answers(unlearned) != ["unknown"]


def test_a_class_cannot_be_called_unknown():
    write_photos(DATA, {"a": 5, "unknown": 5})
    with pytest.raises(recil.InputError, match="--unknown false"):
        recil.learn(DATA, profile="quick", meter="none")


def test_the_review_folder_groups_what_was_refused_and_never_copies_twice(run, line_photos):
    for _ in range(2):
        recil.predict(run.folder, "line/d", "line/e", review="review")
    classes_by_group = [
        sorted({path.name[0] for path in group.iterdir()})  # a file's name starts with its class
        for group in Path("review").glob("*/")
    ]
    assert sorted(classes_by_group) == [["d"], ["e"]]
    assert len(list(Path("review").glob("*/*"))) == 80

    shutil.copy("black.png", "d0.png")  # a known name, with new content
    recil.predict(run.folder, "d0.png", "line/a/a1.png", review="review")
    assert [path.name for path in Path("review/others").iterdir()] == ["d0.png"]


def test_a_review_folder_inside_the_data_is_refused(run):
    data = Path(run.results.typed_settings.data)
    with pytest.raises(recil.InputError, match="lies in the run's data"):
        recil.predict(run.folder, data / "a/0.png", review=data / "review")
