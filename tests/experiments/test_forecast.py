from dataclasses import replace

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


def forecast(photos, by_depth, **options):
    given = {**SMALL, "data": photos, "method": "der", "memory_per_class": 4, **options}
    setup = set_up(resolve_settings("custom", given), torch.device("cpu"))
    pace = Pace(by_depth, [StepCosts()] * len(setup.catalog.increments))
    return forecast_tasks(setup, pace, setup.new_method(), 0, setup.task(0), 0)


def pace(**training):
    entries = {"training": EntryPace(**training), "herding": EntryPace(forward_s=0.01)}
    return TaskPace(entries, evaluation_s=0.1, also_evaluated_s=0, memory_bytes=1000)


@pytest.mark.rehearses
def test_steps_that_slow_down_with_each_branch_until_a_joint_update(photos):
    by_depth = {0: pace(step_s=1), 1: pace(step_s=2), 3: pace(step_s=6)}
    tasks = forecast(photos, by_depth, increments="2,1,1,1,1", joint_update=4, engine="reference")
    # A class has 8 training photos, which is a batch. The first task has 6 epochs, later ones 5.
    # Half a batch counts as 5/8 of a step.
    expected = [
        6 * 2 + 0.16,
        5 * 2 * 2 + 0.08,
        5 * 2.625 * 4 + 0.08,
        5 * 3 * 6 + 0.08,
        6 * 6 + 0.48,
    ]
    assert [task.train_s for task in tasks] == pytest.approx(expected)
    assert tasks[1].overhead_s == pytest.approx(0.1 * (6 + 12))


@pytest.mark.rehearses
def test_a_cache_is_filled_once_unless_it_does_not_fit(photos):
    cached = pace(step_s=1, forward_s=0.5, cached_bytes=1e6)
    by_depth = {0: replace(cached, entries=pace(step_s=1).entries), 1: cached}
    roomy, tight = (forecast(photos, by_depth, increments="2,1", cache_mb=mb)[1] for mb in (16, 15))
    assert (roomy.train_s, roomy.memory_bytes) == pytest.approx((10.08 + 2 * 16 * 0.5, 16_001_000))
    assert (tight.train_s, tight.memory_bytes) == pytest.approx((10.08 + 5 * 16 * 0.5, 1000))


def test_a_dry_run_prints_each_task_and_leaves_no_run(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(dry_run, "_SECONDS_EACH", 0.5)
    options = {"method": "der", "joint_update": "below:1"}
    with FakePlug(1, lambda _: 160) as plug:
        made = small_run(
            photos, [2, 1, 1], dry_run=True, meter=plug.url, baseline_watts=60, **options
        )
    assert [task.classes for task in made.tasks] == [2, 3, 4]
    assert made.net_kwh(36) == pytest.approx(0.001)
    print_forecast(made)
    assert "160.0 W under load and 60.0 W idle" in capsys.readouterr().out
    assert "fall in accuracy" in made.caveats[0]
    assert not list(tmp_path.rglob("results.json"))

    folder = small_run(photos, [2, 1, 1], **options).folder
    size_bytes = sum(path.stat().st_size for path in folder.rglob("*"))
    assert size_bytes < made.tasks[-1].disk_bytes < 2 * size_bytes


@pytest.mark.rehearses
def test_ranpacs_solve_is_forecast_from_all_photos_so_far(photos):
    given = {**SMALL, "data": photos, "method": "ranpac", "increments": "1,1,1,2,1"}
    given["method_settings"] = "recursive=false"
    pace = measure_pace(set_up(resolve_settings("custom", given), torch.device("cpu")))
    assert [step.working_bytes for step in pace.declared] == [
        8 * rows * (10_000 + 4 * rows) for rows in (8, 16, 24, 40, 48)
    ]
