import pytest
import torch

from recil.config.resolve import resolve_settings
from recil.experiments.forecast import forecast_tasks
from recil.experiments.pace import EntryPace, Pace, StepCosts, TaskPace, measure_pace
from recil.reports.terminal.run import print_forecast
from recil.runner import dry_run
from recil.training.setup import set_up
from tests.support.fake_plug import FakePlug
from tests.support.runs import SMALL, small_run

MEMORY_BYTES = 1000


def setup_of(photos, **options):
    settings = resolve_settings("custom", {**SMALL, "data": photos, **options})
    return set_up(settings, torch.device("cpu"))


def forecast_der(photos, pace_by_depth, **options):
    setup = setup_of(photos, method="der", memory_per_class=4, **options)
    pace = Pace(pace_by_depth, declared=[StepCosts()] * len(setup.catalog.increments))
    method = setup.new_method()
    return forecast_tasks(setup, pace, method, first=0, first_task=setup.task(0), depth=0)


def task_pace(**training_pace):
    """Herding takes 0.01 s per photo, and evaluation 0.1 s."""
    entries = {"training": EntryPace(**training_pace), "herding": EntryPace(forward_s=0.01)}
    return TaskPace(entries, evaluation_s=0.1, also_evaluated_s=0, memory_bytes=MEMORY_BYTES)


def test_steps_that_slow_down_with_each_branch_until_a_joint_update(photos):
    paces = {0: task_pace(step_s=1), 1: task_pace(step_s=2), 3: task_pace(step_s=6)}
    tasks = forecast_der(photos, paces, increments="2,1,1,1,1", joint_update=4, engine="reference")

    # Each is epochs × steps × seconds per step + herding. A class has 8 training photos, which is
    # a batch. Half a batch counts as 5/8 of a step.
    expected_s = [
        6 * 2 * 1 + 0.16,
        5 * 2 * 2 + 0.08,
        5 * 2.625 * 4 + 0.08,
        5 * 3 * 6 + 0.08,
        6 * 6 * 1 + 0.48,
    ]
    assert [task.train_s for task in tasks] == pytest.approx(expected_s)
    assert tasks[1].overhead_s == pytest.approx(0.1 * (6 + 12))  # validation photos and exemplars


def test_a_cache_is_filled_once_unless_it_does_not_fit(photos):
    paces = {0: task_pace(step_s=1), 1: task_pace(step_s=1, forward_s=0.5, cached_bytes=1e6)}
    without_forwards_s = 10.08

    _, cached = forecast_der(photos, paces, increments="2,1", cache_mb=16)
    assert cached.train_s == pytest.approx(without_forwards_s + 2 * 16 * 0.5)  # 2 views
    assert cached.memory_bytes == pytest.approx(MEMORY_BYTES + 16e6)

    _, uncached = forecast_der(photos, paces, increments="2,1", cache_mb=15)
    assert uncached.train_s == pytest.approx(without_forwards_s + 5 * 16 * 0.5)  # 5 epochs
    assert uncached.memory_bytes == pytest.approx(MEMORY_BYTES)


def test_a_dry_run_prints_each_task_and_leaves_no_run(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(dry_run, "_SECONDS_EACH", 0.5)
    options = {"increments": [2, 1], "method": "der", "joint_update": "below:1"}
    with FakePlug(1, lambda _: 160) as plug:
        forecast = small_run(photos, dry_run=True, meter=plug.url, baseline_watts=60, **options)

    assert [task.classes for task in forecast.tasks] == [2, 3]
    assert forecast.net_kwh(36) == pytest.approx(0.001)
    assert "fall in accuracy" in forecast.caveats[0]
    assert not list(tmp_path.rglob("results.json"))
    print_forecast(forecast)
    assert "160.0 W under load and 60.0 W idle" in capsys.readouterr().out

    run = small_run(photos, **options)
    size_bytes = sum(path.stat().st_size for path in run.folder.rglob("*"))
    assert size_bytes < forecast.tasks[-1].disk_bytes < 2 * size_bytes


def test_ranpacs_solve_is_forecast_from_all_photos_so_far(photos, monkeypatch):
    monkeypatch.setattr("recil.experiments.pace._depths_to_time", lambda tasks, first: {})
    setup = setup_of(
        photos, method="ranpac", increments="1,1,1,2,1", method_settings="recursive=false"
    )
    pace = measure_pace(setup)
    expected_bytes = [8 * count * (10_000 + 4 * count) for count in (8, 16, 24, 40, 48)]
    assert [costs.working_bytes for costs in pace.declared] == expected_bytes
