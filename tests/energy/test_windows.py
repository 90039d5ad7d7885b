"""A window's metrics and flags, without any training."""

import subprocess
import sys
import time
from math import inf
from textwrap import dedent

import pytest

from recil.energy.integration import Integral
from recil.energy.metering import energy_metrics
from tests.support.fake_meters import FAKES, SECRET
from tests.support.fake_plug import FakePlug
from tests.support.metering import ScriptedMeter, metering_with, open_url, wait_until
from tests.support.power_curves import SineCurve


def flags_text(metered, window):
    return " ".join(metered.measurements(window).flags)


def test_ten_minutes_at_200_watts():
    integral = Integral(joules=120_000, covered_s=600, readings=600)
    metrics, flags = energy_metrics(integral, duration_s=600, baseline_w=50)
    assert metrics == pytest.approx(
        {
            "energy/gross_kwh": 1 / 30,
            "energy/net_kwh": 1 / 40,
            "energy/mean_w": 200,
            "energy/coverage": 1,
        }
    )
    assert flags == []


def test_unknown_energy_is_left_out_rather_than_zero():
    integral = Integral(joules=0, covered_s=0, readings=0)
    metrics, flags = energy_metrics(integral, duration_s=600, baseline_w=50)
    assert metrics == {"energy/coverage": 0}
    assert "no energy figure" in flags[0]


@pytest.mark.parametrize(
    ("integral", "mean_w", "flag"),
    [
        (Integral(joules=1600, covered_s=8, readings=8), 200, "cover 80.00%"),
        (Integral(joules=2000, covered_s=10, readings=2), 200, "the task is short"),
        (Integral(joules=400, covered_s=10, readings=10), 40, "is the meter on this machine"),
    ],
)
def test_doubtful_figures_are_flagged(integral, mean_w, flag):
    metrics, flags = energy_metrics(integral, duration_s=10, baseline_w=50)
    assert len(flags) == 1
    assert flag in flags[0]
    assert metrics["energy/gross_kwh"] == pytest.approx(mean_w * 10 / 3.6e6)


@pytest.mark.parametrize("generation", [1, 2])
def test_energy_is_within_a_percent_of_the_curves_integral(generation):
    curve = SineCurve(mean_w=200, amplitude_w=80, scale_s=4)
    with (
        FakePlug(generation, curve) as plug,
        metering_with(open_url(plug.url), baseline_watts=60) as metered,
        metered.window() as window,
    ):
        time.sleep(1)  # the power rises by a tenth meanwhile
    metrics = metered.measurements(window).metrics

    gross_kwh = curve.kwh(window.start_s, window.duration_s)
    net_kwh = gross_kwh - 60 * window.duration_s / 3.6e6
    assert metrics["energy/gross_kwh"] == pytest.approx(gross_kwh, rel=0.01)
    assert metrics["energy/net_kwh"] == pytest.approx(net_kwh, rel=0.01)
    assert metrics["energy/coverage"] == 1
    assert metered.origin.source == "shelly"


def test_a_plug_on_another_machine_is_noticed_before_the_window_ends(monkeypatch, caplog):
    monkeypatch.setattr("recil.energy.metering._EARLY_CHECK_S", 0.4)
    meter = ScriptedMeter(lambda: 61)
    with metering_with(meter, baseline_watts=60) as metered, metered.window() as window:
        wait_until(lambda: "is the meter on this machine" in caplog.text)
    assert "is the meter on this machine" in flags_text(metered, window)


BURN_CPU = "import time\nwhile time.process_time() < 0.3: pass"


def test_another_programs_load_is_flagged(monkeypatch):
    monkeypatch.setattr("recil.energy.utilisation._MIN_JUDGED_S", 0)
    # Its parent ends at once, so it is no descendant of this process.
    as_an_orphan = ["sh", "-c", '"$@" &', "-", sys.executable, "-c", BURN_CPU]
    with metering_with(None) as metered, metered.window() as window:
        subprocess.run(as_an_orphan, stdout=subprocess.PIPE, check=True)
    assert "other programs" in flags_text(metered, window)


def test_a_data_loaders_workers_are_no_other_programs():
    stays = f"{BURN_CPU}\nprint(flush=True)\ninput()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with metering_with(None) as metered:
        before_s = metered.utilisation.counters().own_cpu_s
        subprocess.run([sys.executable, "-c", BURN_CPU], check=True)
        with subprocess.Popen([sys.executable, "-c", stays], **pipes) as worker:
            worker.stdout.readline()
            after_s = metered.utilisation.counters().own_cpu_s
            worker.communicate(b"\n")
    assert after_s - before_s > 0.55


def test_a_paused_process_is_flagged():
    code = """
        import os, subprocess, time
        from recil.energy import utilisation

        utilisation._PERIOD_S = 0.05
        utilisation._MIN_PAUSE_S = 1
        watch = utilisation.UtilisationWatch([], earlier_peak_bytes=0)
        for script in ("sleep 1.2", "kill -STOP $PPID; sleep 1.2; kill -CONT $PPID"):
            start = watch.counters()
            subprocess.run(["sh", "-c", script])
            _, flags = utilisation.utilisation_between(start, watch.counters())
            print("was paused" in str(flags))
    """
    assert subprocess.check_output([sys.executable, "-c", dedent(code)]) == b"False\nTrue\n"


def test_a_paused_child_is_flagged(monkeypatch):
    monkeypatch.setattr("recil.energy.utilisation._PERIOD_S", 0.05)
    monkeypatch.setattr("recil.energy.utilisation._MIN_PAUSE_S", 0.5)
    with metering_with(None) as metered, subprocess.Popen(["sh", "-c", "kill -STOP $$"]) as child:
        with metered.window() as window:
            wait_until(lambda: metered.utilisation.counters().pauses)
        child.kill()
    assert "was paused" in flags_text(metered, window)


@pytest.mark.parametrize("kind", ["homeassistant", "redfish"])
def test_a_source_that_stands_still_is_flagged(kind, monkeypatch):
    monkeypatch.setenv("RECIL_METER_PASSWORD", SECRET)
    monkeypatch.setattr("recil.energy.sampler.LONGEST_GAP_S", 0.2)
    with FAKES[kind](lambda unix_s: 100 + unix_s % 50) as fake:
        fake.period_s = 1e6
        with (
            metering_with(open_url(fake.url), baseline_watts=60) as metered,
            metered.window() as window,
        ):
            wait_until(lambda: metered.sampler.max_value_age_s(window.start_s, inf) > 0)
    assert "the meter is slow or stale" in flags_text(metered, window)
