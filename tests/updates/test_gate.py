"""With no option given, an update holds back a model that is clearly worse or clearly wrong."""

import shutil

import pytest
from PIL import Image

from recil.cli.main import main
from tests.support.photos import write_scene
from tests.support.station import (
    COLOUR_OF,
    DATA,
    RUN,
    deployed_classes,
    shoot,
    start_classifier,
    update,
)

UPDATE = ["update", "run", "--settle-seconds", "0"]


def held_back_findings():
    """Update the run, check that its deployed model stays, and return the findings by code."""
    model_before = (RUN / "model.onnx").read_bytes()
    result = update()
    assert result.is_held_back
    assert (RUN / "model.onnx").read_bytes() == model_before
    return {finding.code: finding for finding in result.run.results.tasks[-1].findings}


def test_a_good_update_is_deployed_and_its_change_is_printed(copy_of, capsys):
    copy_of(start_classifier)
    shoot("a", range(50, 55))
    shoot("d", range(10))
    assert main(UPDATE) == 0
    assert "100.0% to 100.0% on the same 30 cross-validated photos" in capsys.readouterr().out


def test_misfiled_photos_are_named_as_the_cause_until_they_are_removed(capsys):
    other_side_of_a = COLOUR_OF["d"]
    shoot("a", range(20, 35), other_side_of_a)
    start_classifier()
    misfiled = shoot("b", range(50, 150), other_side_of_a)
    assert "Most new photos of b look like a" in held_back_findings()["class_worse"].cause
    assert main(UPDATE) == 1
    assert "held back: it is worse on " in capsys.readouterr().err

    for path in misfiled:
        path.unlink()
    assert not update(deleted="forget").is_held_back


def test_test_photos_alone_can_hold_a_model_back():
    a_in_other_light = (220, 80, 40)
    shoot("a", range(80, 100), a_in_other_light, folder="test")
    first = start_classifier(test="test").results.tasks[0]
    assert first.metrics["accuracy/test"] == 100
    shoot("b", range(50, 60), a_in_other_light)
    assert "same 20 test photos" in held_back_findings()["class_worse"].text


@pytest.mark.parametrize("level", [255, 90])
def test_a_blank_class_is_found_in_spite_of_its_padding(level, copy_of):
    copy_of(start_classifier)
    (DATA / "x").mkdir()
    for shot in range(10):
        photo = Image.new("RGB", (80, 60), (level, level, level))
        photo.putpixel((shot, 0), (99, 99, 99))
        photo.save(DATA / f"x/{shot}.png")
    assert held_back_findings()["blank"].text == "the photos of x are blank"


def test_identical_black_frames_fail_both_the_gate_and_a_floor(copy_of):
    copy_of(start_classifier)
    (DATA / "x").mkdir()
    for shot in range(5):
        Image.new("RGB", (24, 20)).save(DATA / f"x/{shot}.png")
    findings = update(min_accuracy=50).run.results.tasks[-1].findings
    assert {finding.code for finding in findings} == {"min_accuracy", "blank"}


def test_a_name_that_differs_only_in_case(copy_of):
    copy_of(start_classifier)
    update(rename="a=Banana")
    shoot("banana", range(10), COLOUR_OF["d"])
    assert "banana and Banana differ only in case" in held_back_findings()["duplicate"].text


@pytest.mark.parametrize("name", ["b", "x"], ids=["known", "new"])
def test_exact_copies_in_a_second_class(name, copy_of):
    copy_of(start_classifier)
    shoot(name, range(20, 30), COLOUR_OF["d"])
    for shot in range(4):
        shutil.copy(DATA / f"a/a{shot}.png", DATA / name)
    assert held_back_findings()["duplicate"].text == f"{name} has exact copies of 4 photos of a"


def test_a_second_class_of_the_same_part_is_deployed_only_without_the_gate():
    start_classifier(photos=30)
    shoot("x", range(30), COLOUR_OF["a"])
    assert "cannot tell x from a" in held_back_findings()["duplicate"].text
    assert update(min_accuracy=1).is_held_back
    assert not update(gate=False).is_held_back
    assert deployed_classes() == list("abcx")


def test_a_class_that_is_not_learned():
    start_classifier("abcdef", photos=20)
    for shot, colour in enumerate(3 * "abcdef"):
        shoot("x", [shot], COLOUR_OF[colour])
    write_scene(DATA / "x/stray.png", 1)
    assert "has not learned x (" in held_back_findings()["not_learned"].text
