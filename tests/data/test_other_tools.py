"""What other tools leave beside the photos is read rightly, ignored, or named as not read."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import recil
from recil.data.decoding import Framing, UnusablePhotoError, decode
from tests.support.catalogs import listed_catalog
from tests.support.photos import write_photo, write_photos

DATA = Path("data")


def write_flat(folder, count=12):
    for number in range(count):
        write_photo(DATA / folder / f"img{number}.png", seed=number)


def classes_by_file(catalog):
    return {Path(photo.file).stem: photo.class_name for photo in catalog.photos}


def write_numbered_list():
    """The even photos have label 0 and the odd ones 1, except that the first two have both."""
    write_flat("images")
    labels = ["0 1", "1 0", *["0", "1"] * 5]
    lines = [f"img{number}.png {label}\n" for number, label in enumerate(labels)]
    (DATA / "train.txt").write_text("".join(lines))


@pytest.mark.parametrize("options", [{}, {"labels": "data/train.txt"}])
def test_numbered_labels_take_their_names_and_a_photo_with_two_is_left_out(options):
    write_numbered_list()
    (DATA / "synsets.txt").write_bytes("\ufeffhex bolt\r\nnut\r\n".encode())
    catalog = listed_catalog(**options)
    expected = {f"img{number}": "nut" if number % 2 else "hex bolt" for number in range(2, 12)}
    assert classes_by_file(catalog) == expected
    assert any("several labels (2)" in warning for warning in catalog.warnings)


def test_two_numbers_are_two_labels_even_without_names():
    write_numbered_list()
    assert listed_catalog().classes == ["0", "1"]


def test_a_number_without_a_name_is_refused():
    write_numbered_list()
    (DATA / "synsets.txt").write_text("bolt\n")
    with pytest.raises(recil.InputError, match=r"label 1, for which synsets\.txt has no name"):
        listed_catalog()


def fiftyone(folder):
    labels = {f"img{number}": number % 2 for number in range(12)}
    return {"labels.json": {"classes": ["bolt", "nut"], "labels": labels}}


def labelme(folder):
    return {
        f"{folder}/img{number}.json": {
            "flags": {"bolt": True, "nut": False},
            "shapes": [],
            "imagePath": f"img{number}.png",
        }
        for number in range(12)
    }


def label_studio_annotations(folder):
    result = [{"from_name": "choice", "type": "choices", "value": {"choices": ["bolt"]}}]
    return {
        f"{number}.json": {"result": result, "task": {"data": {"image": f"img{number}.png"}}}
        for number in range(12)
    }


@pytest.mark.parametrize("folder", [".", "data"])
@pytest.mark.parametrize("export", [fiftyone, labelme, label_studio_annotations])
def test_labels_in_an_unread_form_are_named_as_that(export, folder):
    write_flat(folder)
    for name, document in export(folder).items():
        (DATA / name).write_text(json.dumps(document))
    with pytest.raises(recil.InputError, match=r"\.json.* a form that recil does not read"):
        listed_catalog()


@pytest.mark.parametrize(
    "name", ["{}.supplemental-metadata.json", "{}.suppl(1).json", "x{}json.json"]
)
def test_an_albums_facts_about_each_photo_do_not_hide_the_folders(name):
    write_photos(DATA, {"bolt": 6, "nut": 6})
    for photo in list(DATA.glob("*/*")):
        facts = {"title": photo.name, "description": "", "imageViews": "3", "url": "none"}
        photo.with_name(name.format(photo.name)).write_text(json.dumps(facts))
    assert listed_catalog().classes == ["bolt", "nut"]


@pytest.mark.parametrize(
    ("paths", "contexts"),
    [
        (["bolt/white_oak_1.png"], {None}),
        (["bolt/white/1.png"], {None, "white"}),
        ([f"bolt/white_{number}.png" for number in range(13)], {None, "white"}),
    ],
)
def test_a_few_names_that_start_like_a_context_make_none(paths, contexts):
    write_photos(DATA, {"bolt": 6, "nut": 6})
    for seed, path in enumerate(paths, 1000):
        write_photo(DATA / path, seed=seed)
    assert {photo.context for photo in listed_catalog().photos} == contexts


def decoded_pixels(photo, file_format):
    content = io.BytesIO()
    photo.save(content, file_format)
    return np.asarray(decode(content, Framing(4)).square)


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "BMP"])
def test_a_photo_whose_alpha_is_zero_everywhere_keeps_its_colours(file_format):
    photo = Image.new("RGBA", (4, 4), (200, 30, 60, 0))
    assert (decoded_pixels(photo, file_format) == (200, 30, 60)).all()


def test_a_photo_that_is_partly_transparent_lies_on_white():
    photo = Image.new("RGBA", (4, 4), (200, 30, 60, 0))
    photo.putpixel((0, 0), (1, 2, 3, 255))
    pixels = decoded_pixels(photo, "PNG")
    assert pixels[0, 0].tolist() == [1, 2, 3]
    assert pixels[3, 3].tolist() == [255, 255, 255]


def test_a_strip_that_would_take_gigabytes_is_refused():
    with pytest.raises(UnusablePhotoError, match="a side is over the limit"):
        decoded_pixels(Image.new("1", (45_000_000, 1)), "PNG")
