import time
from datetime import UTC, datetime, timedelta
from itertools import cycle

import pytest

from recil.energy.baseline import Baseline, measure_baseline, store_baseline, stored_baseline
from recil.energy.meter import Meter, Reading
from recil.energy.sampler import sampling
from recil.energy.shelly import ShellyMeter
from recil.energy.sources import open_meter
from recil.energy.utilisation import CpuTime, LoadSinceStart
from recil.errors import InputError
from recil.host import cpu_governor
from tests.support.fake_plug import FakePlug
from tests.support.metering import ScriptedMeter, metering_with

METER = ScriptedMeter(lambda: 60)
REAL_BUSY_PART = LoadSinceStart.busy_part  # the other tests run without it


def measure(meter, seconds):
    with sampling(meter) as sampler:
        return measure_baseline(sampler, seconds, advance=lambda seconds: None)


def baseline_with(**changes):
    baseline = Baseline(
        host="line-1",
        source=METER.source,
        meter=METER.identity,
        measured=datetime.now(UTC),
        seconds=60,
        watts=60,
        spread_w=0,
        cpu_governor=cpu_governor(),
    )
    return baseline.model_copy(update=changes)


def test_a_baseline_is_a_plugs_mean_power_and_serves_only_that_plug():
    with FakePlug(1, lambda _: 61.5) as plug, FakePlug(2) as other_plug:
        meter = ShellyMeter(plug.url)
        other_meter = ShellyMeter(other_plug.url)
        baseline = measure(meter, seconds=0.5)
    assert baseline.watts == pytest.approx(61.5)

    store_baseline(baseline, meter)
    assert stored_baseline(meter) == baseline
    assert stored_baseline(other_meter) is None


def test_a_stored_baseline_serves_for_a_day():
    recent = baseline_with(measured=datetime.now(UTC) - timedelta(hours=23))
    store_baseline(recent, METER)
    assert stored_baseline(METER) == recent

    store_baseline(baseline_with(measured=datetime.now(UTC) - timedelta(hours=25)), METER)
    assert stored_baseline(METER) is None


def test_a_stored_baseline_does_not_serve_under_another_cpu_governor():
    store_baseline(baseline_with(cpu_governor="another"), METER)
    assert stored_baseline(METER) is None


def test_a_stored_baseline_does_not_serve_another_host(monkeypatch):
    store_baseline(baseline_with(), METER)
    monkeypatch.setenv("RECIL_HOST", "another")
    assert stored_baseline(METER) is None


def test_a_stored_baseline_is_used_unless_it_is_too_short_or_one_is_stated():
    def baseline_w(present_w, **settings):
        with metering_with(ScriptedMeter(lambda: present_w), **settings) as metered:
            return metered.origin.baseline_w

    assert baseline_w(present_w=50, baseline_seconds=0.3) == pytest.approx(50)
    assert baseline_w(present_w=70, baseline_seconds=0.3) == pytest.approx(50)
    assert baseline_w(present_w=70, baseline_seconds=0.4) == pytest.approx(70)
    assert baseline_w(present_w=70, baseline_watts=12) == 12


@pytest.mark.parametrize(
    ("watts", "spread_w", "drift_w", "is_steady"),
    [(60, 3, -4, True), (60, 9, 0, False), (60, 4, -8, False), (8, 1.5, 0, True)],
)
def test_steadiness(watts, spread_w, drift_w, is_steady):
    baseline = baseline_with(watts=watts, spread_w=spread_w, drift_w=drift_w)
    assert baseline.is_steady == is_steady


def test_an_unsteady_baseline_flags_the_windows():
    powers_w = cycle([50, 90])
    meter = ScriptedMeter(lambda: next(powers_w))
    with metering_with(meter, baseline_seconds=0.5) as metered, metered.window() as window:
        pass
    assert "baseline was not steady" in " ".join(metered.measurements(window).flags)


class LaggingMeter(Meter):
    """It repeats an old value of 150 W a number of times, and then reports the idle 100 W."""

    source = "lagging"
    identity = "lagging"
    age_s = 30

    def __init__(self, old_readings):
        self.old_readings = old_readings

    def read(self):
        if self.old_readings > 0:
            self.old_readings -= 1
            return Reading(150)
        self.age_s = 0
        return Reading(100)


def test_a_baseline_waits_for_a_value_from_the_idle_machine():
    baseline = measure(LaggingMeter(old_readings=4), seconds=1)
    assert baseline.watts == pytest.approx(100, abs=0.5)
    assert not baseline.is_stale


def test_a_baseline_is_stale_if_no_new_value_comes():
    baseline = measure(LaggingMeter(old_readings=10**9), seconds=0.3)
    assert baseline.watts == pytest.approx(150)
    assert baseline.is_stale


@pytest.fixture
def busy_cores(monkeypatch):
    """A list whose one item is the number of cores that other programs keep busy from now on."""
    cores = [0]
    counted = {"busy_s": 0, "until_s": time.monotonic()}

    def cpu_time():
        now_s = time.monotonic()
        counted["busy_s"] += cores[0] * (now_s - counted["until_s"])
        counted["until_s"] = now_s
        return CpuTime(counted["busy_s"], idle_s=0)

    monkeypatch.setattr(CpuTime, "now", cpu_time)
    monkeypatch.setattr(LoadSinceStart, "busy_part", REAL_BUSY_PART)
    monkeypatch.setattr("recil.energy.utilisation._MIN_JUDGED_S", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    return cores


def test_a_baseline_waits_until_the_machine_is_idle(busy_cores, caplog):
    def watts():
        if "Waiting up to" in caplog.text:
            busy_cores[0] = 0
        return 60 + 60 * busy_cores[0]

    busy_cores[0] = 2
    meter = ScriptedMeter(watts)
    with metering_with(meter, baseline_seconds=0.5) as metered:
        assert metered.origin.baseline_w == pytest.approx(60, abs=15)  # one old reading at most
    assert stored_baseline(meter).watts == metered.origin.baseline_w


def test_a_machine_that_stays_busy_gets_no_baseline(busy_cores, monkeypatch):
    monkeypatch.setattr("recil.energy.baseline._MAX_WAIT_FOR_IDLE_S", 0.2)
    busy_cores[0] = 2
    meter = ScriptedMeter(lambda: 180)
    with (
        pytest.raises(InputError, match=r"keep the CPU busy.\n.*--baseline-watts"),
        metering_with(meter, baseline_seconds=0.2),
    ):
        pass
    assert stored_baseline(meter) is None


@pytest.mark.parametrize(("gpu_percent", "busy_part"), [(3, None), (90, "GPU")])
def test_a_meter_of_the_gpu_alone_waits_only_for_that(
    gpu_percent, busy_part, busy_cores, monkeypatch
):
    monkeypatch.setattr("recil.energy.utilisation.gpu_busy_percent", lambda uuid: gpu_percent)
    busy_cores[0] = 2
    assert LoadSinceStart(["GPU-a"], counts_cpu=False).busy_part() == busy_part


def test_the_estimate_knows_its_idle_power_even_on_a_busy_machine(busy_cores, monkeypatch):
    monkeypatch.setattr("psutil.cpu_count", lambda: 2)
    busy_cores[0] = 2
    with metering_with(open_meter("estimate"), baseline_seconds=1800) as metered:
        assert metered.origin.baseline_w == pytest.approx(10 + 2 * 0.4)
