"""Updates read the photos that were labelled at a station, beside the user's data."""

import shutil
from datetime import datetime
from pathlib import Path

from hypothesis import given, strategies

import recil
from recil.data.taught import TaughtPhotos, folder_name
from recil.runs.class_summaries import read_class_summaries
from tests.support.runs import small_learn
from tests.support.serving import shots
from tests.support.station import (
    COLOUR_OF,
    DATA,
    RUN,
    answers,
    deployed_classes,
    files,
    shoot,
    start_classifier,
    update,
)

TAUGHT = TaughtPhotos(RUN / "taught")


def teach(name, photos):
    return [TAUGHT.put(name, photo, datetime.now()) for photo in photos]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def answers_for_new_photos(colours):
    """Return the answer for a new photo in the colour of each of these classes."""
    paths = []
    for name in colours:
        paths += shoot(name, [50], folder="new")
    return answers(*paths)


def test_a_taught_part_is_learned_at_once_and_the_data_stays_as_it_is(copy_of):
    copy_of(start_classifier)
    data_before = contents(DATA)
    name = '../M6/20: "zinc" 100%'
    teach(name, shots(COLOUR_OF["d"], 6))

    assert recil.update(RUN).classes == [name]  # without waiting for the files to settle
    assert answers_for_new_photos("d") == [name]
    assert contents(DATA) == data_before
    folders = [path.name for path in TAUGHT.folder.iterdir()]
    assert folders == ["%2E.%2FM6%2F20%3A %22zinc%22 100%25"]


@given(strategies.text(min_size=1))
def test_any_name_gives_one_visible_folder(name):
    folder = folder_name(name)
    assert Path("run", folder).parent == Path("run")
    assert not folder.startswith(".")


def test_a_taught_photo_corrects_the_datas_label(copy_of):
    copy_of(start_classifier)
    (misfiled,) = shoot("a", [77], COLOUR_OF["b"])
    update()
    (taught_file,) = teach("b", [misfiled.read_bytes()])

    changes = recil.update(RUN).changes
    assert changes.moved_photos == {"a": 1}
    assert changes.added_photos == {"b": 1}
    assert taught_file in files("train")
    assert "a/a77.png" not in files("train")
    assert misfiled.exists()


def test_a_copy_without_the_data_forgets_nothing_when_it_is_taught(copy_of):
    summary_before = read_class_summaries(copy_of(start_classifier))["a"]
    shutil.rmtree(DATA)
    teach("a", shots(COLOUR_OF["a"], 1))
    teach("d", shots(COLOUR_OF["d"], 6))

    result = recil.update(RUN)
    assert not result.is_held_back
    assert len(files("train")) == 30 + 7
    assert answers_for_new_photos("abcd") == list("abcd")
    assert read_class_summaries(result.run)["a"] == summary_before


def test_a_part_goes_with_its_last_taught_photo_and_can_be_taught_again(copy_of):
    copy_of(start_classifier)
    taught_files = teach("blot", shots(COLOUR_OF["d"], 6))
    recil.update(RUN)
    for file in taught_files:
        TAUGHT.move(file, "bolt")
    assert not recil.update(RUN).is_held_back
    assert deployed_classes() == ["a", "b", "c", "bolt"]

    teach("blot", shots(COLOUR_OF["e"], 6))
    assert not recil.update(RUN).is_held_back
    assert answers_for_new_photos("de") == ["bolt", "blot"]


def test_removed_taught_photos_are_unlearned_even_if_the_datas_are_kept():
    start_classifier(deleted="keep")
    taught_files = teach("a", shots(COLOUR_OF["a"], 15))
    recil.update(RUN)
    for file in taught_files:
        TAUGHT.path(file).unlink()
    assert recil.update(RUN).changes.deleted_photos == {"a": 15}


def start_with_a_split():
    for name in "ab":
        shoot(name, range(8), folder=DATA / "train")
        shoot(name, range(8, 12), folder=DATA / "val")
    return small_learn(DATA, out=RUN)


def test_under_the_datas_own_split_a_taught_part_gets_validation_photos(copy_of):
    copy_of(start_with_a_split)
    teach("d", shots(COLOUR_OF["d"], 10))
    teach("a", shots(COLOUR_OF["a"], 5))

    task = recil.update(RUN).run.results.tasks[-1]
    accuracies = task.accuracy_by_class
    assert {name: accuracy.photos for name, accuracy in accuracies.items()} == {
        "a": 4,
        "b": 4,
        "d": 2,
    }
    assert len(files("train")) == 16 + 8 + 5
    assert len(files("val")) == 8 + 2


def test_the_same_photo_is_stored_once_under_its_last_label():
    RUN.mkdir()
    photos = shots(COLOUR_OF["a"], 1)
    for name in ("a", "a", "b"):
        teach(name, photos)
    assert [photo.class_name for photo in TAUGHT.photos()] == ["b"]
