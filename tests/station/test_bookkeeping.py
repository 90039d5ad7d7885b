"""The station's log, spot checks, drift alarm and energy, against values worked out by hand."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from recil.data.appearance import Appearance, appearance_of
from recil.data.decoding import Framing, framed
from recil.energy.meter import Meter, MeterError, Reading
from recil.runs.class_summaries import ClassSummary
from recil.station.answer_log import AnswerLog, ReviewedCheck
from recil.station.drift import AcceptedDrift, DriftDetector
from recil.station.power import PowerMonitor
from recil.station.spot_checks import judge_checks
from tests.support.photos import write_scene
from tests.support.serving import until

ROW = {"task": 0, "answer": "bolt"}
PLUG_URL = "http://127.0.0.1:1"  # never called, since opening a meter is mocked


@pytest.mark.parametrize(
    ("photo_bytes", "photos"), [(300, 3000), (30_000, 150), (400_000, 150), (3_000_000, 150)]
)
def test_the_log_stays_under_its_cap_and_keeps_the_latest(photo_bytes, photos):
    cap_bytes = 2e6
    answers = AnswerLog(Path("log"), cap_mb=2)
    largest_bytes = 0
    for _ in range(photos):
        last_id = answers.add(ROW, is_automatic=False, reason="refused", views=[bytes(photo_bytes)])
        size_bytes = sum(path.stat().st_size for path in Path().glob("log*"))
        largest_bytes = max(largest_bytes, size_bytes)

    # A photo that fits passes through the write-ahead log, so it is briefly on the disk twice.
    photo_fits = photo_bytes < cap_bytes
    allowance_bytes = photo_bytes if photo_fits else 0
    assert largest_bytes < cap_bytes + allowance_bytes
    assert not answers.photos(1)
    assert bool(answers.photos(last_id)) == photo_fits
    assert answers.latest(1)[0]["id"] == last_id


def test_only_a_labelled_spot_check_counts_and_it_outlives_its_answer():
    answers = AnswerLog(Path("log"), cap_mb=1)
    for reason, label in [("spot_check", "nut"), ("spot_check", None), ("doubted", "nut")]:
        answer_id = answers.add(ROW, is_automatic=True, reason=reason, views=[b"x"])
        answers.close_review(answer_id, label)
    for _ in range(600):
        answers.add(ROW, is_automatic=False, reason=None, views=[])

    assert answers.spot_checks(10) == [ReviewedCheck(task=0, answer="bolt", label="nut")]
    automatic, total = answers.count_automatic(last=1000)
    assert automatic == 0
    assert total == 500


def checks(wrong, right, task=0):
    wrong_check = ReviewedCheck(task, answer="bolt", label="nut")
    right_check = ReviewedCheck(task, answer="bolt", label="bolt")
    return [wrong_check] * wrong + [right_check] * right


@pytest.mark.parametrize(
    ("latest_first", "is_broken"),
    [
        (checks(wrong=2, right=0), False),  # at an error rate of 5%, p = 0.0025
        (checks(wrong=3, right=0), True),
        (checks(wrong=6, right=24), False),  # p = 0.0033
        (checks(wrong=7, right=193), True),  # 7 of the last 30: p = 0.0006
        (checks(wrong=1, right=9) * 20, False),  # p = 0.0027
        (checks(wrong=1, right=8) * 22, True),  # p = 0.0004
        (checks(wrong=0, right=29, task=1) + checks(wrong=30, right=0), True),
        (checks(wrong=0, right=30, task=1) + checks(wrong=30, right=0), False),
    ],
)
def test_the_error_limit_is_broken_only_beyond_chance(latest_first, is_broken):
    verdict = judge_checks(latest_first, task=latest_first[0].task, max_error=5, former_names={})
    assert verdict.is_broken == is_broken


def test_a_renamed_class_is_no_error():
    old_answers = checks(wrong=9, right=0)
    verdict = judge_checks(old_answers, task=0, max_error=5, former_names={"bolt": "nut"})
    assert verdict.wrong == 0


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


def add_photos(drift, count, appearance, predicted, is_unknown=False):
    for _ in range(count):
        drift.add(appearance, predicted, is_unknown)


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
    usual = Appearance(brightness=100, sharpness=0.5, shape=4 / 3)
    changed = usual._replace(**change)
    old_class = ClassSummary(of_photos="", usual=usual, shapes=[1.33], jpeg_base64="")
    drift = DriftDetector(AcceptedDrift())
    drift.follow([old_class])

    for photo in [usual] * 50 + [changed] * 29:
        drift.add(photo, old_class, is_unknown=False)
        assert drift.causes() == []
    drift.add(changed, old_class, is_unknown=False)
    assert drift.causes() == [cause]

    accepted = drift.accept()
    assert drift.causes() == []

    restarted = DriftDetector(accepted)
    restarted.follow([old_class])
    add_photos(restarted, 40, changed, old_class, is_unknown=True)
    assert restarted.causes() == ["unknown"]

    # A class that is taught after the change needs no allowance for it.
    new_class = ClassSummary(of_photos="new", usual=changed, shapes=[], jpeg_base64="")
    drift.follow([old_class, new_class])
    add_photos(drift, 40, changed, new_class)
    assert drift.causes() == []


class SilentMeter(Meter):
    """It opens but gives no reading, so that a test can add its own."""

    source = "simulated"
    identity = "none"
    counter_step_j = 0

    def read(self):
        raise MeterError


def test_energy_for_1000_parts_leaves_out_idle_power_and_updates(monkeypatch):
    open_meter = Mock(side_effect=MeterError)
    monkeypatch.setattr("recil.station.power.open_meter", open_meter)
    monkeypatch.setattr("recil.station.power._PERIOD_S", 0.05)
    station = Mock(faults={})
    power = PowerMonitor(PLUG_URL, station)

    until(lambda: station.report_fault.called)
    assert power.working_meter == "none"
    assert power.energy() is None

    open_meter.side_effect = lambda *_, **__: SilentMeter()  # it comes up after the station
    until(power.energy)
    assert power.working_meter == PLUG_URL

    # Periods of 2 s. Two at 20 W above idle, the second for the meter's lag, are 80 J.
    idle = (10, 0, False)
    periods = [  # watts, parts, whether an update runs
        *[idle] * 4,
        (30, 40, False),
        (30, 0, False),
        idle,
        (90, 0, True),
        (50, 0, False),
        idle,
    ]
    for index, (watts, parts, is_updating) in enumerate(periods):
        power.is_updating = is_updating
        for _ in range(parts):
            power.count_part()
        power.add_reading(2 * index, Reading(watts), is_mean=True)
    energy = power.energy()
    power.close()

    assert energy.idle_w == 10
    assert energy.parts == 40
    assert energy.meaning == "simulated, not measured"
    assert energy.wh_per_1000_parts == pytest.approx(80 / 40 * 1000 / 3600)
