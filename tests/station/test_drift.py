"""The alarms about drift."""

import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from recil.data.appearance import Appearance, appearance_of
from recil.data.decoding import Framing, framed
from recil.inference.predictor import Guess, Prediction
from recil.runs.class_summaries import ClassSummary
from recil.station.drift import DriftDetector, UsualFigures
from tests.support.photos import write_scene

USUAL = Appearance(brightness=100, sharpness=0.5, shape=4 / 3)
PART = ClassSummary(of_photos="", usual=USUAL, shapes=[1.33], jpeg_base64="")
NO_NOVELTY = Prediction("")


def padded_appearance(photo):
    return appearance_of(framed(photo, Framing(96, "pad")))


def test_appearance_leaves_out_the_padding_and_tells_blur_from_darkness():
    write_scene(Path("scene.png"), seed=1)
    photo = Image.open("scene.png").crop((0, 0, 96, 48))

    original = padded_appearance(photo)
    dimmed = padded_appearance(photo.point(lambda level: level // 2))
    blurred = padded_appearance(photo.filter(ImageFilter.GaussianBlur(2)))

    assert original.shape == 2
    assert original.brightness == pytest.approx(np.mean(ImageOps.grayscale(photo)))
    assert dimmed.brightness == pytest.approx(original.brightness / 2, rel=0.02)
    assert dimmed.sharpness == pytest.approx(original.sharpness, rel=0.02)
    assert blurred.sharpness < original.sharpness / 2


def detector(usual=None):
    drift = DriftDetector(usual or UsualFigures())
    drift.follow(0, [PART])
    return drift


def restarted(drift):
    return detector(UsualFigures.model_validate_json(drift.usual.model_dump_json()))


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("darker", {"brightness": 60}),
        ("brighter", {"brightness": 170}),
        ("blurred", {"sharpness": 0.2}),
        ("frame", {"shape": 16 / 9}),
    ],
)
def test_drift_names_its_cause_after_thirty_photos_until_it_is_accepted(cause, change):
    changed = USUAL._replace(**change)
    drift = detector()
    for photo in [USUAL] * 50 + [changed] * 29:
        drift.add(photo, PART, NO_NOVELTY)
        assert drift.causes() == []
    drift.add(changed, PART, NO_NOVELTY)
    assert drift.causes() == [cause]

    drift.accept([cause])
    assert drift.causes() == []
    drift = restarted(drift)
    for _ in range(40):
        drift.add(changed, PART, NO_NOVELTY)
    assert drift.causes() == []

    # A class that is taught after the change needs no allowance for it.
    new_part = ClassSummary(of_photos="new", usual=changed, shapes=[], jpeg_base64="")
    drift.follow(1, [PART, new_part])
    for _ in range(40):
        drift.add(changed, new_part, NO_NOVELTY)
    assert drift.causes() == []


def photos_until_alarm(drift, mean_novelty, photos, seed=0, classes="abcdefgh"):
    """A novelty above 1.75 is unknown: 4% of the photos at a mean of 0, and 29% at 1.2."""
    rng = random.Random(seed)
    for number in range(1, photos + 1):
        novelty = rng.gauss(mean_novelty)
        top = [Guess(rng.choice(classes), 1)]
        drift.add(USUAL, PART, Prediction("", top, novelty=novelty, is_unknown=novelty > 1.75))
        if drift.causes():
            return number
    return None


@pytest.mark.parametrize("seed", range(5))
def test_a_rise_from_4_to_29_percent_unknown_is_noticed_also_after_a_restart(seed):
    drift = detector()
    assert photos_until_alarm(drift, 0, 2000, seed) is None
    assert photos_until_alarm(restarted(drift), 1.2, 100, seed)


def test_a_batch_of_a_part_that_is_more_novel_than_the_others_raises_no_alarm():
    drift = detector()
    photos_until_alarm(drift, -1, 500)
    assert photos_until_alarm(restarted(drift), 0.5, 500, classes="a") is None
    assert photos_until_alarm(restarted(drift), 0.5, 100)
    assert photos_until_alarm(restarted(drift), 2, 100, classes="a")


def test_a_station_that_always_has_29_percent_unknown_raises_no_alarm():
    assert photos_until_alarm(detector(), 1.2, 2000) is None


def test_a_station_whose_parts_are_all_unknown_from_the_start_raises_one():
    assert photos_until_alarm(detector(), 9, 20)


def test_the_alarm_ends_once_the_photos_are_usual_again_or_are_accepted():
    drift = detector()
    photos_until_alarm(drift, 0, 500)
    for _ in range(300):
        photos_until_alarm(drift, 3, 1)
    assert drift.causes() == ["unknown"]
    for seed in range(50):
        photos_until_alarm(drift, 0, 1, seed)
    assert drift.causes() == []

    assert photos_until_alarm(drift, 3, 50)
    drift.accept(["unknown"])
    assert photos_until_alarm(drift, 3, 500, seed=1) is None
