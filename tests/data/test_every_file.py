"""Every file in the data is either used or named."""

from pathlib import Path

import pytest
from PIL import Image

import recil
from tests.support import exports
from tests.support.exports import Shot
from tests.support.photos import write_photo
from tests.support.runs import small_learn
from tests.support.station import (
    DATA,
    RUN,
    answers,
    deployed_classes,
    shoot,
    start_classifier,
    update,
)
from tests.support.tables import read_labels

IN_FOLDERS = ["x/1.png", "x/2.png", "y/3.png", "y/4.png"]


def convert(path, suffix, image_format, mode="RGB"):
    with Image.open(path) as photo:
        photo.convert(mode).save(path.with_suffix(suffix), image_format)
    path.unlink()


def test_what_pillow_reads_is_learned_and_answered_and_the_rest_is_named(logged):
    start_classifier("ab")
    for path in shoot("c", range(10), colour=(128, 128, 128)):
        convert(path, ".pgm", "PPM", mode="L")
    assert update().classes == ["c"]

    first, second = shoot("a", [50, 51], folder="new")
    convert(first, ".jfif", "JPEG")
    convert(second, ".avif", "AVIF")
    Path("new/a/shot.cr3").write_bytes(b"raw")
    logged()
    assert answers("new") == ["a", "a"]
    assert "shot.cr3" in logged()


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("#recycle/x/9.png", "#recycle/"),
        ("@Recycle/9.png", "@Recycle/"),
        ("mask_dir/1.png", "mask_dir/1.png"),
    ],
)
def test_bins_and_masks_are_no_classes(file, named):
    labels = read_labels([*IN_FOLDERS, file], tables={})
    assert list(labels.by_file) == IN_FOLDERS
    assert named in labels.warnings


def test_recils_own_output_in_the_data_is_no_class(logged):
    start_classifier("ab")
    unknown_photos = shoot("e", range(4), folder="new")
    recil.predict(RUN / "model.onnx", *unknown_photos, review=DATA / "review")
    shoot("a", range(50, 54), folder="later")
    recil.evaluate(RUN, "later", out=DATA / "scores")
    assert any(DATA.glob("review/*/*.png"))

    logged()
    assert not update().has_task
    assert "as recil's own output (2): review/, scores/" in logged()
    assert deployed_classes() == ["a", "b"]


def test_a_refusal_for_too_few_photos_says_what_was_left_out():
    shots = []
    for number, classes in enumerate([("x",), ("y",)] + 6 * [("x", "y")]):
        path = Path(f"originals/{number}.png")
        write_photo(path, seed=number)
        shots.append(Shot(path, classes))
    exports.roboflow(shots, DATA)
    with pytest.raises(recil.InputError, match=r"with several labels \(6\)"):
        small_learn(DATA)


def test_no_class_may_be_called_unsure():
    shoot("a", range(4))
    shoot("unsure", range(4), colour=(9, 9, 9))
    with pytest.raises(recil.InputError, match="unsure"):
        small_learn(DATA)


def test_a_very_long_name_gets_a_shortened_copy_for_review():
    start_classifier("ab")
    long_name = 125 * "ä" + ".png"
    photos = [Path(folder, long_name) for folder in "12"]
    for seed, path in enumerate(photos):
        write_photo(path, (40, 220, 220), seed)
    assert len(recil.predict(RUN, *photos, review="review")) == 2
    copies = Path("review").glob("*/*.png")
    assert {path.read_bytes() for path in copies} == {path.read_bytes() for path in photos}
