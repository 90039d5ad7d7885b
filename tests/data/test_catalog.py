import shutil

import pytest

from recil.config.resolve import resolve_settings
from recil.data.catalog import build_catalog
from recil.data.class_order import order_classes
from recil.data.decoding import Framing
from recil.errors import InputError
from tests.support.photos import write_photo, write_photos


def catalog(**options):
    return build_catalog(resolve_settings("custom", {"split": "photo", **options}))


def test_the_demo_has_100_classes_in_four_contexts():
    demo = catalog()
    assert (demo.increments, len(demo.train), len(demo.val)) == ([100], 4800, 1200)
    assert "synthetic" in demo.notes[0]
    assert (
        demo.notes[-1] == "Contexts: cluttered 1,500, handheld 1,500, stationary 1,500, white 1,500"
    )


def test_one_context_keeps_the_split_of_the_whole():
    assert catalog(context="white").val == [p for p in catalog().val if p.context == "white"]
    with pytest.raises(InputError, match="Did you mean handheld"):
        catalog(context="hand-held")


def test_a_zip_gives_what_its_folder_gives(photos):
    archive = shutil.make_archive("packed", "zip", photos.parent, photos.name)
    zipped, plain = catalog(data=archive), catalog(data=photos)
    assert [p.file for p in zipped.val] == [f"my photos/{p.file}" for p in plain.val]
    first, second = (one.source.load(one.val[0].file, Framing(16)) for one in (zipped, plain))
    assert first.square == second.square


def test_files_in_no_context_are_named(tmp_path):
    for name in ("a/white_1.png", "a/white_2.png", "a/IMG_7.png", "b/messy_1.png", "b/messy_2.png"):
        write_photo(tmp_path / "data" / name)
    notes = catalog(data="data").notes
    assert notes[-2:] == ["Contexts: cluttered 2, white 2", "In no context (1): a/IMG_7.png"]


def test_a_class_that_lacks_the_context_is_named_rather_than_dropped(tmp_path):
    for shot in range(5):
        write_photo(tmp_path / f"data/a/white_{shot}.png")
        write_photo(tmp_path / f"data/b/messy_{shot}.png")
    with pytest.raises(InputError, match="no training photo in the context 'white': b"):
        catalog(data="data", context="white")


def test_links_are_followed_but_not_in_circles(photos, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").symlink_to(photos / "a")
    (tmp_path / "data/b").symlink_to(photos / "b")
    (tmp_path / "data/again").symlink_to(tmp_path / "data")
    assert catalog(data="data").classes == ["a", "b"]


def test_unusable_data_is_explained(tmp_path):
    write_photos(tmp_path / "sparse", {"a": 5, "b": 1})
    with pytest.raises(InputError, match="no validation photo: b"):
        catalog(data="sparse")
    with pytest.raises(InputError, match="no class folders"):
        catalog(data="sparse/a")
    with pytest.raises(InputError, match="neither a folder nor"):
        catalog(data="sparse/a/0.png")


def test_class_orders(tmp_path):
    names = ["part10", "Part2", "nut", "7"]
    assert order_classes(names, "sorted", 0) == ["7", "nut", "Part2", "part10"]
    # The start of the order that iCaRL's seed gives CIFAR-100, which the field has used since.
    hundred = [str(number) for number in range(100)]
    assert order_classes(hundred, "shuffled", 1993)[:5] == ["68", "56", "78", "8", "23"]
    (tmp_path / "order").write_bytes("\ufeffnut\r\n\r\n7 \r\n".encode())
    assert order_classes(names, "order", 0) == ["nut", "7"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("nuts", "Did you mean nut"), ("nut\nnut", "repeats nut"), ("", "no class")],
)
def test_a_bad_order_file_is_explained(tmp_path, text, message):
    (tmp_path / "order").write_text(text)
    with pytest.raises(InputError, match=message):
        order_classes(["nut", "bolt"], "order", 0)


def test_an_empty_context_is_none():
    catalog = build_catalog(resolve_settings("custom", {"increments": "2", "context": ""}))
    assert (len(catalog.train), len(catalog.val)) == (96, 24)
