"""Updates read the photos that were labelled at a station, beside the user's data."""

import shutil
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, strategies

import recil
from recil.data.taught import TaughtPhotos, folder_name
from recil.runs.class_summaries import read_class_summaries
from recil.runs.folder import Run
from tests.support.serving import shots
from tests.support.station import (
    COLOUR_OF,
    DATA,
    RUN,
    answers,
    deployed_classes,
    files,
    shoot,
    start_line,
)

TAUGHT = TaughtPhotos(RUN / "taught")


def teach(name, photos):
    return [TAUGHT.put(name, one, datetime.now()) for one in photos]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_taught_part_is_learned_at_once_and_the_data_stays_as_it_is():
    start_line()
    before, name = contents(DATA), '../M6/20: "zinc" 100%'
    teach(name, shots(COLOUR_OF["d"], 6))
    assert recil.update(RUN).classes == [name]  # without waiting for the files to settle
    assert answers(*shoot("d", [50], folder="new")) == [name]
    assert contents(DATA) == before
    assert [path.name for path in TAUGHT.folder.iterdir()] == [
        "%2E.%2FM6%2F20%3A %22zinc%22 100%25"
    ]


@given(strategies.text(min_size=1))
def test_any_name_gives_one_visible_folder(name):
    folder = folder_name(name)
    assert Path("run", folder).parent == Path("run")
    assert not folder.startswith(".")


def test_a_taught_photo_corrects_the_datas_label():
    start_line()
    (misfiled,) = shoot("a", [77], COLOUR_OF["b"])
    recil.update(RUN, settle_seconds=0)
    (file,) = teach("b", [misfiled.read_bytes()])
    changes = recil.update(RUN).changes
    assert (changes.moved_photos, changes.added_photos) == ({"a": 1}, {"b": 1})
    assert file in files("train")
    assert "a/a77.png" not in files("train")
    assert misfiled.exists()


def test_a_copy_without_the_data_forgets_nothing_when_it_is_taught():
    start_line()
    portrait = read_class_summaries(Run.open(RUN))["a"]
    shutil.rmtree(DATA)
    teach("a", shots(COLOUR_OF["a"], 1))
    teach("d", shots(COLOUR_OF["d"], 6))
    update = recil.update(RUN)
    assert not update.is_held_back
    assert len(files("train")) == 30 + 7
    new = [path for name in "abcd" for path in shoot(name, [50], folder="new")]
    assert answers(*new) == [*"abcd"]
    assert read_class_summaries(update.run)["a"] == portrait


def test_a_part_goes_with_its_last_taught_photo_and_can_be_taught_again():
    start_line()
    photos = shots(COLOUR_OF["d"], 6)
    taught = teach("blot", photos)
    recil.update(RUN)
    for file in taught:
        TAUGHT.move(file, "bolt")
    assert not recil.update(RUN).is_held_back
    assert deployed_classes() == [*"abc", "bolt"]

    teach("blot", shots(COLOUR_OF["e"], 6))
    assert not recil.update(RUN).is_held_back
    assert answers(*shoot("d", [50], folder="new"), *shoot("e", [50], folder="new")) == [
        "bolt",
        "blot",
    ]


def test_removed_taught_photos_are_unlearned_even_if_the_datas_are_kept():
    start_line(deleted="keep")
    taught = teach("a", shots(COLOUR_OF["a"], 15))
    recil.update(RUN)
    for file in taught:
        TAUGHT.path(file).unlink()
    assert recil.update(RUN).changes.deleted_photos == {"a": 15}


@pytest.mark.parametrize("is_copy", [False, True])
def test_under_the_datas_own_split_a_taught_part_gets_validation_photos(is_copy):
    for name in "ab":
        shoot(name, range(8), folder=DATA / "train")
        shoot(name, range(8, 12), folder=DATA / "val")
    start_line(names="")
    if is_copy:
        shutil.rmtree(DATA)
    teach("d", shots(COLOUR_OF["d"], 10))
    teach("a", shots(COLOUR_OF["a"], 5))
    task = recil.update(RUN).run.results.tasks[-1]
    scored = {name: one.photos for name, one in task.accuracy_by_class.items()}
    assert scored == ({"d": 2} if is_copy else {"a": 4, "b": 4, "d": 2})
    assert any("no validation photo is left of a, b" in one for one in task.flags) is is_copy
    assert (len(files("train")), len(files("val"))) == (16 + 8 + 5, 8 + 2)


def test_the_same_photo_is_stored_once_under_its_last_label():
    RUN.mkdir()
    photo = shots(COLOUR_OF["a"], 1)
    for name in "aab":
        teach(name, photo)
    assert [one.class_name for one in TAUGHT.photos()] == ["b"]
