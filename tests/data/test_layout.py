"""Classes, contexts and splits, as the paths of files give them."""

from itertools import product

import pytest

from recil.data.contexts import ContextNames
from recil.data.layout import read_layout
from recil.errors import InputError

INVAR_CONTEXTS = {
    "white": "white",
    "industrial": "stationary",
    "with_hand": "handheld",
    "messy": "cluttered",
}


def classes_of(layout):
    return {photo.class_name for photo in layout.photos}


def read(files, context_map=None):
    """Return each combination of class, context and split that occurs."""
    layout = read_layout(files, ContextNames(context_map or {}))
    return {(photo.class_name, photo.context, photo.split) for photo in layout.photos}


@pytest.mark.parametrize(
    "pattern",
    [
        "{name}/{context}/1.jpg",
        "{context}/{name}/1.JPG",
        "{name}/{context}_1.jpg",
        "{name}/{name}_{context}_1.jpg",
        "export/2026/{context}/{name}/1.png",
    ],
)
def test_contexts_in_folder_and_file_names(pattern):
    names = ["bolt", "white washer", "nut"]
    words = {"White": "white", "with_hand": "handheld", "messy": "cluttered"}
    files = [pattern.format(name=name, context=word) for name in names for word in words]
    assert read(files) == {(name, context, None) for name in names for context in words.values()}


@pytest.mark.parametrize(
    "pattern", ["{side}/{name}/1.jpg", "set/{side}/{name}/1.jpg", "{name}/{side}/1.jpg"]
)
@pytest.mark.parametrize("val", ["val", "Valid", "testing"])
def test_a_split_at_any_depth(pattern, val):
    files = [pattern.format(side=side, name=name) for side in ("Train", val) for name in "ab"]
    assert read(files) == {(name, None, side) for name in "ab" for side in ("train", "val")}


def test_a_class_name_is_not_taken_for_a_context():
    files = ["white-bread/white-bread_1.jpg", "rye/whitewash.jpg"]
    assert read(files) == {("white-bread", None, None), ("rye", None, None)}


def test_the_users_own_context_names():
    files = [f"{camera}/{name}/1.jpg" for camera in ("cam1", "cam2") for name in "abc"]
    with pytest.raises(InputError, match=r"(?s)Cannot tell.*--context-map"):
        read(files)

    found = read(files, {"lab": ["CAM1"], "line": ["cam2"]})
    assert found == {(name, context, None) for name in "abc" for context in ("lab", "line")}


@pytest.mark.parametrize(
    "files",
    [
        [
            f"{site}/{name}/1.jpg"
            for site in ("lab", "line")
            for name in ("bolt", "nut", "white_cap")
        ],
        ["docs/logo.png", *(f"images/{name}/1.jpg" for name in "abc")],
    ],
)
def test_a_doubtful_layout_is_refused(files):
    with pytest.raises(InputError, match="Cannot tell"):
        read(files)


def test_what_is_left_out_is_named_but_system_files_are_not():
    files = ["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg", "test/a/1.jpg", "train/x.jpg"]
    files += ["train/a/notes.txt", "train/a/._1.jpg", "__MACOSX/a/1.jpg", "train/a/Thumbs.db"]
    files += ["mlruns/0/1f/artifacts/curves.png"]
    assert read_layout(files, ContextNames({})).left_out == {
        "not in a known image format": ["train/a/notes.txt"],
        "outside train/ and val/": ["test/a/1.jpg"],
        "outside the class folders": ["train/x.jpg"],
    }


def test_a_context_name_must_suit_a_metric_key():
    with pytest.raises(InputError, match="cannot be called"):
        ContextNames({"<img src=x>": ["a*"]})


GROUPED = [f"{folder}/1.jpg" for folder in ("screws/m4", "screws/m5", "nuts/hex", "nuts/m4")]


@pytest.mark.parametrize(("above", "depth"), [("", 1), ("export/", 2)])
def test_folders_inside_the_classes_are_named_with_the_other_reading(above, depth):
    files = [above + file for file in GROUPED[:3]]
    outer = read_layout(files, ContextNames({}))
    assert classes_of(outer) == {"screws", "nuts"}
    assert f"(hex, m4, m5), give --class-depth {depth + 1}" in outer.warnings[0]
    assert outer.origin.endswith(
        f"depth {depth}; those at depth {depth + 1} are ignored (hex, m4, m5)"
    )

    inner = read_layout(files, ContextNames({}), class_depth=depth + 1)
    assert classes_of(inner) == {"m4", "m5", "hex"}
    assert inner.warnings == []
    assert read_layout(files, ContextNames({}), class_depth=depth).warnings == []


def test_a_class_depth_leaves_the_split_out_and_names_classes_that_it_merges():
    files = [f"{side}/{file}" for side in ("train", "val") for file in GROUPED]
    layout = read_layout(files, ContextNames({}), class_depth=2)
    assert classes_of(layout) == {"m4", "m5", "hex"}
    assert "one class, wherever they lie: m4." in layout.warnings[0]
    with pytest.raises(InputError, match="no photo lies deeper than 2"):
        read_layout(files, ContextNames({}), class_depth=3)


@pytest.mark.parametrize(
    "pattern", ["InVar/{side}/{name}/{word}_3.jpg", "{side}/{name}/{word}/3.jpg"]
)
def test_invar_100_as_its_authors_lay_it_out(pattern):
    splits = {"train_resized_224": "train", "val_resized_224": "val"}
    names = ("Anlasser", "Zahnrad")
    files = [
        pattern.format(side=side, name=name, word=word)
        for side, name, word in product(splits, names, INVAR_CONTEXTS)
    ]
    assert read(files) == set(product(names, INVAR_CONTEXTS.values(), splits.values()))
