import pytest

from recil.data.contexts import ContextNames
from recil.data.layout import read_layout
from recil.support.errors import InputError


def read(files, context_map=None):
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
