"""Several views of one part get one answer, stay on one side of a split, and count once."""

import json
from pathlib import Path

import mlflow
import pandas as pd
import pytest

import recil
from recil.cli.main import main
from recil.config.resolve import resolve_learning
from recil.data.catalog import build_catalog
from recil.data.folds import assign_folds
from recil.data.photo import Photo
from tests.support.models import write_colour_model
from tests.support.photos import COLOURS, write_photo
from tests.support.runs import small_learn, small_run
from tests.support.station import DATA, RUN, files, shoot


def write_items(items=6):
    rows = ["file,class,item"]
    for label, name in enumerate("ab"):
        for shot in range(3 * items):
            write_photo(DATA / f"{name}{shot}.png", COLOURS[label], seed=100 * label + shot)
            rows.append(f"{name}{shot}.png,{name},{shot % items}")
    (DATA / "labels.csv").write_text("\n".join(rows))


def test_views_outvote_a_misleading_one(tmp_path, capsys):
    model = write_colour_model(tmp_path / "model.onnx", {"dark": (60,) * 3, "light": (160,) * 3})
    for name, level in (("1", 120), ("2", 70), ("3", 80)):  # their mean is nearer to dark
        write_photo(tmp_path / f"views/{name}.png", (level,) * 3)
    assert [one.answer for one in recil.predict(model, "views")] == ["light", "dark", "dark"]
    assert main(["predict", str(model), "views", "--together", "--format", "json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    write_photo(tmp_path / "mean.png", (90,) * 3)
    predictor = recil.Predictor(model)
    assert row["top"][0] == {
        "class": "dark",
        "score": pytest.approx(predictor("mean.png").top[0].score, abs=1e-3),
    }
    assert predictor.predict_together(["views/1.png", "views/2.png"]).answer == "dark"
    assert predictor.predict_together(["views/1.png", b"no photo"]).answer is None


@pytest.mark.publishes
def test_an_item_counts_once_in_learn_and_evaluate_and_the_mlflow_model_joins_its_rows():
    write_items()
    run = small_learn(DATA, out=RUN, unknown=False)
    assert run.results.tasks[0].metrics["photos/top1"] == recil.evaluate(RUN, DATA).photos == 12
    model = mlflow.pyfunc.load_model(f"runs:/{run.results.mlflow['run_id']}/model")
    photos = [(DATA / f"{name}.png").read_bytes() for name in ("a0", "b0", "a1", "b1")]
    assert list(model.predict(pd.DataFrame({"photo": photos}))["class"]) == list("abab")
    joined = model.predict(pd.DataFrame({"photo": photos, "item": ["x", "x", "x", "y"]}))
    assert list(joined["class"]) == list("aaab")


@pytest.mark.parametrize("split", ["photo", "group", "session"])
def test_an_item_is_on_one_side_of_the_split(split):
    write_items()
    small_run(DATA, [2], method="simplecil", split=split, out=RUN)
    train, val = (
        {(file[0], int(file[1:-4]) % 6) for file in files(side)} for side in ("train", "val")
    )
    assert val
    assert not train & val


def test_an_item_is_in_one_fold():
    photos = [Photo(f"{shot}.png", "a", None, "train", item=str(shot % 4)) for shot in range(8)]
    folds = assign_folds(photos, range(8), "photo").numbers
    assert folds[:4] == folds[4:]
    assert len({*folds}) > 1


def test_a_column_of_article_numbers_is_not_taken_for_views():
    write_items(items=1)
    assert small_learn(DATA).results.tasks[0].metrics["photos/top1"] == 6


def test_a_tables_items_count_even_if_its_classes_repeat_the_folders():
    paths = [path for name in "ab" for path in shoot(name, range(4), folder="items")]
    rows = (
        f"{path.parent.name}/{path.name},{path.parent.name},{at // 2}"
        for at, path in enumerate(paths)
    )
    Path("items/labels.csv").write_text("\n".join(["file,class,item", *rows]))
    catalog = build_catalog(resolve_learning({"data": "items"}))
    assert [photo.item for photo in catalog.train] == [*"00112233"]
