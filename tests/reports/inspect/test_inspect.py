"""`recil inspect` finds planted faults, and nothing in clean data."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

import recil
from recil.data.photo import Photo
from recil.errors import InputError
from recil.reports.inspect.class_map import lay_out_map, map_classes
from tests.support.outputs import Page
from tests.support.photos import write_scene
from tests.support.weights import save_dinov2

# Class names that HTML or a spreadsheet could take for code.
NAMES = ("<img src=x>", "=1+1", '"onload="x')


@pytest.fixture
def data():
    """Three classes, each with two validation and six training photos in two contexts."""
    for label, name in enumerate(NAMES):
        for shot in range(8):
            split = "val" if shot < 2 else "train"
            context = "cluttered" if shot % 2 else "white"
            write_scene(Path("data", split, name, f"{context}_{shot}.png"), 10 * label + shot)
    return Path("data")


def shift(photo):
    return photo.crop((4, 3, 96, 96))


def blur(photo):
    return photo.filter(ImageFilter.GaussianBlur(2))


def darken(photo):
    return ImageEnhance.Brightness(photo).enhance(0.2)


def overexpose(photo):
    return ImageEnhance.Brightness(photo).enhance(4)


def stem(photo):
    return Path(photo.file).stem


def test_clean_data_has_no_findings_and_names_stay_text(data):
    save_dinov2(Path("weights"))
    Path("parts.csv").write_text("class;superclass;weight\na;$\\frac$;0,5\nb;<b>;900\n")

    inspection = recil.inspect(data, backbone="weights", image_size=32, metadata="parts.csv")

    assert inspection.headline == "24 photos of 3 classes, 8 each."
    assert inspection.upper_bound is None
    assert len(inspection.problems) == 2
    assert all("too few" in problem for problem in inspection.problems)
    assert set(inspection.class_map.places) == set(NAMES)

    page = Page(inspection.page)
    assert all(name in page.text for name in NAMES)
    assert '"onload="' not in inspection.page.read_text()
    assert all(address.startswith("data:") for address in page.addresses)
    charts = [address for address in page.addresses if address.startswith("data:image/png")]
    assert len(charts) == 2


def test_planted_faults_are_found(data):
    train = data / "train/=1+1"
    val = data / "val/=1+1"
    write_scene(val / "white_shifted.jpg", 14, shift)  # the scene of white_4.png
    shutil.copy(data / "train" / NAMES[0] / "white_2.png", val / "white_misfiled.png")
    write_scene(train / "white_blur.png", 50, blur)
    write_scene(train / "white_dark.png", 51, darken)
    write_scene(train / "white_glare.png", 52, overexpose)
    write_scene(train / "handheld_0.png", 53)
    (train / "broken.jpg").write_text("no photo")

    inspection = recil.inspect(data, backbone="none", out="page.html")

    duplicates = [(stem(pair.val), stem(pair.train)) for pair in inspection.duplicates]
    assert duplicates == [("white_misfiled", "white_2"), ("white_shifted", "white_4")]
    assert {(stem(flaw.photo), flaw.kind) for flaw in inspection.flaws} == {
        ("white_blur", "blurred"),
        ("white_dark", "too dark"),
        ("white_glare", "too bright"),
    }
    missing_contexts = sorted(entry.missing for entry in inspection.classes)
    assert missing_contexts == [[], ["handheld"], ["handheld"]]
    assert "broken.jpg: not an image" in Page(Path("page.html")).text


def test_off_the_network_only_the_map_is_missing(data):
    inspection = recil.inspect(data, image_size=32)
    assert "no map of the classes" in inspection.warnings[0]


def test_off_the_network_a_backbone_that_was_asked_for_is_an_error(data):
    with pytest.raises(InputError, match="Cannot download"):
        recil.inspect(data, backbone="hf:maker/model")


def test_a_page_replaces_only_a_page_that_recil_wrote(data):
    Path("own.html").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        recil.inspect(data, backbone="none", out="own.html")

    for name in ("a.html", "b.html", "a.html"):
        recil.inspect(data, backbone="none", image_size=32, out=name)
    assert sorted(path.name for path in Path().glob("*.html")) == ["a.html", "b.html", "own.html"]


def test_crowded_classes_get_cells_of_their_own_nearby():
    places = {"far": (1, 1)} | dict.fromkeys("abcd", (0, 0))
    columns, cells = lay_out_map(places)
    assert cells.pop("far") == (columns - 1, 5)
    assert set(cells.values()) == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_look_alikes_are_the_nearest_means():
    # Two photos each of a, b, c and d, on the unit circle.
    angles = np.radians([0, 4, 10, 14, 80, 84, 130, 134])
    features = np.column_stack([np.cos(angles), np.sin(angles)])
    photos = [Photo(str(index), name, None, "train") for index, name in enumerate("aabbccdd")]

    class_map = map_classes(photos, features)

    pairs = class_map.look_alikes
    assert [(pair.first.file, pair.second.file) for pair in pairs] == [("1", "2"), ("5", "6")]
    assert [pair.similarity for pair in pairs] == pytest.approx(np.cos(np.radians([10, 50])))
    left_to_right = "".join(sorted("abcd", key=class_map.places.get))
    assert left_to_right in ("abcd", "dcba")


def write_part_on_white(path, grey_level, left_px):
    photo = Image.new("RGB", (96, 96), (240, 240, 240))
    photo.paste((grey_level, grey_level, grey_level), (left_px, 30, left_px + 40, 60))
    path.parent.mkdir(parents=True, exist_ok=True)
    photo.save(path)


def test_a_pale_part_on_a_white_ground_is_not_overexposed():
    for shot in range(8):
        left_px = 10 + 4 * shot
        write_part_on_white(Path(f"parts/pale/{shot}.png"), 190, left_px)
        write_part_on_white(Path(f"parts/dark/{shot}.png"), 60, left_px)
    write_part_on_white(Path("parts/pale/0.png"), 235, left_px=10)  # this one is overexposed

    flaws = recil.inspect("parts", backbone="none").flaws_of("too bright")

    assert [flaw.photo.file for flaw in flaws] == ["pale/0.png"]
