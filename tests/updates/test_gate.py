"""With no option given, a model that is plainly worse or plainly wrong is held back."""

import shutil

import numpy as np
import pytest
from PIL import Image

from recil.cli.main import main
from recil.updates.comparison import Pair
from recil.updates.gate import _is_plain
from tests.support.photos import write_scene
from tests.support.station import COLOUR_OF, DATA, RUN, deployed_classes, shoot, start_line, update

TYPED = ["update", "run", "--settle-seconds", "0"]


def held_back_for():
    before = (RUN / "model.onnx").read_bytes()
    done = update()
    assert done.is_held_back
    assert (RUN / "model.onnx").read_bytes() == before
    return {finding.code: finding for finding in done.run.results.tasks[-1].findings}


@pytest.mark.parametrize(
    ("lost", "gained", "kept", "is_plain"),
    [
        (7, 0, 3, True),  # 2 ** -7 is below 1%
        (6, 0, 0, False),
        (10, 1, 5, True),  # 12 / 2 ** 11
        (9, 1, 5, False),  # 11 / 2 ** 10
        (10, 0, 21, False),  # under a third
        (0, 0, 0, False),
    ],
)
def test_a_loss_is_plain_if_it_is_large_and_no_chance(lost, gained, kept, is_plain):
    pairs = [Pair(*"aab")] * lost + [Pair(*"aba")] * gained + [Pair(*"aaa")] * kept
    assert _is_plain(pairs, 1 / 3) == is_plain


def test_an_honest_update_is_deployed_and_its_change_is_printed(capsys):
    start_line()
    shoot("a", range(50, 55))
    shoot("d", range(10))
    assert main(TYPED) == 0
    assert "100.0% to 100.0% on the same 30 cross-validated photos" in capsys.readouterr().out


def test_misfiled_photos_are_named_as_the_cause_until_they_are_removed(capsys):
    shoot("a", range(20, 35), COLOUR_OF["d"])  # its other side
    start_line()
    misfiled = shoot("b", range(50, 150), COLOUR_OF["d"])
    finding = held_back_for()["class_worse"]
    assert "Most new photos of b look like a" in finding.cause
    assert main(TYPED) == 1
    assert "held back: it is worse on " in capsys.readouterr().err
    for path in misfiled:
        path.unlink()
    assert not update(deleted="forget").is_held_back


def test_test_photos_alone_can_hold_a_model_back():
    orange = (220, 80, 40)  # a's parts in another light
    shoot("a", range(80, 100), orange, folder="test")
    assert start_line(test="test").results.tasks[0].metrics["accuracy/test"] == 100
    shoot("b", range(50, 60), orange)
    assert "same 20 test photos" in held_back_for()["class_worse"].text


@pytest.mark.parametrize(("level", "noise"), [(0, 1), (5, 12), (255, 1), (90, 1)])
def test_a_blank_class(level, noise):
    start_line()
    (DATA / "x").mkdir()
    for shot in range(10):
        pixels = level + np.random.default_rng(shot).integers(0, noise, (60, 80, 3))
        pixels[0, shot] = 99
        Image.fromarray(pixels.astype(np.uint8)).save(DATA / f"x/{shot}.png")
    assert held_back_for()["blank"].text == "the photos of x are blank"


def test_a_name_that_differs_only_in_case():
    start_line()
    update(rename="a=Banana")
    shoot("banana", range(10), COLOUR_OF["d"])
    assert "banana and Banana differ only in case" in held_back_for()["duplicate"].text


@pytest.mark.parametrize("folder", ["b", "x"])
def test_exact_copies_in_a_second_class(folder):
    start_line()
    shoot(folder, range(20, 30), COLOUR_OF["d"])
    for shot in range(4):
        shutil.copy(DATA / f"a/a{shot}.png", DATA / folder)
    assert held_back_for()["duplicate"].text == f"{folder} has exact copies of 4 photos of a"


def test_a_second_class_of_the_same_part_is_deployed_only_without_the_gate():
    start_line(photos=30)
    shoot("x", range(30), COLOUR_OF["a"])
    assert "cannot tell x from a" in held_back_for()["duplicate"].text
    assert update(min_accuracy=1).is_held_back
    assert not update(gate=False).is_held_back
    assert deployed_classes() == list("abcx")


def test_a_class_that_is_not_learned():
    start_line("abcdef", photos=20)
    for shot in range(18):
        shoot("x", [shot], COLOUR_OF["abcdef"[shot % 6]])
    write_scene(DATA / "x/stray.png", 1)
    assert "has not learned x (" in held_back_for()["not_learned"].text
