"""What is recorded when the meter fails, is in use, or the host's clock jumps."""

import time
from contextlib import contextmanager
from math import inf
from pathlib import Path
from types import SimpleNamespace

import pytest

import recil
from recil.config.settings import JobSettings
from recil.energy import clock
from recil.energy.sources import opened_meter
from recil.recording.job import metered_job
from recil.recording.recorder import recording
from recil.runs.folder import Run
from recil.runs.results import TaskResult
from tests.support.fake_plug import FakePlug
from tests.support.metering import files_containing, speed_up_sampling, wait_for_reading
from tests.support.power_curves import SineCurve
from tests.support.results import made_up_results
from tests.support.runs import around_tasks, series, small_run


@contextmanager
def recorder_with(plug, task_count):
    """Yield the recorder of a new run that is metered by `plug`."""
    run = Run(Path("run").absolute(), made_up_results([], [], increments=[2] * task_count))
    run.folder.mkdir()
    settings = JobSettings(meter=plug.url, baseline_watts=60)
    with (
        metered_job(settings, gpu=None, purpose="a test") as job,
        recording(run, job) as recorder,
    ):
        yield recorder


def commit(recorder, window):
    """Commit a task with a made-up result, and return its record."""
    number = recorder.task_number
    result = TaskResult(
        kind="incremental",
        classes=[f"bolt{number}", f"nut{number}"],
        metrics={"accuracy/top1": 90, "data/classes": 2 * (number + 1)},
        accuracy_by_task=[90] * (number + 1),
    )
    return recorder.commit(window, result)


def record_a_task(recorder):
    with recorder.task() as window:
        wait_for_reading(recorder.metering.sampler)
    return commit(recorder, window)


@pytest.mark.slow
def test_failing_requests_and_a_reboot_in_mid_task(photos, monkeypatch, tmp_path):
    def reboot_in_mid_task(number):
        time.sleep(8)
        plug.reboot(away_s=3)
        time.sleep(12)

    monkeypatch.setenv("RECIL_METER_PASSWORD", "hunter2")
    curve = SineCurve(mean_w=200, amplitude_w=20, scale_s=3)
    with FakePlug(2, curve, password="hunter2") as plug, around_tasks(reboot_in_mid_task):
        plug.failing_share = 0.15
        run = small_run(photos, [2], method="simplecil", meter=plug.url, baseline_watts=60)

    (task,) = run.results.tasks
    assert task.metrics["energy/gross_kwh"] == pytest.approx(curve.kwh_of_task(task), rel=0.02)
    assert b",,," in (run.folder / "power.csv").read_bytes()  # a failed reading
    assert files_containing(b"hunter2", tmp_path.rglob("*")) == []


def test_a_task_with_the_plug_gone_has_no_figure_and_the_run_finishes(monkeypatch):
    speed_up_sampling(monkeypatch)
    with FakePlug(1) as plug, recorder_with(plug, task_count=3) as recorder:
        record_a_task(recorder)

        plug.away_until_s = inf
        time.sleep(0.2)  # for any reply that is under way
        with recorder.task() as window:
            time.sleep(0.2)
        unmetered = commit(recorder, window)

        plug.away_until_s = 0
        record_a_task(recorder)

    run = Run.open(recorder.run.folder)
    assert run.results.status == "finished"
    assert [kwh is None for kwh in series(run, "energy/net_kwh")] == [False, True, False]
    assert unmetered.metrics["energy/coverage"] == 0
    assert "no energy figure" in " ".join(unmetered.flags)
    assert "summary/energy_net_kwh" not in run.results.summary


@pytest.mark.parametrize("jump_s", [8 * 3600, -3600])
def test_sleep_or_a_set_clock_adds_no_time_or_energy(jump_s, monkeypatch):
    system_clock = SimpleNamespace(monotonic=time.monotonic, time=time.time)
    monkeypatch.setattr(clock, "time", system_clock)
    monkeypatch.setattr(clock, "_offset_s", clock._offset_s)  # to restore it after `catch_up`

    with FakePlug(1) as plug, recorder_with(plug, task_count=2) as recorder:
        with recorder.task() as window:
            system_clock.time = lambda: time.time() + jump_s
            wait_for_reading(recorder.metering.sampler)
        during_jump = commit(recorder, window)
        real_start_s = time.time()
        after_jump = record_a_task(recorder)

    assert "host slept" in " ".join(during_jump.flags)
    assert "host slept" not in " ".join(after_jump.flags)
    for task in (during_jump, after_jump):
        assert 0 < task.metrics["time/train_s"] < 600
        assert task.metrics["energy/mean_w"] == pytest.approx(100)
    # The next task follows the system clock forwards, but never backwards.
    assert after_jump.started.timestamp() - real_start_s == pytest.approx(max(jump_s, 0), abs=5)


def test_a_meter_serves_one_run_at_a_time(photos):
    refusals = []

    def start_a_second_run(number):
        same_plug = plug.url.replace("//", "//admin@")
        with pytest.raises(recil.InputError) as refusal:
            small_run(photos, [2], method="simplecil", meter=same_plug, baseline_watts=1)
        refusals.append(refusal.value.cause)

    with FakePlug(1) as plug:
        with around_tasks(start_a_second_run):
            small_run(photos, [2], method="simplecil", meter=plug.url, baseline_watts=1)
        assert "in use by a run of custom" in refusals[0]

        with opened_meter(plug.url, gpu=None, purpose="the next run") as meter:
            assert meter.read().power_w == 100
