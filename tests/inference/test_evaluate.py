import json
import shutil
from itertools import product
from pathlib import Path

import pytest
from PIL import ImageOps
from scipy.stats import binomtest

import recil
from tests.support.commands import call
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


def wilson(right, photos):
    return pytest.approx(
        [100 * end for end in binomtest(right, photos).proportion_ci(method="wilson")]
    )


def test_the_figures_of_a_bare_model_by_hand(model):
    write_labelled(
        "new",
        {
            "red": [RED] * 9 + [BLUE],
            "green": [GREEN] * 3 + [RED] * 7,
            "olive": [YELLOWISH] * 3 + [BLUE],
        },
    )
    done = call(
        "recil",
        "evaluate",
        model,
        "new",
        "--format",
        "json",
        "--min-score",
        "0.99",
        "--out",
        "scores",
    )
    found = json.loads(done.stdout)
    assert (done.returncode, found["accuracy"], found["photos"]) == (0, 60, 20)
    assert found["interval"] == wilson(12, 20)
    assert list(found["classes"].items()) == [
        ("green", {"photos": 10, "accuracy": 30, "interval": wilson(3, 10)}),
        ("red", {"photos": 10, "accuracy": 90, "interval": wilson(9, 10)}),
    ]
    assert (found["unknown"], found["refused"]) == ({"photos": 4, "refused": 75, "auroc": None}, 0)
    assert "classes have no photo here (1): blue" in done.stderr
    assert [list(row.values()) for row in read_csv(Path("scores/confusions.csv"))] == [
        ["green", "red", "7"],
        ["red", "blue", "1"],
    ]
    assert (
        sum(
            address.startswith("data:image/jpeg") for address in Page(Path(found["page"])).addresses
        )
        == 8
    )


def test_top_5_and_refusals_by_hand():
    greys = {f"grey{level}": (level,) * 3 for level in range(40, 220, 25)}
    write_colour_model("model.onnx", greys)
    # The darkest class is first for the first two, fifth for the third, and sixth for the last.
    write_labelled("new", {"grey40": [(level,) * 3 for level in (35, 36, 95, 108)]})
    scorecard = recil.evaluate("model.onnx", "new")
    assert [one.rank for one in scorecard.scored] == [1, 1, 5, 6]
    assert (scorecard.accuracy, scorecard.top5.accuracy) == (50, 75)
    assert len(scorecard.refusals) > 1
    for row in scorecard.refusals:
        answers = [
            one.answer for one in recil.predict("model.onnx", "new", min_score=row.min_score)
        ]
        assert row.refused == 25 * answers.count("unsure")
        assert row.accuracy.accuracy == 100 * answers.count("grey40") / (
            4 - answers.count("unsure")
        )


def test_a_burst_counts_as_one_photo(model):
    for scene, shot in product(range(6), range(5)):
        write_scene(
            Path(f"new/red/{scene}-{shot}.png"),
            scene,
            lambda photo, shot=shot: photo.point(lambda value: value + shot),
        )
    scorecard = recil.evaluate(model, "new")
    assert (scorecard.photos, len({one.burst for one in scorecard.answers})) == (30, 6)
    assert list(scorecard.interval) == wilson(round(6 * scorecard.accuracy / 100), 6)


@pytest.mark.parametrize("layout", ["wrapped/{}", "{}/white", "2026-01-05/{}", "val/{}"])
def test_class_folders_are_found_at_any_depth_and_in_a_zip(model, layout):
    write_labelled("new", {layout.format("red"): [RED, RED, GREEN, RED]})
    if layout.startswith("val"):
        write_labelled("new", {"train/red": [RED] * 5})
    for photos in ("new", shutil.make_archive("new", "zip", "new")):
        scorecard = recil.evaluate(model, photos)
        assert (scorecard.accuracy, scorecard.photos) == (75, 4)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([], "does not exist"),
        (["red/notes.txt"], "holds no photo at all"),
        (["0.png"], "lie in no class folder"),
        (["Red/0.png", "nut/0.png"], "none of the model's classes, only of Red, nut"),
        (["red/0.png", "red/broken.jpg"], r"red/broken.jpg \(not an image\)"),
    ],
)
def test_bad_photos_are_refused_with_their_cause(model, files, words):
    for file in files:
        write_photo(Path("new", file).with_suffix(".png"))
        if not file.endswith(".png"):
            Path("new", file).with_suffix(".png").unlink()
            Path("new", file).write_text("text")
    with pytest.raises(recil.InputError, match=words):
        recil.evaluate(model, "new")


def test_unreadable_photos_can_be_skipped_and_a_misspelt_folder_is_named(model, logged):
    write_labelled("new", {"red": [RED], "Green": [GREEN]})
    Path("new/red/broken.jpg").write_text("text")
    assert recil.evaluate(model, "new", skip_unreadable=True).photos == 1
    warnings = logged()
    assert "red/broken.jpg" in warnings
    assert "Green (green?)" in warnings


def test_names_stay_text_in_the_page_and_the_tables():
    names = ["<img src=x>", "=1+1", '"><script>']
    write_colour_model("model.onnx", dict(zip(names, COLOURS, strict=False)))
    write_labelled("new", {name: [RED, GREEN] for name in [*names, "<u>other"]})
    scorecard = recil.evaluate("model.onnx", "new")
    page = Page(scorecard.page)
    assert all(name in page.text for name in names)
    assert not page.tags & {"script", "u"}
    assert all(address.startswith("data:") for address in page.addresses)
    for table in scorecard.folder.glob("*.csv"):
        cells = [cell for row in read_csv(table) for cell in row.values()]
        assert "'=1+1" in cells
        assert not [cell for cell in cells if cell.startswith("=")]


def test_the_page_of_a_thousand_classes_stays_small():
    colours = {
        f"part{index}": colour for index, colour in enumerate(product(range(35, 225, 19), repeat=3))
    }
    write_colour_model("model.onnx", colours)
    write_labelled("new", {name: [colour[::-1]] for name, colour in colours.items()})
    scorecard = recil.evaluate("model.onnx", "new")
    assert (len(scorecard.classes), scorecard.accuracy) == (1000, 10)
    assert scorecard.page.read_text().count("<td") < 6000
    assert scorecard.page.stat().st_size < 2e6


def test_a_changed_copy_is_found_whatever_the_cache_of_pixels_holds():
    for seed in range(12):
        write_scene(Path(f"data/{'ab'[seed % 2]}/{seed}.png"), seed)
    write_scene(Path("later/a/mirrored.png"), 4, ImageOps.mirror)
    run = small_learn("data", image_size=64)
    shutil.rmtree("home/pixels")
    assert recil.evaluate(run.folder, "later").seen == {"a/mirrored.png": "a/4.png"}
