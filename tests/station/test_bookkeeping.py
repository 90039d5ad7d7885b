"""The station's log, drift alarm, spot checks and energy, against values worked out by hand."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from recil.data.appearance import Appearance, appearance_of
from recil.data.decoding import Framing, framed
from recil.energy.meter import Meter, MeterError, Reading
from recil.runs.class_summaries import ClassSummary
from recil.station.answer_log import AnswerLog
from recil.station.drift import Drift, Normal
from recil.station.power import PowerWatch
from recil.station.spot_checks import judge_checks
from tests.support.photos import write_scene
from tests.support.serving import until

ROW = {"task": 0, "answer": "bolt"}


@pytest.mark.parametrize("photo_bytes", [300, 30_000, 400_000, 3_000_000])
def test_the_log_stays_under_its_cap_and_keeps_the_latest(photo_bytes):
    answers, largest = AnswerLog(Path("log"), cap_mb=2), 0
    for _ in range(3000 if photo_bytes < 1000 else 150):
        last = answers.add(ROW, False, "refused", [bytes(photo_bytes)])
        largest = max(largest, sum(path.stat().st_size for path in Path().glob("log*")))
    assert largest < 2e6 + photo_bytes * (photo_bytes < 2e6)
    assert not answers.photos(1)
    assert bool(answers.photos(last)) == (photo_bytes < 2e6)
    assert answers.latest(1)[0]["id"] == last


def test_only_a_labelled_spot_check_counts_and_it_outlives_its_answer():
    answers = AnswerLog(Path("log"), cap_mb=1)
    ids = [answers.add(ROW, True, why, [b"x"]) for why in ("spot_check", "spot_check", "doubted")]
    for number, label in zip(ids, ("nut", None, "nut"), strict=True):
        answers.close_review(number, label)
    for _ in range(600):
        answers.add(ROW, False, None, [])
    assert answers.spot_checks(10) == [(0, "bolt", "nut")]
    assert answers.automated(1000) == (0, 500)


def checks(wrong, right, task=0):
    return [(task, "bolt", "nut")] * wrong + [(task, "bolt", "bolt")] * right


@pytest.mark.parametrize(
    ("latest_first", "is_broken"),
    [
        (checks(2, 0), False),  # at 5%, the chance of that is 0.0025
        (checks(3, 0), True),
        (checks(6, 24), False),  # 0.0033
        (checks(7, 193), True),  # 7 of the last 30: 0.0006
        (checks(1, 9) * 20, False),  # 0.0027
        (checks(1, 8) * 22, True),  # 0.0004
        (checks(0, 29, task=1) + checks(30, 0), True),
        (checks(0, 30, task=1) + checks(30, 0), False),
    ],
)
def test_a_promise_is_broken_only_beyond_chance(latest_first, is_broken):
    assert judge_checks(latest_first, latest_first[0][0], 5, {}).is_broken == is_broken


def test_a_renamed_class_is_no_error():
    assert judge_checks(checks(9, 0), 0, 5, {"bolt": "nut"}).wrong == 0


def test_appearance_leaves_out_the_padding_and_tells_blur_from_darkness():
    write_scene(path := Path("scene.png"), seed=1)
    photo = Image.open(path).crop((0, 0, 96, 48))
    dim, blurred = photo.point(lambda level: level // 2), photo.filter(ImageFilter.GaussianBlur(2))
    own, dim, blurred = (
        appearance_of(framed(one, Framing(96, "pad"))) for one in (photo, dim, blurred)
    )
    assert own.shape == 2
    assert own.brightness == pytest.approx(np.mean(ImageOps.grayscale(photo)))
    assert (2 * dim.brightness, dim.sharpness) == pytest.approx(own[:2], rel=0.02)
    assert blurred.sharpness < own.sharpness / 2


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
    usual = Appearance(100, 0.5, 4 / 3)
    portrait = ClassSummary(of_photos="", usual=usual, shapes=[1.33], jpeg_base64="")
    drift, causes = Drift(Normal()), []
    drift.follow([portrait])
    for photo in [usual] * 50 + [usual._replace(**change)] * 30:
        drift.add(photo, portrait, is_unknown=False)
        causes.append(drift.causes())
    assert causes == [[]] * 79 + [[cause]]

    restarted = Drift(drift.accept())
    restarted.follow([portrait])
    for _ in range(40):
        restarted.add(usual._replace(**change), portrait, is_unknown=True)
    assert (drift.causes(), restarted.causes()) == ([], ["unknown"])

    taught_since = ClassSummary(
        of_photos="new", usual=usual._replace(**change), shapes=[], jpeg_base64=""
    )
    drift.follow([portrait, taught_since])
    for _ in range(40):
        drift.add(taught_since.usual, taught_since, is_unknown=False)
    assert drift.causes() == []


class Silent(Meter):
    source, identity, counter_step_j = "simulated", "none", 0

    def read(self):
        raise MeterError


def test_energy_for_1000_parts_leaves_out_idle_power_and_updates(monkeypatch):
    plug, station = Mock(side_effect=MeterError), Mock(faults={})
    monkeypatch.setattr("recil.station.power.open_meter", plug)
    power = PowerWatch("http://127.0.0.1:1", station)
    until(lambda: station.report.called)
    assert (power.working_meter, power.energy()) == ("none", None)
    plug.side_effect = lambda *_, **__: Silent()  # it has come up after the station
    until(power.energy)
    assert power.working_meter == "http://127.0.0.1:1"

    # Two periods of 2 s at 20 W above idle, the second for the meter's lag, are 80 J for 40 parts.
    periods = [(10, 0)] * 4 + [(30, 40), (30, 0), (10, 0), (90, None), (50, 0), (10, 0)]
    for number, (watts, parts) in enumerate(periods):
        power.is_updating = parts is None
        for _ in range(parts or 0):
            power.count_part()
        power.add_reading(2 * number, Reading(watts), is_mean=True)
    energy = power.energy()
    power.close()
    assert (energy.idle_w, energy.parts, energy.meaning) == (10, 40, "simulated, not measured")
    assert energy.wh_per_1000_parts == pytest.approx(2000 / 3600)
