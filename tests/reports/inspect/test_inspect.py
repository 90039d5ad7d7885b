import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

import recil
from recil.data.photo import Photo
from recil.errors import InputError
from recil.reports.inspect.class_map import map_classes, on_grid
from tests.support.outputs import Page
from tests.support.photos import write_scene
from tests.support.weights import save_dinov2

NAMES = ("<img src=x>", "=1+1", '"onload="x')


@pytest.fixture
def data():
    for label, name in enumerate(NAMES):
        for shot in range(8):
            side, context = "val" if shot < 2 else "train", ("white", "cluttered")[shot % 2]
            write_scene(Path("data", side, name, f"{context}_{shot}.png"), 10 * label + shot)
    return Path("data")


def test_clean_data_has_no_findings_and_names_stay_text(data):
    save_dinov2(Path("weights"))
    Path("parts.csv").write_text("class;superclass;weight\na;$\\frac$;0,5\nb;<b>;900\n")
    found = recil.inspect(data, backbone="weights", image_size=32, metadata="parts.csv")
    assert (found.upper_bound, found.headline) == (None, "24 photos of 3 classes, 8 each.")
    assert ["too few" in problem for problem in found.problems] == [True, True]
    assert set(found.class_map.places) == set(NAMES)
    page = Page(found.page)
    assert all(name in page.text for name in NAMES)
    assert all(address.startswith("data:") for address in page.addresses)
    assert '"onload="' not in found.page.read_text()
    assert sum(address.startswith("data:image/png") for address in page.addresses) == 2


def test_planted_faults_are_found(data):
    train, val = data / "train/=1+1", data / "val/=1+1"
    write_scene(val / "white_shifted.jpg", 14, lambda scene: scene.crop((4, 3, 96, 96)))
    shutil.copy(data / "train" / NAMES[0] / "white_2.png", val / "white_misfiled.png")
    write_scene(train / "white_blur.png", 50, lambda one: one.filter(ImageFilter.GaussianBlur(2)))
    write_scene(train / "white_dark.png", 51, lambda one: ImageEnhance.Brightness(one).enhance(0.2))
    write_scene(train / "white_glare.png", 52, lambda one: ImageEnhance.Brightness(one).enhance(4))
    write_scene(train / "handheld_0.png", 53)
    (train / "broken.jpg").write_text("no photo")
    found = recil.inspect(data, backbone="none", out="page.html")

    pairs = [(Path(one.val.file).stem, Path(one.train.file).stem) for one in found.duplicates]
    assert pairs == [("white_misfiled", "white_2"), ("white_shifted", "white_4")]
    assert {(Path(flaw.photo.file).stem, flaw.kind) for flaw in found.flaws} == {
        ("white_blur", "blurred"),
        ("white_dark", "too dark"),
        ("white_glare", "too bright"),
    }
    assert sorted(one.missing for one in found.classes) == [[], ["handheld"], ["handheld"]]
    assert "broken.jpg: not an image" in Page(Path("page.html")).text


def test_off_the_network_only_the_map_is_missing(data):
    assert "no map of the classes" in recil.inspect(data, image_size=32).warnings[0]
    with pytest.raises(InputError, match="Cannot download"):
        recil.inspect(data, backbone="hf:maker/model")


def test_a_page_replaces_its_own_kind_only(data):
    Path("own.html").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        recil.inspect(data, backbone="none", out="own.html")
    for name in ("a.html", "b.html", "a.html"):
        recil.inspect(data, backbone="none", image_size=32, out=name)
    assert sorted(path.name for path in Path().glob("*.html")) == ["a.html", "b.html", "own.html"]


def test_crowded_classes_get_cells_of_their_own_nearby():
    columns, cells = on_grid({"far": (1, 1), **dict.fromkeys("abcd", (0, 0))})
    assert cells.pop("far") == (columns - 1, 5)
    assert set(cells.values()) == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_look_alikes_are_the_nearest_means():
    angles = np.radians([0, 4, 10, 14, 80, 84, 130, 134])
    photos = [Photo(str(index), "abcd"[index // 2], None, "train") for index in range(8)]
    found = map_classes(photos, np.column_stack([np.cos(angles), np.sin(angles)]))
    assert [(one.first.file, one.second.file, one.similarity) for one in found.look_alikes] == [
        ("1", "2", pytest.approx(np.cos(np.radians(10)))),
        ("5", "6", pytest.approx(np.cos(np.radians(50)))),
    ]
    assert sorted("abcd", key=found.places.get) in (list("abcd"), list("dcba"))


def test_a_pale_part_on_a_white_ground_is_not_overexposed(tmp_path):
    for name, grey in (("pale", 190), ("dark", 60)):
        (tmp_path / "parts" / name).mkdir(parents=True)
        for shot in range(8):
            photo = Image.new("RGB", (96, 96), (240,) * 3)
            shade = 235 if (name, shot) == ("pale", 0) else grey
            photo.paste((shade,) * 3, (10 + 4 * shot, 30, 50 + 4 * shot, 60))
            photo.save(tmp_path / f"parts/{name}/{shot}.png")
    flaws = recil.inspect(tmp_path / "parts", backbone="none").flaws_of("too bright")
    assert [one.photo.file for one in flaws] == ["pale/0.png"]
