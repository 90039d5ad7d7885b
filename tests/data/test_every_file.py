"""Every file in the data is either used or named."""

from pathlib import Path

import pytest
from PIL import Image

import recil
from tests.support import exports
from tests.support.exports import Shot
from tests.support.photos import write_photo
from tests.support.runs import small_learn
from tests.support.station import DATA, RUN, answers, deployed_classes, shoot, start_line, update
from tests.support.tables import read

IN_FOLDERS = ["x/1.png", "x/2.png", "y/3.png", "y/4.png"]


def saved_as(path, suffix, image_format):
    with Image.open(path) as photo:
        photo.save(path.with_suffix(suffix), image_format)
    path.unlink()
    return path.with_suffix(suffix)


def test_what_pillow_reads_is_learned_and_answered_and_the_rest_is_named(logged):
    start_line("ab")
    for path in shoot("c", range(10), colour=(128, 128, 128)):
        with Image.open(path) as photo:
            photo.convert("L").save(path.with_suffix(".pgm"))
        path.unlink()
    assert update().classes == ["c"]
    first, second = shoot("a", [50, 51], folder="new")
    saved_as(first, ".jfif", "JPEG")
    saved_as(second, ".avif", "AVIF")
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
    found, warnings = read([*IN_FOLDERS, file], {})
    assert list(found) == IN_FOLDERS
    assert named in warnings


def test_recils_own_output_in_the_data_is_no_class(logged):
    start_line("ab")
    recil.predict(RUN / "model.onnx", *shoot("e", range(4), folder="new"), review=DATA / "review")
    shoot("a", range(50, 54), folder="later")
    recil.evaluate(RUN, "later", out=DATA / "scores")
    assert [*DATA.glob("review/*/*.png")]
    logged()
    assert not update().has_task
    assert "as recil's own output (2): review/, scores/" in logged()
    assert deployed_classes() == ["a", "b"]


def test_a_refusal_for_too_few_photos_says_what_was_left_out():
    for number in range(8):
        write_photo(Path(f"originals/{number}.png"), seed=number)
    names = [("x",), ("y",), *[("x", "y")] * 6]
    shots = [Shot(Path(f"originals/{at}.png"), own) for at, own in enumerate(names)]
    exports.roboflow(shots, DATA)
    with pytest.raises(recil.InputError, match=r"with several labels \(6\)"):
        small_learn(DATA)


def test_no_class_may_be_called_unsure():
    shoot("a", range(4))
    shoot("unsure", range(4), colour=(9, 9, 9))
    with pytest.raises(recil.InputError, match="unsure"):
        small_learn(DATA)


def test_a_very_long_name_gets_a_shortened_copy_for_review():
    start_line("ab")
    photos = [Path(f"{folder}/{'ä' * 125}.png") for folder in "12"]
    for seed, path in enumerate(photos):
        write_photo(path, (40, 220, 220), seed)
    assert len(recil.predict(RUN, *photos, review="review")) == 2
    copies = Path("review").glob("*/*.png")
    assert {one.read_bytes() for one in copies} == {one.read_bytes() for one in photos}
