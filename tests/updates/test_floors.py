import shutil

import pytest

from recil.cli.main import main
from recil.config.commands import UpdateSettings
from recil.runs.answers import accuracy_of_count
from recil.updates.floors import floor_findings
from tests.support.results import made_up
from tests.support.runs import small_run
from tests.support.station import COLOUR_OF, DATA, RUN, deployed_classes, shoot, update

TYPED = ["update", "run", "--settle-seconds", "0", "--min-accuracy", "80"]


@pytest.mark.parametrize(
    ("old", "new", "gate", "failure"),
    [
        # Each class is (right before, right now, photos).
        ((40, 40, 40), (0, 1), {"min_accuracy": 80}, "has not learned part2 (0 of 1 right)"),
        ((40, 40, 40), (0, 1), {"min_accuracy": 30}, None),
        ((40, 40, 40), (1, 3), {"min_accuracy": 80}, None),  # too few to tell
        ((40, 40, 40), (10, 40), {"min_accuracy": 80}, "has not learned part2 (10 of 40 right)"),
        ((40, 40, 40), (10, 40), {"min_accuracy": 80, "min_class_accuracy": 0}, None),
        ((40, 40, 40), (24, 40), {"min_accuracy": 80}, None),
        ((40, 40, 40), (24, 40), {"min_class_accuracy": 80}, "has not learned part2"),
        ((38, 8, 40), (9, 9), {"min_accuracy": 80}, "is below 50% on part0 (8 of 40 right)"),
        ((9, 8, 40), (9, 9), {"min_accuracy": 80}, None),  # it was weak before
        ((9, 8, 40), (9, 9), {"min_class_accuracy": 50}, "is below 50% on part0"),
        ((1, 0, 1), (9, 9), {"min_accuracy": 80}, None),
    ],
)
def test_which_classes_hold_a_model_back(old, new, gate, failure):
    results = made_up([95, 95], [1, 1], increments=[2, 1])
    (first, second), results.deployed = results.tasks, 0
    before, now, photos = old
    first.accuracy_by_class = {"part0": accuracy_of_count(100 * before / photos, photos)}
    second.accuracy_by_class = {
        "part0": accuracy_of_count(100 * now / photos, photos),
        "part2": accuracy_of_count(100 * new[0] / new[1], new[1]),
    }
    found = floor_findings([first], results.deployed, second, UpdateSettings(**gate))
    assert [failure in one.text for one in found] == [True] if failure else not found


def test_a_useless_class_is_held_back_until_it_is_retired(capsys):
    for name in "abc":
        shoot(name, range(30))
    small_run(DATA, [3], method="simplecil", out=RUN)
    for shot, colour in enumerate("abcabc"):  # its mean is like none of its photos
        shoot("x", [shot], COLOUR_OF[colour])
    shoot("d", range(5))
    assert main(TYPED) == 1
    printed = capsys.readouterr()
    assert "top-1  95.0%" in printed.out.replace("top-1 ", "top-1  ")
    assert "d: right on 100.0% of 1 validation photo (95% interval 20.7–100.0%)" in printed.out
    assert "too few validation photos to show that d, x will be recognised" in printed.err
    assert deployed_classes() == list("abc")

    shoot("e", range(10))
    for _ in ("with a new class", "with nothing new"):
        assert main(TYPED) == 1
        assert "is held back: it has not learned x (0 of 1 right)" in capsys.readouterr().err
    assert main([*TYPED, "--retire", "x"]) == 0
    assert deployed_classes() == list("abcde")


def test_an_empty_data_folder_fails_a_gate(capsys):
    for name in "ab":
        shoot(name, range(10))
    small_run(DATA, [2], method="simplecil", out=RUN)
    shutil.rmtree(DATA)
    DATA.mkdir()
    assert (main(TYPED), main(TYPED[:2])) == (2, 0)
    assert capsys.readouterr().err.count("disk") == 2
    assert not update().has_task
