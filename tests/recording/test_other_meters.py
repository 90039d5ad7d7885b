"""Whole runs against Tasmota, Home Assistant and Redfish."""

import logging
import time

import pytest

from tests.support.fake_meters import FAKES, SECRET
from tests.support.metering import files_containing
from tests.support.power_curves import SineCurve
from tests.support.runs import around_tasks, small_run


@pytest.mark.publishes
@pytest.mark.slow
@pytest.mark.parametrize("kind", FAKES)
@pytest.mark.parametrize(("is_flaky", "tolerance"), [(False, 0.01), (True, 0.02)])
def test_energy_is_the_curves_integral_and_the_password_is_stored_nowhere(
    kind, is_flaky, tolerance, photos, tmp_path, session_folder, monkeypatch, caplog
):
    def prolong_task(number):
        time.sleep(6)
        if is_flaky:
            fake.reboot(away_s=3)
            time.sleep(14)

    monkeypatch.setenv("RECIL_METER_PASSWORD", SECRET)
    caplog.set_level(logging.DEBUG, "urllib3")
    curve = SineCurve(mean_w=200, amplitude_w=20, scale_s=3)
    with FAKES[kind](curve, https=kind == "redfish") as fake, around_tasks(prolong_task):
        if is_flaky:
            fake.failing_share = 0.15
        options = {"meter": fake.switching_url, "baseline_watts": 60}
        run = small_run(photos, [2], method="simplecil", **options)

    (task,) = run.results.tasks
    assert task.metrics["energy/gross_kwh"] == pytest.approx(curve.kwh_of_task(task), rel=tolerance)
    assert task.energy.source == kind
    assert "stale" not in " ".join(task.flags)
    assert fake.commands == []

    files = [*tmp_path.rglob("*"), session_folder / "mlflow.db"]
    assert files_containing(b"hunter2", files) == []
    assert "hunter2" not in caplog.text
