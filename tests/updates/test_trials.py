"""Trust is earned class by class, and no lesson is refused for the sake of the limit."""

import shutil
from pathlib import Path

import pytest

import recil
from recil.inference.trials import next_trial, often_taken_for
from recil.runs.manual_classes import ClassOnTrial, manual_classes
from recil.runs.versions import kept_models
from tests.support.deployment import manuals_script
from tests.support.runs import small_learn
from tests.support.station import COLOUR_OF, DATA, RUN, answers, shoot, start_classifier, update

NEW = ClassOnTrial(reason="new")
LIKE_A = (224, 31, 31)


@pytest.mark.parametrize(
    ("trial", "guesses", "expected"),
    [
        (None, "yyyy", None),
        (None, "yyyyx", ClassOnTrial(reason="changed")),
        (None, "yyyxx", None),
        (NEW, "", NEW),
        (NEW, "xxy", ClassOnTrial(reason="new", photos=3, recognised=2)),
        (NEW, "xxxxxxxxyy", None),
        (NEW, "xxxxxxxyyy", ClassOnTrial(reason="weak")),
        (ClassOnTrial(reason="weak", photos=6, recognised=5), "xxxy", None),
    ],
)
def test_a_trial_starts_with_unrecognised_photos_and_ends_with_8_of_10(trial, guesses, expected):
    assert next_trial("x", trial, list(guesses)) == expected


def test_what_a_class_on_trial_is_often_taken_for_is_manual_too():
    assert often_taken_for(["y", "y", "z", None, None, None, "x", "x"]) == {"x", "y"}
    explanations = manual_classes({"x": ClassOnTrial(reason="new", photos=3, taken_for=["y"])})
    assert explanations["x"].startswith("It is new. It becomes automatic once it is taught 7 more")
    assert (
        explanations["y"]
        == "Photos of x are taken for it. It becomes automatic again once that part is."
    )


def start_certified(photos=20, **options):
    for name in "ab":
        shoot(name, range(100, 100 + photos), folder="later")
    options |= {"threshold_photos": "later", "unknown": False, "max_error": 10}
    return start_classifier("ab", **options)


def fresh(name, colour=None):
    return shoot(name, [900], colour, folder="line")[0]


def test_a_new_class_goes_to_a_person_in_every_runtime_until_it_has_passed_its_trial():
    start_certified()
    shoot("c", range(10))
    task = update().run.results.deployed_task
    assert task.task == 1
    assert not task.error_threshold.is_certified
    assert set(answers(*shoot("c", range(900, 908), folder="line"))) == {"unsure"}
    assert manuals_script(RUN / "model.onnx")["answer"](fresh("c")) == "unsure"

    shoot("c", range(10, 20))
    assert update().run.results.deployed_task.manual_classes == {}
    assert "c" in answers(*shoot("c", range(900, 908), folder="line"))


def test_a_lookalike_is_deployed_and_takes_only_its_twin_to_a_person():
    start_certified()
    shoot("f", range(4), LIKE_A)
    task = update().run.results.deployed_task
    assert task.task == 1
    assert sorted(task.error_threshold.manual_classes) == ["a", "f"]
    # The 20 threshold photos of b alone could not have shown a limit of 10%.
    assert answers(fresh("a"), fresh("f", LIKE_A), fresh("b")) == ["unsure", "unsure", "b"]

    shoot("f", range(4, 40), LIKE_A)
    assert not update().is_held_back


def test_a_class_that_gets_much_worse_goes_to_a_person_and_blocks_no_update():
    start_certified()
    # The deployed model has learned these photos, so they do not count as a change.
    for photo in sorted((DATA / "a").iterdir())[:5]:
        photo.rename(DATA / "b" / photo.name)
    shoot("b", range(50, 54), COLOUR_OF["a"])
    task = update().run.results.tasks[-1]
    assert not task.held_back
    assert task.on_trial == {"a": ClassOnTrial(reason="weak", taken_for=["b"])}
    assert answers(fresh("a"), fresh("b")) == ["unsure", "unsure"]


def test_threshold_photos_of_a_new_class_take_the_place_of_its_trial():
    start_certified()
    shoot("c", range(10))
    update()
    shoot("c", range(100, 120), folder="later")
    recil.evaluate(RUN, "later", refit=True)
    assert answers(fresh("c")) == ["c"]

    shoot("e", range(10))
    shoot("e", range(100, 120), folder="later")
    task = update().run.results.deployed_task
    assert task.on_trial == {}
    assert task.error_threshold.is_certified


def test_learning_threshold_photos_loosens_nothing():
    certified = start_certified(photos=30).results.tasks[0].error_threshold
    for photo in sorted(Path("later/a").iterdir())[:10]:
        shutil.copy(photo, DATA / "a")
    threshold = update().run.results.deployed_task.error_threshold
    assert not threshold.is_certified
    assert threshold.min_score >= certified.min_score
    assert threshold.photos == 50 + 20  # with the cross-validated photos of a


def test_the_last_certified_model_is_kept():
    start_certified(keep_models=2)
    for number in range(3):
        shoot("c", range(3 * number, 3 * number + 3))
        run = update().run
    assert [task.task for task in kept_models(run)] == [0, 2, 3]


def test_a_stations_copy_is_taught_without_its_validation_or_test_photos():
    for split, shots in {"data/train": range(10), "data/val": range(10, 15), "later": [50]}.items():
        for name in "ab":
            shoot(name, shots, folder=split)
    small_learn(DATA, out=RUN, test="later")
    shutil.rmtree("later")
    DATA.rename("away")
    shoot("a", [60], folder=RUN / "taught")
    shoot("c", range(10), folder=RUN / "taught")

    task = update().run.results.deployed_task
    assert task.is_cross_validated
    assert {name: score.photos for name, score in task.accuracy_by_class.items()} == {
        "a": 11,
        "b": 10,
        "c": 10,
    }
    assert not update().has_task

    Path("away").rename(DATA)
    task = update().run.results.deployed_task
    assert {name: score.photos for name, score in task.accuracy_by_class.items()} == {
        "a": 5,
        "b": 5,
        "c": 2,
    }
