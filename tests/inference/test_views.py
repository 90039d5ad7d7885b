"""Several views of one part get one answer, stay on one side of a split, and count once."""

import json
from pathlib import Path

import mlflow
import pytest

import recil
from recil.cli.main import main
from recil.config.resolve import resolve_learning
from recil.data.folds import assign_folds
from recil.data.listing import build_catalog
from recil.data.photo import Photo
from tests.support.deployment import mlflow_answers, model_uri
from tests.support.models import write_colour_model
from tests.support.photos import COLOURS, write_photo
from tests.support.runs import small_learn, small_run
from tests.support.station import DATA, RUN, files, shoot


def write_items(items_per_class=6):
    """Write three views of each item of a and b. Return each file's class and item."""
    items = {}
    for label, name in enumerate("ab"):
        for shot in range(3 * items_per_class):
            file = f"{name}{shot}.png"
            write_photo(DATA / file, COLOURS[label], seed=100 * label + shot)
            items[file] = (name, shot % items_per_class)
    rows = [f"{file},{name},{item}" for file, (name, item) in items.items()]
    (DATA / "labels.csv").write_text("\n".join(["file,class,item", *rows]))
    return items


def grey(level):
    return (level, level, level)


def test_views_outvote_a_misleading_one(capsys):
    model = write_colour_model("model.onnx", {"dark": grey(60), "light": grey(160)})
    write_photo(Path("views/1.png"), grey(120))
    write_photo(Path("views/2.png"), grey(70))
    write_photo(Path("views/3.png"), grey(80))
    write_photo(Path("mean.png"), grey(90))
    answers = [prediction.answer for prediction in recil.predict(model, "views")]
    assert answers == ["light", "dark", "dark"]

    predictor = recil.Predictor(model)
    assert main(["predict", model, "views", "--together", "--format", "json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert row["top"][0]["class"] == "dark"
    assert row["top"][0]["score"] == pytest.approx(predictor("mean.png").top[0].score, abs=1e-3)

    assert predictor.predict_together(["views/1.png", "views/2.png"]).answer == "dark"
    assert predictor.predict_together(["views/1.png", b"no photo"]).answer is None


@pytest.mark.publishes
def test_an_item_counts_once_in_learn_and_evaluate_and_the_mlflow_model_joins_its_rows():
    write_items()
    run = small_learn(DATA, out=RUN, unknown=False)
    assert run.results.tasks[0].metrics["photos/top1"] == 12
    assert recil.evaluate(RUN, DATA).photos == 12

    model = mlflow.pyfunc.load_model(model_uri(run))
    paths = [DATA / file for file in ("a0.png", "b0.png", "a1.png", "b1.png")]
    assert mlflow_answers(model, paths) == ["a", "b", "a", "b"]
    assert mlflow_answers(model, paths, item=["x", "x", "x", "y"]) == ["a", "a", "a", "b"]


@pytest.mark.parametrize("split", ["photo", "group", "session"])
def test_an_item_is_on_one_side_of_the_split(split):
    items = write_items()
    small_run(DATA, [2], method="simplecil", split=split, out=RUN)
    training_items = {items[file] for file in files("train")}
    validation_items = {items[file] for file in files("val")}
    assert validation_items
    assert not training_items & validation_items


def test_an_item_is_in_one_fold():
    photos = [Photo(f"{shot}.png", "a", None, "train", item=str(shot % 4)) for shot in range(8)]
    folds = assign_folds(photos, range(8), "photo").numbers
    assert folds[:4] == folds[4:]
    assert len(set(folds)) > 1


def test_a_column_of_article_numbers_is_not_taken_for_views():
    write_items(items_per_class=1)
    assert small_learn(DATA).results.tasks[0].metrics["photos/top1"] == 6


def test_the_items_of_a_table_count_even_if_its_classes_repeat_the_folders():
    paths = shoot("a", range(4), folder="items") + shoot("b", range(4), folder="items")
    items = ["0", "0", "1", "1", "2", "2", "3", "3"]
    rows = [
        f"{path.relative_to('items')},{path.parent.name},{item}"
        for path, item in zip(paths, items, strict=True)
    ]
    Path("items/labels.csv").write_text("\n".join(["file,class,item", *rows]))
    catalog = build_catalog(resolve_learning({"data": "items"}))
    assert [photo.item for photo in catalog.train] == items
