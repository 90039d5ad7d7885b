import threading
import time
from unittest.mock import Mock

import psutil
import pytest

import recil
from recil.cli.main import main
from recil.config.commands import CalibrateSettings
from recil.energy.calibration import calibrate
from recil.energy.estimate import (
    EstimateCounter,
    PowerCalibration,
    store_calibration,
    stored_calibration,
)
from recil.energy.sources import open_meter
from recil.energy.utilisation import CpuTime
from tests.support.fake_plug import FakePlug
from tests.support.runs import interrupted_run

STATED = PowerCalibration(idle_w=115, full_load_w=278, origin="stated")


@pytest.fixture(autouse=True)
def no_signal_handlers(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)


def test_the_command_shows_stores_and_forgets_a_calibration(monkeypatch, capsys):
    monkeypatch.setattr(psutil, "cpu_count", lambda: 32)
    main(["calibrate"])
    assert "22.8 W idle, 138.0 W at full load (uncalibrated)" in capsys.readouterr().out

    assert main(["calibrate", "--idle-watts", "115", "--full-watts", "278"]) == 0
    assert stored_calibration() == STATED

    main(["calibrate", "--forget"])
    assert "uncalibrated" in capsys.readouterr().out


def test_a_calibrated_estimate_is_another_meter_of_the_same_source():
    uncalibrated_identity = EstimateCounter().identity
    store_calibration(STATED)
    meter = open_meter("estimate")
    assert meter.source == "estimate"
    assert meter.identity != uncalibrated_identity


def test_half_load_draws_the_mean_of_the_two_wattages(monkeypatch):
    store_calibration(STATED)
    # 16 of 32 threads are busy for 10 s.
    monkeypatch.setattr(psutil, "cpu_count", lambda: 32)
    monkeypatch.setattr(CpuTime, "now", Mock(side_effect=[CpuTime(0, 0), CpuTime(160, 0)]))
    monkeypatch.setattr("recil.energy.estimate.time", Mock(monotonic=Mock(side_effect=[0, 10])))
    assert EstimateCounter().joules() == pytest.approx(10 * (115 + 278) / 2)


def test_a_calibration_holds_only_for_its_host(monkeypatch):
    store_calibration(STATED)
    monkeypatch.setenv("RECIL_HOST", "another")
    assert stored_calibration() is None


@pytest.fixture
def cpu_load(monkeypatch):
    """Return a function for the load: 0.1 from other programs, or 0.9 once recil multiplies."""
    is_multiplying = threading.Event()

    def multiply(*matrices):
        is_multiplying.set()
        time.sleep(0.05)

    def load():
        return 0.9 if is_multiplying.is_set() else 0.1

    monkeypatch.setattr("numpy.matmul", multiply)
    monkeypatch.setattr(CpuTime, "load_since", lambda *_: load())
    monkeypatch.setattr("recil.energy.baseline._SETTLING_S", 0.25)
    return load


def calibrate_with(plug):
    calibrate(CalibrateSettings.model_construct(meter=plug.url, seconds=0.3))


def test_a_borrowed_plug_gives_the_line_through_two_loads(cpu_load):
    with FakePlug(2, lambda _: 100 + 160 * cpu_load()) as plug:
        calibrate_with(plug)
    calibration = stored_calibration()
    assert calibration.idle_w == pytest.approx(100, rel=0.01)
    assert calibration.full_load_w == pytest.approx(260, rel=0.01)


def test_a_plug_whose_power_does_not_follow_the_load_is_refused(cpu_load):
    with FakePlug(2) as plug, pytest.raises(recil.InputError, match="powers this machine"):
        calibrate_with(plug)
    assert stored_calibration() is None


@pytest.mark.parametrize(
    "options",
    [
        "--idle-watts 50",
        "--idle-watts 90 --full-watts 50",
        "--idle-watts 50 --full-watts 90 --forget",
        "--meter rapl",
    ],
)
def test_options_that_make_no_calibration_are_refused(options):
    assert main(["calibrate", *options.split()]) == 2
    assert stored_calibration() is None


def test_a_task_after_another_calibration_is_flagged(photos):
    run = interrupted_run(
        photos, [3, 3], at_task=1, method="simplecil", meter="estimate", baseline_watts=10
    )
    store_calibration(STATED)
    first, second = recil.resume(run.folder).results.tasks

    flag = "278.0 W at full load (stated), but task 0 by"
    assert flag not in " ".join(first.flags)
    assert flag in " ".join(second.flags)
