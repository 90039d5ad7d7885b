"""However photos are renamed, moved, copied and added, none changes its side."""

import shutil
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recil.config.commands import UpdateSettings
from recil.config.resolve import resolve_settings
from recil.data.catalog import build_catalog
from recil.data.ingestion import ingest
from recil.errors import InputError
from recil.updates import changes, new_photos
from tests.support.photos import write_scene

NAMES = st.tuples(st.sampled_from(["a", "b", "new"]), st.integers(0, 7))


def learned(split):
    root = Path(mkdtemp(dir=".")).absolute()
    for seed in range(12):
        write_scene(root / "ab"[seed % 2] / f"{seed // 2}.png", seed)
    options = resolve_settings("custom", {"data": root, "image_size": 16, "split": split})
    return root, options, ingest(build_catalog(options), options)[0]


def retrained(known, options):
    with (
        patch.object(changes, "stored_catalog", return_value=known),
        patch.object(new_photos, "_FEWEST_TO_SPLIT", 0),  # as if the new photos were many
    ):
        asked = UpdateSettings(settle_seconds=0, deleted="forget")
        return changes.find_changes(None, asked, options).catalog(needs_pixels=True)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from([shutil.move, shutil.copy]), NAMES, NAMES), max_size=12),
    st.sampled_from(["photo", "group"]),
)
def test_no_validation_photo_reaches_training(steps, split):
    root, options, known = learned(split)
    for seed in range(3):
        write_scene(root / "new" / f"{seed}.png", 100 + seed)
    for change, *places in steps:
        source, target = (root / name / f"{number}.png" for name, number in places)
        if source.exists() and source != target:
            change(source, target)
    after = retrained(known, options)
    assert after.classes[:2] == ["a", "b"]
    assert not {photo.digest for photo in known.val} & {photo.digest for photo in after.train}


def test_a_fixed_cameras_new_shots_are_split_by_photo():
    root, options, _ = learned("group")

    def shoot(numbers):
        for number in numbers:
            write_scene(
                root / f"c/{number}.png", 77, lambda one, n=number: one.point(lambda v: v + n)
            )

    shoot(range(5))
    known = ingest(build_catalog(options), options)[0]
    shoot(range(5, 15))
    sides = [one.split for one in retrained(known, options).photos if one.class_name == "c"]
    assert (sides.count("train"), sides.count("val")) == (12, 3)


def test_a_retouched_validation_photo_stays_one_beside_its_backup():
    root, options, known = learned("photo")
    file = known.val[0].file
    shutil.copy(root / file, root / "a/backup.png")
    write_scene(root / file, 2 * int(Path(file).stem), lambda scene: scene.crop((20, 20, 96, 96)))
    assert {file, "a/backup.png"} <= {photo.file for photo in retrained(known, options).val}


def test_a_new_part_under_an_old_name_is_refused():
    root, options, known = learned("photo")
    (root / "b").rename(root / "b_old")
    write_scene(root / "b/0.png", 99)
    with pytest.raises(InputError, match="b_old holds the photos that were learned as b"):
        retrained(known, options)


def test_a_folder_in_another_layout_does_not_hide_the_rest():
    root, options, known = learned("photo")
    for seed, side in enumerate(("train", "val")):
        write_scene(root / "c" / side / "0.png", 90 + seed)
    with pytest.raises(InputError, match=r"c/train/0\.png.* another layout"):
        retrained(known, options)


def test_a_new_shot_joins_the_side_of_its_burst():
    root, options, known = learned("group")
    for side, photo in (("val", known.val[0]), ("train", known.train[0])):
        seed = 2 * int(Path(photo.file).stem)
        for shift in (1, 2, 3):
            path = root / "a" / f"like {side} {shift}.png"
            write_scene(path, seed, lambda scene, px=shift: scene.crop((px, 0, 96, 96)))
    after = retrained(known, options)
    shots = [photo for photo in after.photos if "like" in photo.file]
    assert [photo.split for photo in shots] == [photo.file.split()[1] for photo in shots]
    assert len(shots) == 6
