"""However photos are renamed, moved, copied and added, none changes its side of the split."""

import shutil
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recil.config.commands import UpdateSettings
from recil.config.resolve import resolve_settings
from recil.data.ingestion import ingest
from recil.data.listing import build_catalog
from recil.errors import InputError
from recil.updates import changes, new_photos
from tests.support.photos import write_scene

FILES = st.builds("{}/{}.png".format, st.sampled_from(["a", "b", "new"]), st.integers(0, 7))
FILE_OPERATIONS = st.tuples(st.sampled_from([shutil.move, shutil.copy]), FILES, FILES)


class LearnedData:
    """A folder with the classes a and b, and the catalog that a run would have stored for it."""

    def __init__(self, split):
        self.root = Path(mkdtemp(dir=".")).absolute()  # Hypothesis's examples share one tmp_path
        for number in range(6):
            write_scene(self.root / f"a/{number}.png", seed=2 * number)
            write_scene(self.root / f"b/{number}.png", seed=2 * number + 1)
        options = {"data": self.root, "image_size": 16, "split": split}
        self.settings = resolve_settings("custom", options)
        self.learn()

    def learn(self):
        self.known, _ = ingest(build_catalog(self.settings), self.settings)

    def catalog_after_update(self):
        update_settings = UpdateSettings(settle_seconds=0, deleted="forget")
        with (
            patch.object(changes, "stored_catalog", return_value=self.known),
            patch.object(new_photos, "_FEWEST_TO_SPLIT", 0),  # as if the new photos were many
        ):
            found = changes.find_changes(None, update_settings, self.settings)
            return found.catalog(needs_pixels=True)


def seed_in_class_a(photo):
    return 2 * int(Path(photo.file).stem)


def brighter_by(levels):
    return lambda scene: scene.point(lambda level: level + levels)


def cropped_to(left, top):
    return lambda scene: scene.crop((left, top, scene.width, scene.height))


@settings(max_examples=25)
@given(st.lists(FILE_OPERATIONS, max_size=12), st.sampled_from(["photo", "group"]))
def test_no_validation_photo_reaches_training(operations, split):
    data = LearnedData(split)
    for number in range(3):
        write_scene(data.root / f"new/{number}.png", seed=100 + number)
    for move_or_copy, source, target in operations:
        if (data.root / source).exists() and source != target:
            move_or_copy(data.root / source, data.root / target)

    catalog = data.catalog_after_update()
    assert catalog.classes[:2] == ["a", "b"]
    validated_before = {photo.digest for photo in data.known.val}
    assert validated_before.isdisjoint(photo.digest for photo in catalog.train)


def test_a_fixed_cameras_new_shots_are_split_by_photo():
    data = LearnedData("group")
    for number in range(5):
        write_scene(data.root / f"c/{number}.png", seed=77, change=brighter_by(number))
    data.learn()
    for number in range(5, 15):
        write_scene(data.root / f"c/{number}.png", seed=77, change=brighter_by(number))

    splits = [
        photo.split for photo in data.catalog_after_update().photos if photo.class_name == "c"
    ]
    assert splits.count("train") == 12
    assert splits.count("val") == 3


def test_a_retouched_validation_photo_stays_one_beside_its_backup():
    data = LearnedData("photo")
    photo = data.known.val[0]
    shutil.copy(data.root / photo.file, data.root / "a/backup.png")
    write_scene(data.root / photo.file, seed_in_class_a(photo), change=cropped_to(20, 20))

    validation_files = [photo.file for photo in data.catalog_after_update().val]
    assert photo.file in validation_files
    assert "a/backup.png" in validation_files


def test_a_new_part_under_an_old_name_is_refused():
    data = LearnedData("photo")
    (data.root / "b").rename(data.root / "b_old")
    write_scene(data.root / "b/0.png", seed=99)
    with pytest.raises(InputError, match="b_old holds the photos that were learned as b"):
        data.catalog_after_update()


def test_a_folder_in_another_layout_does_not_hide_the_rest():
    data = LearnedData("photo")
    write_scene(data.root / "c/train/0.png", seed=90)
    write_scene(data.root / "c/val/0.png", seed=91)
    with pytest.raises(InputError, match=r"c/train/0\.png.* another layout"):
        data.catalog_after_update()


def test_a_new_shot_joins_the_side_of_its_burst():
    data = LearnedData("group")
    expected = {}
    for original in (data.known.val[0], data.known.train[0]):
        for shift_px in (1, 2, 3):
            file = f"a/like {original.split} {shift_px}.png"
            write_scene(data.root / file, seed_in_class_a(original), cropped_to(shift_px, 0))
            expected[file] = original.split

    photos = data.catalog_after_update().photos
    assert {photo.file: photo.split for photo in photos if "like" in photo.file} == expected
