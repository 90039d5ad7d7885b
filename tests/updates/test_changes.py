"""Which photos an update adds and removes, on values.

A photo is written as "class/digest" or "class/digest/split".
"""

from dataclasses import replace

import pytest

from recil.config.resolve import resolve_learning
from recil.data.catalog import Catalog
from recil.data.layout import Layout
from recil.data.photo import Photo
from recil.data.survey import Survey
from recil.errors import InputError
from recil.runs.results import ClassChanges
from recil.updates.changes import count_changes, diff_photos, require_no_mass_deletion

LEARNED = "a/1 a/2 a/3 b/4 b/5 b/6"


def photos(text, default_split=None):
    parsed = []
    for word in text.split():
        name, digest, *split = word.split("/")
        split = split[0] if split else default_split
        parsed.append(Photo(f"{name}/{digest}", name, None, split, digest))
    return parsed


def survey_of(in_data, learned=LEARNED, **details):
    known = photos(learned, default_split="train")
    catalog = Catalog(
        source=None,
        classes=["a", "b"],
        increments=[2],
        train=[photo for photo in known if photo.split == "train"],
        val=[photo for photo in known if photo.split == "val"],
    )
    found = photos(in_data)
    survey = Survey(
        known=catalog,
        stored=dict.fromkeys(photo.file for photo in found),
        faults={},
        renamed={},
        found=found,
        overwritten={},
        unsettled={},
        layout=Layout(),
    )
    return replace(survey, **details)


def diff_of(survey, deleted="forget"):
    return diff_photos(survey, resolve_learning({"data": "photos", "deleted": deleted}))


def files(photos):
    return " ".join(photo.file for photo in photos)


@pytest.mark.parametrize(
    ("in_data", "deleted", "added", "removed"),
    [
        pytest.param(LEARNED, "forget", "", "", id="unchanged"),
        pytest.param(f"{LEARNED} a/7", "forget", "a/7", "", id="added"),
        pytest.param(f"{LEARNED} c/7", "forget", "", "", id="of a new class"),
        pytest.param(f"{LEARNED} b/1", "forget", "b/1", "", id="copied"),
        pytest.param("a/2 a/3 b/4 b/5 b/6", "forget", "", "a/1", id="deleted"),
        pytest.param("a/2 a/3 b/4 b/5 b/6", "keep", "", "", id="deleted but kept"),
        pytest.param("a/2 a/3 b/1 b/4 b/5 b/6", "keep", "b/1", "a/1", id="moved"),
        pytest.param("a/1 a/2 a/3", "forget", "", "", id="a whole folder gone"),
    ],
)
def test_which_photos_come_and_go(in_data, deleted, added, removed):
    diff = diff_of(survey_of(in_data), deleted)
    assert files(diff.added) == added
    assert files(diff.removed) == removed


def test_an_unreadable_photo_stays():
    survey = survey_of("a/2 a/3 b/4 b/5 b/6", faults={"a/1": "it is cut off"})
    assert not diff_of(survey).removed


def test_a_move_waits_while_its_new_class_is_being_copied():
    diff = diff_of(survey_of("a/2 a/3 b/1 b/4 b/5 b/6", unsettled={"b": 1}))
    assert not diff.added
    assert not diff.removed


def test_a_photo_follows_the_datas_own_split():
    diff = diff_of(survey_of("a/1/val a/2/train b/3/train", learned="a/1 a/2 b/3"))
    assert diff.removed == photos("a/1/train")
    assert diff.added == photos("a/1/val")
    assert not diff.is_cross_validated


def test_without_the_datas_split_all_photos_are_trained_on_and_cross_validated():
    diff = diff_of(survey_of("a/1 a/2 b/3", learned="a/1/val a/2 b/3"))
    assert diff.removed == photos("a/1/val")
    assert diff.added == photos("a/1/train")
    assert diff.is_cross_validated


def test_removed_photos_are_counted_as_moved_deleted_or_replaced():
    (overwritten,) = photos("b/4/train")
    survey = survey_of("a/3 b/1 b/5 b/6 b/7", overwritten={overwritten: "b/7"})
    diff = diff_of(survey)
    assert count_changes(survey, diff.added, diff.removed, ClassChanges()) == ClassChanges(
        added_photos={"b": 2},
        moved_photos={"a": 1},
        deleted_photos={"a": 1},
        replaced_photos={"b": 1},
    )


def test_deleting_most_of_a_class_is_refused():
    survey = survey_of("a/3 b/4 b/5 b/6")
    with pytest.raises(InputError, match=r"Most photos of a \(2 of 3\) are deleted"):
        require_no_mass_deletion(survey, diff_of(survey))


@pytest.mark.parametrize(
    "in_data",
    ["a/2 a/3 b/4 b/5 b/6", "a/3 a/7 b/4 b/5 b/6", "a/3 b/1 b/2 b/4 b/5 b/6"],
    ids=["few are deleted", "others are added", "they are moved"],
)
def test_what_is_no_mass_deletion(in_data):
    survey = survey_of(in_data)
    require_no_mass_deletion(survey, diff_of(survey))
