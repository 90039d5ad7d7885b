"""`recil evaluate`, mostly on a hand-made model whose answers can be worked out."""

import json
import shutil
from itertools import product
from pathlib import Path

import pytest
from PIL import ImageOps
from scipy.stats import binomtest

import recil
from recil.cli.main import main
from tests.support.models import write_colour_model
from tests.support.outputs import Page, read_csv
from tests.support.photos import COLOURS, write_photo, write_scene
from tests.support.runs import small_learn

RED, GREEN, BLUE = COLOURS[:3]
YELLOWISH = (132, 130, 40)  # almost as near to red as to green


@pytest.fixture
def model():
    return write_colour_model("model.onnx", {"red": RED, "green": GREEN, "blue": BLUE})


def write_labelled(root, colours_by_class):
    for label, (name, colours) in enumerate(colours_by_class.items()):
        for shot, colour in enumerate(colours):
            write_photo(Path(root, name, f"{shot}.png"), colour, seed=100 * label + shot)


def wilson_interval(right, photos):
    low, high = binomtest(right, photos).proportion_ci(method="wilson")
    return pytest.approx([100 * low, 100 * high])


def grey(level):
    return (level, level, level)


@pytest.mark.plots
def test_the_figures_of_a_bare_model_by_hand(model, capsys):
    colours_by_class = {
        "red": [RED] * 9 + [BLUE],
        "green": [GREEN] * 3 + [RED] * 7,
        "olive": [YELLOWISH] * 3 + [BLUE],
    }
    write_labelled("new", colours_by_class)
    options = ["--format", "json", "--min-score", "0.99", "--out", "scores"]
    assert main(["evaluate", model, "new", *options]) == 0

    printed = capsys.readouterr()
    record = json.loads(printed.out)
    assert record["accuracy"] == 60
    assert record["photos"] == 20
    assert record["interval"] == wilson_interval(12, 20)
    assert list(record["classes"].items()) == [
        ("green", {"photos": 10, "accuracy": 30, "interval": wilson_interval(3, 10)}),
        ("red", {"photos": 10, "accuracy": 90, "interval": wilson_interval(9, 10)}),
    ]
    assert record["unknown"] == {"photos": 4, "refused": 75, "auroc": None}
    assert record["refused"] == 0
    assert "classes have no photo here (1): blue" in printed.err

    assert read_csv(Path("scores/confusions.csv")) == [
        {"class": "green", "answer": "red", "photos": "7"},
        {"class": "red", "answer": "blue", "photos": "1"},
    ]
    addresses = Page(Path(record["page"])).addresses
    assert sum(address.startswith("data:image/jpeg") for address in addresses) == 8
    assert sum(address.startswith("data:image/png") for address in addresses) == 1


def test_top_5_and_refusals_by_hand():
    model = write_colour_model("model.onnx", {f"grey{n}": grey(n) for n in range(40, 220, 25)})
    # The darkest class is first for the first two, fifth for the third, and sixth for the last.
    write_labelled("new", {"grey40": [grey(35), grey(36), grey(95), grey(108)]})
    scorecard = recil.evaluate(model, "new")
    assert [item.rank for item in scorecard.scored] == [1, 1, 5, 6]
    assert scorecard.accuracy == 50
    assert scorecard.top5.accuracy == 75

    assert len(scorecard.refusals) > 1
    for effect in scorecard.refusals:
        predictions = recil.predict(model, "new", min_score=effect.min_score)
        answers = [prediction.answer for prediction in predictions]
        refused = answers.count("unsure")
        assert effect.refused == 100 * refused / 4
        assert effect.accuracy.accuracy == 100 * answers.count("grey40") / (4 - refused)


def test_a_burst_counts_as_one_photo(model):
    def brighter_by(levels):
        return lambda photo: photo.point(lambda value: value + levels)

    for scene, shot in product(range(6), range(5)):
        write_scene(Path(f"new/red/{scene}-{shot}.png"), scene, brighter_by(shot))
    scorecard = recil.evaluate(model, "new")
    assert scorecard.photos == 30
    assert len({answer.burst for answer in scorecard.answers}) == 6
    right_scenes = round(6 * scorecard.accuracy / 100)
    assert list(scorecard.interval) == wilson_interval(right_scenes, 6)


@pytest.mark.parametrize("folder", ["wrapped/red", "red/white", "2026-01-05/red", "val/red"])
def test_class_folders_are_found_at_any_depth_and_in_a_zip(model, folder):
    write_labelled("new", {folder: [RED, RED, GREEN, RED]})
    if folder == "val/red":
        write_labelled("new", {"train/red": [RED] * 5})
    for photos in ("new", shutil.make_archive("new", "zip", "new")):
        scorecard = recil.evaluate(model, photos)
        assert scorecard.accuracy == 75
        assert scorecard.photos == 4


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "does not exist"),
        (["red/notes.txt"], "holds no photo at all"),
        (["0.png"], "lie in no class folder"),
        (["Red/0.png", "nut/0.png"], "none of the model's classes, only of Red, nut"),
        (["red/0.png", "red/broken.jpg"], r"red/broken.jpg \(not an image\)"),
    ],
)
def test_bad_photos_are_refused_with_their_cause(model, files, message):
    for file in files:
        path = Path("new", file)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".png":
            write_photo(path)
        else:
            path.write_text("text")
    with pytest.raises(recil.InputError, match=message):
        recil.evaluate(model, "new")


def test_unreadable_photos_can_be_skipped_and_a_misspelt_folder_is_named(model, logged):
    write_labelled("new", {"red": [RED], "Green": [GREEN]})
    Path("new/red/broken.jpg").write_text("text")
    assert recil.evaluate(model, "new", skip_unreadable=True).photos == 1
    warnings = logged()
    assert "red/broken.jpg" in warnings
    assert "Green (green?)" in warnings


def test_names_stay_text_in_the_page_and_the_tables():
    colours = {"<img src=x>": RED, "=1+1": GREEN, '"><script>': BLUE}
    model = write_colour_model("model.onnx", colours)
    write_labelled("new", {name: [RED, GREEN] for name in [*colours, "<u>other"]})
    scorecard = recil.evaluate(model, "new")

    page = Page(scorecard.page)
    assert all(name in page.text for name in colours)
    assert not page.tags & {"script", "u"}
    assert all(address.startswith("data:") for address in page.addresses)

    for table in ("classes.csv", "answers.csv", "confusions.csv"):
        cells = [cell for row in read_csv(scorecard.folder / table) for cell in row.values()]
        assert "'=1+1" in cells
        assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.plots
def test_the_page_of_a_thousand_classes_stays_small():
    levels = range(35, 225, 19)
    colours = {f"part{index}": rgb for index, rgb in enumerate(product(levels, repeat=3))}
    model = write_colour_model("model.onnx", colours)
    # With red and blue swapped, only the classes that have as much of both are right.
    write_labelled("new", {name: [rgb[::-1]] for name, rgb in colours.items()})
    scorecard = recil.evaluate(model, "new")
    assert len(scorecard.classes) == 1000
    assert scorecard.accuracy == 10
    assert scorecard.page.read_text().count("<td") < 6000
    assert scorecard.page.stat().st_size < 2e6


def test_an_edited_copy_of_a_training_photo_is_found_without_the_pixel_store():
    for seed in range(12):
        name = "b" if seed % 2 else "a"
        write_scene(Path("data", name, f"{seed}.png"), seed)
    write_scene(Path("later/a/mirrored.png"), 4, ImageOps.mirror)
    run = small_learn("data", image_size=64)
    shutil.rmtree("home/pixels")
    assert recil.evaluate(run.folder, "later").seen == {"a/mirrored.png": "a/4.png"}
