"""Whole runs against Tasmota, Home Assistant and Redfish."""

import logging
import time
from math import cos, sin

import pytest

from tests.support.fake_meters import FAKES, SECRET
from tests.support.runs import around_tasks, small_run

pytestmark = pytest.mark.usefixtures("password")


@pytest.fixture
def password(own_folder, monkeypatch):
    monkeypatch.setenv("RECIL_METER_PASSWORD", SECRET)


@pytest.mark.publishes
@pytest.mark.slow
@pytest.mark.parametrize("kind", FAKES)
@pytest.mark.parametrize(("is_flaky", "tolerance"), [(False, 0.01), (True, 0.02)])
def test_energy_is_the_curves_integral(kind, is_flaky, tolerance, photos, session_folder, caplog):
    def wait(number):
        time.sleep(6)
        if is_flaky:
            fake.reboot(away_s=3)
            time.sleep(14)

    caplog.set_level(logging.DEBUG, "urllib3")
    zero_s = time.time()
    with FAKES[kind](lambda t: 200 + 20 * sin((t - zero_s) / 3), https=kind == "redfish") as fake:
        fake.failing_share = 0.15 * is_flaky
        with around_tasks(wait):
            run = small_run(photos, [2], meter=fake.switching_url, baseline_watts=60)
    (task,) = run.results.tasks
    start_s, duration_s = task.started.timestamp() - zero_s, task.metrics["time/train_s"]
    true_j = 200 * duration_s + 60 * (cos(start_s / 3) - cos((start_s + duration_s) / 3))
    error = task.metrics["energy/gross_kwh"] * 3.6e6 / true_j - 1
    print(f"{kind}, {is_flaky=}: {error:+.2%}")
    assert abs(error) < tolerance
    assert (task.energy.source, fake.commands) == (kind, [])
    assert "stale" not in " ".join(task.flags)
    files = [*run.folder.parents[2].rglob("*.*"), session_folder / "mlflow.db"]
    assert not [file for file in files if file.is_file() and b"hunter2" in file.read_bytes()]
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("kind", ["homeassistant", "redfish"])
def test_a_source_that_stands_still_is_flagged(kind, photos, monkeypatch):
    monkeypatch.setattr("recil.energy.sampler.LONGEST_GAP_S", 0.5)
    with FAKES[kind](lambda t: 100 + t % 50) as fake, around_tasks(lambda _: time.sleep(1.5)):
        fake.period_s = 1e6
        run = small_run(photos, [2], meter=fake.url, baseline_watts=60)
    assert "the meter is slow or stale" in " ".join(run.results.tasks[0].flags)
