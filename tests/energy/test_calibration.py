import threading
import time

import psutil
import pytest

import recil
from recil.cli.main import main
from recil.energy import baseline, estimate
from recil.energy.estimate import EstimateCounter, stored_calibration
from recil.energy.sources import open_meter
from recil.energy.utilisation import CpuTime
from tests.support.fake_plug import FakePlug
from tests.support.runs import interrupted_run


@pytest.fixture
def calibrate(monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda *words: (main(["calibrate", *map(str, words)]), "".join(capsys.readouterr()))


def test_two_stated_wattages_fit_this_host_and_it_stays_an_estimate(calibrate, monkeypatch):
    monkeypatch.setattr(psutil, "cpu_count", lambda: 32)
    uncalibrated = EstimateCounter().identity
    assert "22.8 W idle, 138.0 W at full load (uncalibrated)" in calibrate()[1]
    assert calibrate("--idle-watts", 115, "--full-watts", 278)[0] == 0
    meter = open_meter("estimate", None)
    assert (meter.source, meter.identity != uncalibrated) == ("estimate", True)
    with monkeypatch.context() as patch:
        patch.setattr(CpuTime, "now", iter([CpuTime(0, 0), CpuTime(160, 0)]).__next__)
        patch.setattr(estimate, "time", type("Clock", (), {"monotonic": iter([0, 10]).__next__}))
        assert EstimateCounter().joules() == pytest.approx(10 * (115 + 278) / 2)  # half load
        patch.setenv("RECIL_HOST", "another")
        assert stored_calibration() is None
    assert "uncalibrated" in calibrate("--forget")[1]


@pytest.mark.parametrize(("rise_w", "status"), [(160, 0), (0, 2)])
def test_a_borrowed_plug_gives_the_line_through_two_loads(rise_w, status, calibrate, monkeypatch):
    """Other programs take a tenth of the CPU, and recil's own load reaches nine tenths."""
    multiplied_s = [0]

    def multiply(*_):
        multiplied_s[0] = time.time()
        threading.Event().wait(0.05)

    def load():
        return 0.9 if time.time() - multiplied_s[0] < 1 else 0.1

    monkeypatch.setattr("numpy.matmul", multiply)
    monkeypatch.setattr(baseline, "_SETTLING_S", 0.3)
    monkeypatch.setattr(CpuTime, "load_since", lambda *_: load())
    with FakePlug(2, lambda _: 100 + rise_w * load()) as plug:
        found, output = calibrate("--meter", plug.url, "--seconds", 2)
    assert found == status
    if rise_w:
        line = stored_calibration()
        assert (line.idle_w, line.full_load_w) == pytest.approx((100, 260), rel=0.01)
    else:
        assert "powers this machine" in output and stored_calibration() is None


@pytest.mark.parametrize(
    "words",
    [
        "--idle-watts 50",
        "--idle-watts 90 --full-watts 50",
        "--idle-watts 50 --full-watts 90 --forget",
        "--meter rapl",
    ],
)
def test_what_makes_no_calibration_is_refused(words, calibrate):
    assert (calibrate(*words.split())[0], stored_calibration()) == (2, None)


def test_a_task_after_another_calibration_is_flagged(photos):
    run = interrupted_run(photos, [3, 3], at_task=1, meter="estimate", baseline_watts=10)
    estimate.store_calibration(estimate.Calibration(idle_w=115, full_load_w=278, origin="stated"))
    flags = [" ".join(task.flags) for task in recil.resume(run.folder).results.tasks]
    assert ["278.0 W at full load (stated), but task 0 by" in own for own in flags] == [False, True]
