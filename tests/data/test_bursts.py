"""Near-duplicate shots stay on one side of the split."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from recil.data.photo import Photo
from recil.data.split import split_photos
from tests.support.catalogs import listed_catalog


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def random_scene(rng):
    cells = rng.integers(0, 256, (9, 9, 3), np.uint8)
    return Image.fromarray(cells).resize((140, 140))


def write_bursts(class_name, rng, bursts, shots):
    """Write BURST-SHOT.jpg. Each shot of a burst is shifted, and darker than the one before."""
    folder = Path("data", class_name)
    folder.mkdir(parents=True)
    for burst in range(bursts):
        scene = random_scene(rng)
        for shot, (x, y) in enumerate(rng.integers(0, 10, (shots, 2)).tolist()):
            shifted = scene.crop((x, y, x + 130, y + 130))
            darker = shifted.point(lambda level, gain=1 - shot / 30: level * gain)
            darker.save(folder / f"{burst}-{shot}.jpg")


def count_divided_bursts(photos):
    splits_of_burst = defaultdict(set)
    for photo in photos:
        burst = photo.file.partition("-")[0]
        splits_of_burst[burst].add(photo.split)
    return sum(len(splits) > 1 for splits in splits_of_burst.values())


def test_shifted_shots_stay_on_one_side_by_default(rng):
    write_bursts("a", rng, bursts=10, shots=5)
    write_bursts("b", rng, bursts=5, shots=4)

    catalog = listed_catalog()
    assert count_divided_bursts(catalog.photos) == 0
    assert len(catalog.val) == 10 + 4
    assert catalog.doubts == {}
    assert "15 bursts" in catalog.notes[0]
    assert count_divided_bursts(listed_catalog(split="photo").photos) > 5


def test_shots_taken_seconds_apart_are_a_burst_whatever_they_show(rng):
    for name in "ab":
        Path("data", name).mkdir(parents=True)
        for minute, shot in np.ndindex(5, 4):
            exif = Image.Exif()
            taken = f"2026:03:01 09:0{minute}:0{2 * shot}"
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
            random_scene(rng).save(f"data/{name}/{minute}-{shot}.jpg", exif=exif)

    catalog = listed_catalog()
    assert count_divided_bursts(catalog.photos) == 0
    assert len(catalog.val) == 8


def test_a_class_with_one_burst_is_flagged_and_split_by_photo(rng):
    write_bursts("a", rng, bursts=1, shots=10)
    write_bursts("b", rng, bursts=10, shots=1)

    catalog = listed_catalog()
    assert list(catalog.doubts.values()) == [["a"]]
    assert "only one burst" in catalog.warnings[0]
    assert catalog.val == listed_catalog(split="photo").val


@given(st.lists(st.integers(1, 40), min_size=2, max_size=30))
def test_bursts_of_any_sizes_stay_whole_and_fill_both_sides(sizes):
    bursts = []
    for number, size in enumerate(sizes):
        bursts.append([Photo(f"{number}-{shot}", "a", None, None) for shot in range(size)])

    photos = split_photos([photo for burst in bursts for photo in burst], bursts)
    assert len(photos) == sum(sizes)
    assert count_divided_bursts(photos) == 0
    assert {photo.split for photo in photos} == {"train", "val"}
