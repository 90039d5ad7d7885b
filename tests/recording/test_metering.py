"""The energy figures of whole runs."""

import time
from unittest.mock import patch

import pytest

from recil.energy.power_log import PowerLog
from recil.experiments import learner as method_learner
from recil.models.onnx_runner import Model
from recil.reports.terminal.run import print_run
from tests.support.fake_plug import FakePlug
from tests.support.metering import speed_up_sampling
from tests.support.power_curves import SineCurve
from tests.support.runs import around_tasks, small_run


@pytest.fixture(autouse=True)
def fast_sampling(monkeypatch):
    speed_up_sampling(monkeypatch)


def test_each_task_has_the_curves_integral_above_the_measured_baseline(photos):
    """The plug idles at 60 W, and follows the curve once the first FLOPs are counted."""
    curve = SineCurve(mean_w=200, amplitude_w=80, scale_s=4)
    count_task_flops = method_learner.count_task_flops

    def count_under_load(*arguments, **keywords):
        plug.watts = curve
        return count_task_flops(*arguments, **keywords)

    with (
        FakePlug(2, lambda _: 60) as plug,
        patch.object(method_learner, "count_task_flops", count_under_load),
        around_tasks(lambda number: time.sleep(0.8)),
    ):
        run = small_run(photos, [2, 2], method="simplecil", meter=plug.url, baseline_seconds=1)

    assert len(run.results.tasks) == 2
    for task in run.results.tasks:
        gross_kwh = curve.kwh_of_task(task)
        net_kwh = gross_kwh - 60 * task.metrics["time/train_s"] / 3.6e6
        assert task.metrics["energy/gross_kwh"] == pytest.approx(gross_kwh, rel=0.01)
        assert task.metrics["energy/net_kwh"] == pytest.approx(net_kwh, rel=0.01)
        assert task.metrics["energy/coverage"] == 1
        assert task.energy.source == "shelly"
    assert PowerLog.read(run.folder / "power.csv").between().power_w[0] == 60


def test_a_prediction_has_its_own_window_and_is_in_no_training_total(photos, monkeypatch):
    """Each prediction takes 20 ms or a little more, at 100 W above idle."""
    prediction_times_s = []
    judge = Model.judge

    def judge_slowly(model, pixels):
        time.sleep(0.02)
        prediction_times_s.append(time.time())
        return judge(model, pixels)

    monkeypatch.setattr(Model, "judge", judge_slowly)
    with FakePlug(1, lambda _: 160) as plug:
        options = {"meter": plug.url, "baseline_watts": 60, "inference_seconds": 0.8}
        results = small_run(photos, [2], method="simplecil", **options).results

    (task,) = results.tasks
    start_s = results.inference.started.timestamp()
    assert start_s > task.started.timestamp() + task.metrics["time/train_s"]

    predictions = len([time_s for time_s in prediction_times_s if time_s > start_s])
    expected_j = 100 * results.inference.seconds / predictions
    assert results.summary["summary/inference_j"] == pytest.approx(expected_j, rel=0.05)
    assert results.summary["summary/energy_net_kwh"] == task.metrics["energy/net_kwh"]


def test_the_whole_job_is_billed_beside_its_windows(photos):
    """The plug shows 100 W above idle from start to end."""
    with FakePlug(1, lambda _: 160) as plug:
        started_s = time.time()
        run = small_run(photos, [2], method="simplecil", meter=plug.url, baseline_watts=60)
        duration_s = time.time() - started_s

    (job,) = run.results.jobs
    jobs_kwh = run.results.summary["summary/energy_jobs_kwh"]
    assert job.metrics["job/time_s"] == pytest.approx(duration_s, abs=1)
    assert jobs_kwh * 3.6e6 == pytest.approx(100 * job.metrics["job/time_s"], rel=0.25)
    assert jobs_kwh > 3 * run.results.summary["summary/energy_net_kwh"]


def test_power_below_the_baseline_is_too_small_to_measure(photos, logged, capsys):
    with FakePlug(1, lambda _: 50) as plug:
        options = {"meter": plug.url, "baseline_watts": 60, "inference_seconds": 0.3}
        run = small_run(photos, [2], method="simplecil", **options)
    print_run(run)

    assert "net energy too small to measure" in logged()
    assert capsys.readouterr().out.count("too small to measure") == 3
    assert "is the meter on this machine" in " ".join(run.results.tasks[0].flags)
    for key in ("energy_net_kwh", "energy_jobs_kwh", "inference_j"):
        assert f"summary/{key}" not in run.results.summary
