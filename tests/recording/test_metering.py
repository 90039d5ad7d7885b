import time
from math import cos, sin

import pytest

from recil.energy.power_log import PowerLog
from recil.experiments import learner as method_learner
from recil.models.onnx_runner import Model
from recil.reports.terminal.run import print_run
from tests.support.fake_plug import FakePlug
from tests.support.runs import small_run


@pytest.mark.parametrize("generation", [1, 2])
def test_energy_is_within_a_percent_of_the_curves_integral(generation, photos, monkeypatch):
    """The plug idles at 60 W. From the first task on, it draws 200 + 80 sin(t / 4) W."""
    began_s = []

    def watts(unix_s):
        return 200 + 80 * sin((unix_s - began_s[0]) / 4) if began_s else 60

    def count_under_load(*arguments, count_task_flops=method_learner.count_task_flops):
        began_s.append(time.time())
        return count_task_flops(*arguments)

    def learn_slowly(*arguments, learn=method_learner.learn_task):
        time.sleep(3)  # long enough for the curve to bend
        return learn(*arguments)

    monkeypatch.setattr(method_learner, "count_task_flops", count_under_load)
    monkeypatch.setattr(method_learner, "learn_task", learn_slowly)
    with FakePlug(generation, watts) as plug:
        run = small_run(photos, [2, 2], meter=plug.url, baseline_seconds=1)

    for task in run.results.tasks:
        start_s, duration_s = task.started.timestamp() - began_s[0], task.metrics["time/train_s"]
        gross_j = 200 * duration_s + 320 * (cos(start_s / 4) - cos((start_s + duration_s) / 4))
        net_j = gross_j - 60 * duration_s
        assert task.metrics["energy/gross_kwh"] * 3.6e6 == pytest.approx(gross_j, rel=0.01)
        assert task.metrics["energy/net_kwh"] * 3.6e6 == pytest.approx(net_j, rel=0.01)
        assert (task.energy.source, task.metrics["energy/coverage"]) == ("shelly", 1)
    assert PowerLog.read(run.folder / "power.csv").between().power_w[0] == 60


def test_a_prediction_has_its_own_window_and_is_in_no_training_total(photos, monkeypatch):
    """Each takes 50 ms or a little more, at 100 W above idle."""
    ended_s = []

    def predict_slowly(model, pixels, judge=Model.judge):
        time.sleep(0.05)
        ended_s.append(time.time())
        return judge(model, pixels)

    monkeypatch.setattr(Model, "judge", predict_slowly)
    with FakePlug(1, lambda _: 160) as plug:
        run = small_run(photos, [2], meter=plug.url, baseline_watts=60, inference_seconds=2)
    window, (task,), summary = run.results.inference, run.results.tasks, run.results.summary
    inside = [moment for moment in ended_s if moment > window.started.timestamp()]
    assert window.started.timestamp() > task.started.timestamp() + task.metrics["time/train_s"]
    assert summary["summary/inference_j"] == pytest.approx(100 * window.seconds / len(inside), 0.05)
    assert summary["summary/energy_net_kwh"] == task.metrics["energy/net_kwh"]


def test_a_stored_baseline_is_used_unless_it_is_too_short_or_one_is_stated(photos):
    def baseline_w(plug, watts, **options):
        plug.watts = lambda _: watts
        return small_run(photos, [2], meter=plug.url, **options).results.tasks[0].energy.baseline_w

    with FakePlug(1) as plug:
        assert baseline_w(plug, 50, baseline_seconds=1) == pytest.approx(50)
        assert baseline_w(plug, 70, baseline_seconds=1) == pytest.approx(50)
        assert baseline_w(plug, 70, baseline_seconds=1.5) == pytest.approx(70)
        assert baseline_w(plug, 70, baseline_watts=12) == 12


def test_the_whole_job_is_billed_beside_its_windows(photos):
    """The plug shows 100 W above idle from start to end."""
    with FakePlug(1, lambda _: 160) as plug:
        started_s = time.time()
        run = small_run(photos, [2], method="simplecil", meter=plug.url, baseline_watts=60)
        took_s = time.time() - started_s
    (job,), summary = run.results.jobs, run.results.summary
    assert job.metrics["job/time_s"] == pytest.approx(took_s, abs=1)
    assert summary["summary/energy_jobs_kwh"] * 3.6e6 == pytest.approx(
        100 * job.metrics["job/time_s"], rel=0.25
    )
    assert summary["summary/energy_jobs_kwh"] > 3 * summary["summary/energy_net_kwh"]


def test_power_below_the_baseline_is_too_small_to_measure(photos, logged, capsys):
    with FakePlug(1, lambda _: 50) as plug:
        run = small_run(photos, [2], meter=plug.url, baseline_watts=60, inference_seconds=0.5)
    print_run(run)
    assert "net energy too small to measure" in logged()
    assert capsys.readouterr().out.count("too small to measure") == 3
    for key in ("energy_net_kwh", "energy_jobs_kwh", "inference_j"):
        assert run.results.summary[f"summary/{key}"] == 0
