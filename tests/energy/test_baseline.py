from datetime import UTC, datetime, timedelta
from itertools import cycle

import pytest

from recil.energy.baseline import Baseline, measure_baseline, store_baseline, stored_baseline
from recil.energy.meter import Meter, Reading
from recil.energy.sampler import sampling
from recil.energy.shelly import ShellyMeter
from recil.host import cpu_governor
from tests.support.fake_plug import FakePlug
from tests.support.metering import ScriptedMeter, metering_with

METER = ScriptedMeter(lambda: 60)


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
