"""Which classes and photos a run gets, and in which order."""

import shutil
from pathlib import Path

import pytest

from recil.data.class_order import order_classes
from recil.data.decoding import Framing
from recil.errors import InputError
from tests.support.catalogs import listed_catalog
from tests.support.photos import write_photo, write_photos


def demo_catalog(**options):
    # With a given depth and no bursts, none of its 6,000 photos has to be drawn.
    return listed_catalog("demo", split="photo", bit_depth=16, **options)


def test_the_demo_has_100_classes_in_four_contexts():
    demo = demo_catalog()
    assert demo.increments == [100]
    assert len(demo.train) == 4800
    assert len(demo.val) == 1200
    assert "synthetic" in demo.notes[0]
    assert (
        demo.notes[-1] == "Contexts: cluttered 1,500, handheld 1,500, stationary 1,500, white 1,500"
    )


def test_one_context_keeps_the_split_of_the_whole():
    white = [photo for photo in demo_catalog().val if photo.context == "white"]
    assert demo_catalog(context="white").val == white


def test_a_misspelt_context_is_corrected():
    with pytest.raises(InputError, match="Did you mean handheld"):
        demo_catalog(context="hand-held")


def test_an_empty_context_is_none():
    catalog = listed_catalog("demo", increments="2", context="")
    assert len(catalog.train) == 96
    assert len(catalog.val) == 24


def test_a_zip_gives_what_its_folder_gives(photos):
    archive = shutil.make_archive("packed", "zip", photos.parent, photos.name)
    zipped = listed_catalog(archive, split="photo")
    plain = listed_catalog(photos, split="photo")
    expected_files = [f"my photos/{photo.file}" for photo in plain.val]
    assert [photo.file for photo in zipped.val] == expected_files

    from_zip = zipped.source.load(zipped.val[0].file, Framing(16))
    from_folder = plain.source.load(plain.val[0].file, Framing(16))
    assert from_zip.square == from_folder.square


def test_files_in_no_context_are_named():
    for name in ("a/white_1.png", "a/white_2.png", "a/IMG_7.png", "b/messy_1.png", "b/messy_2.png"):
        write_photo(Path("data", name))
    notes = listed_catalog(split="photo").notes
    assert notes[-2:] == ["Contexts: cluttered 2, white 2", "In no context (1): a/IMG_7.png"]


def test_a_class_that_lacks_the_context_is_named_rather_than_dropped():
    for shot in range(5):
        write_photo(Path(f"data/a/white_{shot}.png"))
        write_photo(Path(f"data/b/messy_{shot}.png"))
    with pytest.raises(InputError, match="no training photo in the context 'white': b"):
        listed_catalog(split="photo", context="white")


def test_links_are_followed_but_not_in_circles(photos, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "a").symlink_to(photos / "a")
    (data / "b").symlink_to(photos / "b")
    (data / "again").symlink_to(data)
    assert listed_catalog(split="photo").classes == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("sparse", "no validation photo: b"),
        ("sparse/a", "no class folders"),
        ("sparse/a/0.png", "neither a folder nor"),
    ],
)
def test_unusable_data_is_explained(data, message):
    write_photos(Path("sparse"), {"a": 5, "b": 1})
    with pytest.raises(InputError, match=message):
        listed_catalog(data, split="photo")


def test_sorted_classes_ignore_case_and_compare_numbers():
    names = ["part10", "Part2", "nut", "7"]
    assert order_classes(names, "sorted", seed=0) == ["7", "nut", "Part2", "part10"]


def test_shuffled_classes_follow_icarls_order_of_cifar_100():
    names = [str(number) for number in range(100)]
    assert order_classes(names, "shuffled", seed=1993)[:5] == ["68", "56", "78", "8", "23"]


def test_an_order_file_from_windows_selects_and_orders_classes():
    Path("order").write_bytes("\ufeffnut\r\n\r\n7 \r\n".encode())
    assert order_classes(["part10", "Part2", "nut", "7"], "order", seed=0) == ["nut", "7"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("nuts", "Did you mean nut"), ("nut\nnut", "repeats nut"), ("", "no class")],
)
def test_a_bad_order_file_is_explained(text, message):
    Path("order").write_text(text)
    with pytest.raises(InputError, match=message):
        order_classes(["nut", "bolt"], "order", seed=0)
