from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from recil.config.resolve import resolve_settings
from recil.data.catalog import build_catalog
from recil.data.photo import Photo
from recil.data.split import split_photos

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_scenes():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def scene():
    return Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8)).resize((140, 140))


def shoot(folder, scenes, shots):
    folder.mkdir(parents=True)
    for number in range(scenes):
        view = scene()
        for shot, (x, y) in enumerate(rng.integers(0, 10, (shots, 2))):
            darker = view.crop((x, y, x + 130, y + 130)).point(lambda v, k=shot: v * (1 - k / 30))
            darker.save(folder / f"{number}-{shot}.jpg")


def catalog(**options):
    return build_catalog(resolve_settings("custom", {"data": "data", **options}))


def divided_bursts(found):
    sides = defaultdict(set)
    for photo in found.photos:
        sides[photo.file.partition("-")[0]].add(photo.split)
    return sum(len(both) > 1 for both in sides.values())


def test_shifted_shots_stay_on_one_side_by_default(tmp_path):
    shoot(tmp_path / "data/a", scenes=10, shots=5)
    shoot(tmp_path / "data/b", scenes=5, shots=4)
    grouped = catalog()
    assert (divided_bursts(grouped), len(grouped.val), grouped.doubts) == (0, 10 + 4, {})
    assert "15 bursts" in grouped.notes[0]
    assert divided_bursts(catalog(split="photo")) > 5


def test_shots_taken_seconds_apart_are_a_burst_whatever_they_show(tmp_path):
    for name in "ab":
        (tmp_path / "data" / name).mkdir(parents=True)
        for minute, second in np.ndindex(5, 4):
            exif = Image.Exif()
            taken = f"2026:03:01 09:0{minute}:0{2 * second}"
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
            scene().save(tmp_path / f"data/{name}/{minute}-{second}.jpg", exif=exif)
    assert (divided_bursts(catalog()), len(catalog().val)) == (0, 8)


def test_a_class_with_one_burst_is_flagged_and_split_by_photo(tmp_path):
    shoot(tmp_path / "data/a", scenes=1, shots=10)
    shoot(tmp_path / "data/b", scenes=10, shots=1)
    grouped = catalog()
    assert list(grouped.doubts.values()) == [["a"]]
    assert "only one burst" in grouped.warnings[0]
    assert grouped.val == catalog(split="photo").val


@given(st.lists(st.integers(1, 40), min_size=2, max_size=30))
def test_bursts_of_any_sizes_stay_whole_and_fill_both_sides(sizes):
    bursts = [
        [Photo(f"{number}-{shot}", "a", None, None) for shot in range(size)]
        for number, size in enumerate(sizes)
    ]
    photos = split_photos([photo for burst in bursts for photo in burst], bursts)
    assert len({(photo.file.partition("-")[0], photo.split) for photo in photos}) == len(sizes)
    assert 0 < sum(photo.split == "val" for photo in photos) < len(photos)
