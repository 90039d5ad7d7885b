"""A net energy within the noise, and a plug that fails between two runs."""

import time
from unittest.mock import Mock

import pytest

import recil
from recil.energy import sources
from tests.support.fake_plug import FakePlug
from tests.support.metering import speed_up_sampling
from tests.support.runs import SMALL, history, series, small_run


@pytest.mark.publishes
def test_a_net_energy_that_is_too_small_to_measure_is_left_out(photos, monkeypatch):
    speed_up_sampling(monkeypatch)
    monkeypatch.setattr("recil.recording.energy_of_use._LEAD_S", 0)
    with FakePlug(2, lambda _: 59) as plug:
        options = {"meter": plug.url, "baseline_watts": 60, "inference_seconds": 0.2}
        run = small_run(photos, [2], method="simplecil", country="DE", **options)

    (job,) = run.results.jobs
    keys = {*run.results.tasks[0].metrics, *run.results.summary, *job.metrics}
    assert {"energy/gross_kwh", "summary/energy_gross_kwh", "job/coverage"} <= keys
    for key in (
        "energy/net_kwh",
        "job/net_kwh",
        "summary/energy_net_kwh",
        "summary/energy_jobs_kwh",
        "summary/inference_j",
        "summary/co2_g",
    ):
        assert key not in keys
        assert history(run, key) == []


def test_one_such_task_does_not_cost_the_run_its_total(monkeypatch):
    speed_up_sampling(monkeypatch)
    with FakePlug(2) as plug, recil.track("mine", meter=plug.url, baseline_watts=100) as run:
        for watts in (102, 300):
            plug.watts = lambda _, watts=watts: watts
            time.sleep(0.3)
            with run.task(2):
                time.sleep(0.2)
            run.log(accuracy=50)

    small_s, large_s = series(run, "time/train_s")
    assert series(run, "energy/net_kwh")[0] is None
    total_j = 3.6e6 * run.results.summary["summary/energy_net_kwh"]
    assert total_j == pytest.approx(2 * small_s + 200 * large_s, rel=0.001)


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr("recil.energy.http_client._RETRY_PAUSE_S", 0)
    monkeypatch.setattr(sources, "_PAUSE_BETWEEN_TRIES_S", 0.05)


def test_a_sweep_waits_for_a_plug_that_has_failed_during_a_cell(
    photos, short_waits, monkeypatch, logged
):
    plug_was_there = []

    def run_cell(*_):
        plug_was_there.append(time.time() >= plug.away_until_s)
        plug.away_until_s = time.time() + 0.5
        return 1

    server = Mock(is_running=True, run_cell=run_cell)
    monkeypatch.setattr("recil.studies.process._ForkServer", lambda: server)
    with FakePlug(2) as plug:
        recil.sweep("custom", **SMALL | {"data": photos, "seed": [1, 2, 3], "meter": plug.url})
    assert plug_was_there == [True, True, True]
    assert "Waiting up to" in logged()


def test_a_plug_that_stays_away_is_waited_for_only_once(short_waits, monkeypatch, logged):
    monkeypatch.setattr(sources, "_MAX_WAIT_FOR_METER_S", 0.3)
    with FakePlug(2) as plug:
        sources.wait_for_meter(plug.url)
        plug.away_until_s = time.time() + 600
        for is_waited_for in (True, False):
            with pytest.raises(recil.InputError, match="No Shelly"):
                sources.wait_for_meter(plug.url)
            assert ("Waiting up to" in logged()) == is_waited_for
