"""Validation holds out whole sessions, wherever the data shows some."""

from itertools import product
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from recil.data.sessions import names_a_session
from tests.support.catalogs import decoded_catalog, listed_catalog
from tests.support.photos import write_photo


def write_files(files):
    for seed, file in enumerate(files):
        write_photo(Path("data", file), seed=seed)


def catalog_of(files, **options):
    write_files(files)
    return listed_catalog(**options)


def validation_files(catalog):
    return sorted(photo.file for photo in catalog.val)


@pytest.mark.parametrize(
    "pattern",
    [
        "{part}/2026-01-{day:02}/{shot}.png",
        "2026-01-{day:02}/{part}/{shot}.png",
        "{part}/Session {day}/{shot}.png",
        "{part}/day{day}_{shot}.png",
        "{part}/IMG_202601{day:02}_10{shot:02}00.png",
        "{part}/{part} 2026-01-{day:02} at 10.{shot:02}.00.png",
        "{part}/2026.01.{day:02}-{shot}.png",
    ],
)
def test_the_latest_session_is_held_out_whole(pattern):
    def files(days):
        return [
            pattern.format(part=part, day=day, shot=shot)
            for part, day, shot in product("ab", days, range(5))
        ]

    catalog = catalog_of(files([2, 9, 10]))
    assert catalog.classes == ["a", "b"]
    assert catalog.one_session == []
    assert validation_files(catalog) == sorted(files([10]))


@pytest.mark.parametrize("names", [("28.01.2026", "3.02.2026"), ("Tuesday", "Friday")])
def test_sessions_are_in_the_order_of_time(names):
    files = [f"{part}/{name}/{shot}.png" for part, name, shot in product("ab", names, range(5))]
    catalog = catalog_of(files)
    assert {photo.file.split("/")[1] for photo in catalog.val} == {names[1]}


def test_capture_times_show_sessions():
    """The names run against the times, and a pause of 20 minutes ends no session."""
    times = [f"{hour}:{minute:02}:00" for hour in ("09", "15") for minute in (0, 20, 40, 59)]
    for seed, time in enumerate(reversed(times)):
        path = Path(f"data/a/{seed}.jpg")
        write_photo(path, seed=seed)
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2026:01:05 {time}"
        Image.open(path).save(path, exif=exif)
    assert validation_files(listed_catalog()) == [f"a/{shot}.jpg" for shot in range(4)]


def test_small_sessions_are_held_out_until_they_make_a_fifth():
    catalog = catalog_of([f"a/day{day}_{shot}.png" for day in range(1, 11) for shot in (0, 1)])
    assert {photo.file.split("_")[0] for photo in catalog.val} == {"a/day9", "a/day10"}


def test_a_session_with_most_of_the_photos_is_trained_on():
    small_session = [f"a/day1_{shot}.png" for shot in range(4)]
    large_session = [f"a/day2_{shot}.png" for shot in range(16)]
    assert validation_files(catalog_of(small_session + large_session)) == small_session


@pytest.mark.parametrize(
    "files",
    [
        [f"a/{shot}.png" for shot in range(20)],
        [f"a/shoot_{shot:03}.png" for shot in range(20)],
        [f"a/{view}/{shot}.png" for view in ("front", "back") for shot in range(10)],
        [f"a/2026-01-05/{shot}.png" for shot in range(20)],
        ["a/day2/0.png"] + [f"a/day1/{shot}.png" for shot in range(1, 20)],  # one stray photo
        [
            f"a/{context}/day{day}_{shot}.png"
            for day, context in enumerate(("white", "cluttered"))
            for shot in range(10)
        ],
    ],
)
def test_a_class_without_a_session_to_spare_is_split_by_bursts_and_marked(files):
    other = [f"b/day{day}_{shot}.png" for day in (1, 2) for shot in range(5)]
    catalog = catalog_of(files + other)
    assert catalog.one_session == ["a"]
    assert sum(photo.class_name == "a" for photo in catalog.val) == 4


def test_a_class_name_is_no_session():
    files = [f"{part}/{part}_{shot}.png" for part, shot in product(("lot1", "lot2"), range(5))]
    assert catalog_of(files).one_session == ["lot1", "lot2"]


def test_a_split_of_the_data_is_trusted():
    paths = product(("train", "val"), "ab", ("0.png", "1.png"))
    assert catalog_of(["/".join(path) for path in paths]).one_session == []


def test_a_split_by_bursts_ignores_sessions_and_says_so():
    files = [f"{part}/day{day}/{shot}.png" for part, day, shot in product("ab", (1, 2), range(10))]
    catalog = catalog_of(files, split="group")
    assert len(catalog.val) == 8
    assert catalog.one_session == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "is_session"),
    [
        ("Monday", True),
        ("05.01.2026", True),
        ("shift_b", True),
        ("m4", False),
        ("slot2", False),
        ("20269999", False),
    ],
)
def test_which_folders_name_a_session(name, is_session):
    assert names_a_session(name) == is_session


def test_classes_with_too_few_photos_are_named():
    for part, count in {"a": 5, "b": 20, "c": 25}.items():
        for shot in range(count):
            write_photo(Path(f"data/{part}/{shot}.png"), seed=100 * count + shot)
    assert decoded_catalog().warnings == [
        "classes have under 10 training photos, too few to learn well (1): a (4). Add more.",
        "classes have under 5 validation photos, too few to judge (2): a (1), b (4). Add more.",
    ]
