"""--min-accuracy and --min-class-accuracy."""

import re
import shutil

import pytest

from recil.cli.main import main
from recil.config.commands import UpdateSettings
from recil.runs.answers import accuracy_of_count
from recil.runs.results import ClassChanges, TaskResult
from recil.updates.floors import floor_findings
from tests.support.station import COLOUR_OF, DATA, deployed_classes, shoot, start_experiment, update

UPDATE_WITH_FLOOR = ["update", "run", "--settle-seconds", "0", "--min-accuracy", "80"]


def task(scores, new_classes=(), accuracy=95, renamed=None):
    """Return a task's result. `scores` has each class's right answers and its photos."""
    return TaskResult(
        kind="incremental",
        classes=new_classes,
        metrics={} if accuracy is None else {"accuracy/top1": accuracy},
        accuracy_by_task=[],
        accuracy_by_class={
            name: accuracy_of_count(100 * right / photos, photos)
            for name, (right, photos) in scores.items()
        },
        changes=ClassChanges(renamed=renamed or {}),
    )


def failures(deployed, *later, **floors):
    """Return the floors that the last of the `later` tasks misses."""
    earlier = [deployed, *later[:-1]]
    findings = floor_findings(earlier, 0, later[-1], UpdateSettings(**floors))
    return [finding.text for finding in findings]


@pytest.mark.parametrize(
    ("right", "photos", "floors", "fails"),
    [
        (0, 1, {"min_accuracy": 80}, True),
        (0, 1, {"min_accuracy": 30}, False),
        (1, 3, {"min_accuracy": 80}, False),  # too few to tell
        (10, 40, {"min_accuracy": 80}, True),
        (10, 40, {"min_accuracy": 80, "min_class_accuracy": 0}, False),
        (24, 40, {"min_accuracy": 80}, False),
        (24, 40, {"min_class_accuracy": 80}, True),
    ],
)
def test_which_new_class_holds_a_model_back(right, photos, floors, fails):
    deployed = task({"old": (40, 40)})
    updated = task({"old": (40, 40), "new": (right, photos)}, new_classes=["new"])
    expected = [f"it has not learned new ({right} of {photos} right)"] if fails else []
    assert failures(deployed, updated, **floors) == expected


@pytest.mark.parametrize(
    ("right_before", "right_now", "photos", "floors", "fails"),
    [
        (38, 8, 40, {"min_accuracy": 80}, True),
        (9, 8, 40, {"min_accuracy": 80}, False),  # it was weak before
        (9, 8, 40, {"min_class_accuracy": 50}, True),
        (1, 0, 1, {"min_accuracy": 80}, False),
    ],
)
def test_which_old_class_holds_a_model_back(right_before, right_now, photos, floors, fails):
    deployed = task({"old": (right_before, photos)})
    updated = task({"old": (right_now, photos), "new": (9, 9)}, new_classes=["new"])
    expected = ["it is below 50% on old (8 of 40 right)"] if fails else []
    assert failures(deployed, updated, **floors) == expected


def test_classes_are_followed_through_held_back_tasks_and_new_names():
    deployed = task({"weak": (9, 40)})
    held_back = task({"weak": (9, 40), "new": (0, 5)}, new_classes=["new"])
    renamed = task({"bolt": (8, 40), "nut": (0, 5)}, renamed={"weak": "bolt", "new": "nut"})
    assert failures(deployed, held_back, renamed, min_accuracy=80) == [
        "it has not learned nut (0 of 5 right)"
    ]


def test_the_overall_accuracy_must_be_known_and_reach_the_floor():
    deployed = task({})
    assert failures(deployed, task({}, accuracy=80), min_accuracy=80) == []
    (too_low,) = failures(deployed, task({}, accuracy=79), min_accuracy=80)
    assert "is below 80%" in too_low
    (unknown,) = failures(deployed, task({}, accuracy=None), min_accuracy=80)
    assert "its accuracy is unknown" in unknown


def test_a_useless_class_is_held_back_until_it_is_retired(capsys):
    start_experiment("abc", "simplecil", photos=30)
    for shot, colour in enumerate("abcabc"):  # its mean is like none of its photos
        shoot("x", [shot], COLOUR_OF[colour])
    shoot("d", range(5))
    assert main(UPDATE_WITH_FLOOR) == 1
    printed = capsys.readouterr()
    assert re.search(r"top-1 +95\.0%", printed.out)
    assert "d: right on 100.0% of 1 validation photo (95% interval 20.7–100.0%)" in printed.out
    assert "too few validation photos to show that d, x will be recognised" in printed.err
    assert deployed_classes() == list("abc")

    shoot("e", range(10))
    for _ in ("with a new class", "with nothing new"):
        assert main(UPDATE_WITH_FLOOR) == 1
        assert "is held back: it has not learned x (0 of 1 right)" in capsys.readouterr().err
    assert main([*UPDATE_WITH_FLOOR, "--retire", "x"]) == 0
    assert deployed_classes() == list("abcde")


def test_an_empty_data_folder_is_an_error_only_with_a_floor(copy_of, capsys):
    copy_of(start_experiment, "ab", "simplecil")
    shutil.rmtree(DATA)
    DATA.mkdir()
    assert main(UPDATE_WITH_FLOOR) == 2
    assert "disk" in capsys.readouterr().err
    assert main(["update", "run"]) == 0
    assert "disk" in capsys.readouterr().err
    assert not update().has_task
