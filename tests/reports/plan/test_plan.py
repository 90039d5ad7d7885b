"""What a plan chooses and says, and whether its command does what it forecasts."""

from pathlib import Path

import numpy as np
import pytest

import recil
from recil.config.resolve import resolve_settings
from recil.config.schedules import JointUpdates
from recil.errors import InputError
from recil.methods.podnet import PodNet
from recil.reports.plan.schedule import Retraining
from recil.reports.plan.search import standing_rules
from recil.reports.plan.wording import verdict
from recil.reports.terminal.comparison import print_plan
from recil.runs.folder import Run
from recil.training.method_lookup import method_settings_for
from tests.support.comparisons import parse_command, plan_of
from tests.support.outputs import Page, is_drawn_figure, read_csv
from tests.support.results import made_up_results, stored
from tests.support.runs import series, small_run


def decaying_run(updates=(), task_count=12, **options):
    """Return a run whose accuracy falls by 1 point a task, and 4 more since the last joint task.

    An incremental task takes 1 kWh, and a joint one 2 kWh plus its number.
    """
    accuracies = []
    kwh = []
    start = 0
    for task in range(task_count):
        if task in updates:
            start = task
        accuracies.append(90 - task - 4 * (task - start))
        kwh.append(2.0 + task if task == start else 1.0)
    return made_up_results(accuracies, kwh, updates=updates, **options)


def runs_with_every_start():
    """Return runs of 8 tasks that leave nothing to forecast."""
    with_one_update = [decaying_run([task], task_count=8) for task in range(1, 8)]
    return [decaying_run(task_count=8), *with_one_update]


def test_forecasts_are_near_the_truth_and_are_labelled():
    plan = plan_of([decaying_run(), decaying_run([4, 8])], min_accuracy=72)
    best = plan.best
    truth = decaying_run(best.updates)
    true_accuracies = [task.metrics["accuracy/top1"] for task in truth.tasks]

    assert not all(best.is_measured)
    assert best.accuracies == pytest.approx(true_accuracies, abs=2)
    assert best.cost == pytest.approx(truth.summary["summary/energy_net_kwh"])
    deviations = best.by_task(best.segments.accuracy_sd)
    assert list(deviations == 0) == best.is_measured
    assert "partly forecast" in " ".join(verdict(plan))


def test_a_forecast_must_clear_the_target_by_its_margin():
    runs = [decaying_run(), decaying_run([4, 8])]
    bold = plan_of(runs, min_accuracy=72, margin=0).best
    careful = plan_of(runs, min_accuracy=72, margin=3).best
    assert careful.cost > bold.cost
    deviations = careful.by_task(careful.segments.accuracy_sd)
    assert min(np.array(careful.accuracies) - 3 * deviations) >= 72


def test_the_standing_rule_leads_the_verdict():
    plan = plan_of(runs_with_every_start(), min_accuracy=70)
    assert str(plan.best_rule.rule) == "every:4"
    assert plan.best_rule.cost == 2 + 6 + 6
    assert verdict(plan)[0].startswith("podnet, retrained every 4 tasks, holds 70% at every task")
    assert plan.retraining_always(plan.best).cost == sum(range(2, 10))


def test_an_exact_schedule_retrains_only_where_it_must():
    """For 78%, tasks up to 4 may be two after an update, and later ones only one."""
    plan = plan_of(runs_with_every_start(), min_accuracy=78)
    assert plan.best.updates == (1, 4, 6)
    assert plan.best.cost == 2 + 3 + 6 + 8 + 4


def test_a_below_rule_fires_after_the_task_that_fell_below():
    (segments,) = plan_of(runs_with_every_start(), min_accuracy=75).segments
    below_80 = Retraining(segments, JointUpdates(below_percent=80))
    assert below_80.updates == (4, 7)
    assert below_80.accuracies == [90, 85, 80, 75, 86, 81, 76, 83]

    (offered,) = [schedule for schedule in standing_rules(segments) if schedule.updates == (4, 7)]
    assert str(offered.rule) == "below:78"  # the middle of 76.5 to 80


def test_with_test_photos_a_below_rule_still_acts_on_the_validation_accuracy():
    runs = runs_with_every_start()
    for run in runs:
        for task in run.tasks:
            task.metrics["accuracy/test"] = task.metrics["accuracy/top1"] - 20
    (segments,) = plan_of(runs, min_accuracy=50).segments
    below_80 = Retraining(segments, JointUpdates(below_percent=80))
    assert below_80.updates == (4, 7)
    assert below_80.accuracies == [70, 65, 60, 55, 66, 61, 56, 63]


def test_the_cheaper_method_is_chosen_until_it_cannot_hold_the_target():
    runs = [decaying_run(), made_up_results([90] * 12, [9] * 12, method="joint")]
    assert plan_of(runs, min_accuracy=30).best.label == "podnet"

    plan = plan_of(runs, min_accuracy=50)
    assert plan.best_rule.label == "joint"
    assert str(plan.best_rule.rule) == "every:1"
    assert "No run of podnet has a joint update" in plan.caveats[0]


def test_it_says_plainly_when_nothing_meets_the_target():
    too_accurate = plan_of([decaying_run()], min_accuracy=60)
    assert verdict(too_accurate)[0] == "No schedule that the runs cover holds 60% at every task."

    too_cheap = plan_of([decaying_run()], budget_kwh=12)
    assert verdict(too_cheap) == [
        "No schedule that the runs cover stays within 12.00 kWh.",
        "The nearest is podnet, with no retraining tried: 35.0% at the lowest, "
        "for 13.0 kWh (net energy over 12 tasks, from the runs).",
    ]


def test_never_retrained_is_said_only_if_retraining_was_tried():
    untried = verdict(plan_of([decaying_run()], min_accuracy=30))
    assert untried[0].startswith("podnet, with no retraining tried, holds 30%")
    assert "No exact schedule does better." not in untried

    tried = verdict(plan_of([decaying_run(), decaying_run([4])], min_accuracy=30))
    assert tried[0].startswith("podnet, never retrained, holds 30%")


@pytest.mark.parametrize(
    ("replay_j", "flags", "chosen"),
    [
        (2.16, [], "replay"),
        (2.6, ["other programs used the CPU, and their energy is included"], "replay"),
        (2.6, [], "ranpac"),
    ],
)
def test_no_accuracy_is_given_up_for_a_saving_within_the_noise(replay_j, flags, chosen):
    runs = [
        made_up_results(
            [90, 82.3], [1e-4] * 2, method="ranpac", pretrained=True, prediction_j=2.05
        ),
        made_up_results(
            [90, 90], [1e-3] * 2, method="replay", image_size=230, prediction_j=replay_j
        ),
    ]
    for run in runs:
        run.inference.seconds = 10
        run.inference.flags = flags
    plan = plan_of(runs, min_accuracy=80, predictions_per_day=20_000)
    assert plan.cost.name == "energy"
    assert plan.best.label == chosen
    assert plan.best_rule.label == chosen


def test_runs_of_unlike_tasks_are_refused():
    with pytest.raises(InputError, match="differ in increments"):
        plan_of([decaying_run(), decaying_run(task_count=5)], min_accuracy=10)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({}, "needs a target"),
        ({"min_accuracy": 0.8}, "min_accuracy"),
        ({"budget_kwh": 1}, "no run has recorded it"),
    ],
)
def test_a_target_that_cannot_be_planned_for_is_refused(target, words):
    unmetered = stored(decaying_run(source=None), "run")
    with pytest.raises(InputError, match=words):
        recil.plan(unmetered, **target)


def test_a_plan_is_printed_and_written_with_its_rules_command_and_figure(capsys):
    stored(made_up_results([90, 80], [1, 1]), "runs/podnet")
    stored(made_up_results([90, 70], [1, 0.5], method="der"), "runs/der")

    plan = recil.plan("runs", min_accuracy=60, out="plan")
    print_plan(plan, Path("plan/plan.html"))

    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 10
    assert lines[-1] == f"Next, run it: {plan.best_rule.command}"
    assert "best of several on the validation photos" in Page(Path("plan/plan.html")).text
    assert "the cheapest that reaches it" in Page(Path("plan/plan.html")).text
    assert read_csv(Path("plan/plan.csv"))[0]["command"] == plan.best_rule.command
    assert is_drawn_figure(Path("plan/plan.png"))
    assert is_drawn_figure(Path("plan/plan.pdf"))


@pytest.mark.slow
def test_a_plan_from_real_runs_predicts_its_own_command_exactly(photos):
    options = {"method": "replay", "method_settings": {"imprint": True, "later.milestones": "[]"}}
    for update in ("none", "1", "2"):
        small_run(photos, "2,2,2", joint_update=update, out=f"runs/{update}", **options)
    plan = recil.plan("runs", min_accuracy=1, cost="flops")
    always = plan.retraining_always(plan.best)  # which no run has followed

    _, command_options = parse_command(always.command)
    run = recil.run(**command_options)

    assert series(run, "accuracy/top1") == always.accuracies
    assert sum(series(run, "flops/train")) == always.cost
    expected_to_differ = {"joint_update": None, "out": None}
    assert run.results.settings | expected_to_differ == plan.runs[0].settings | expected_to_differ


@pytest.mark.parametrize(
    "method_settings",
    [
        {},
        {"main": {"epochs": 40, "optimiser": "adamw", "lr": 0.001}},
        {"spatial_weight": 2.0, "main": {"milestones": []}},
    ],
)
def test_a_plans_command_keeps_the_settings_of_an_old_run(method_settings):
    """The run is from before the profile `practical` changed PODNet's defaults and its weights."""
    results = decaying_run()
    results.format_version = 1
    results.settings["method_settings"] = method_settings
    del results.settings["resnet18_weights"]
    migrated = Run.open(stored(results, "run")).results

    _, options = parse_command(plan_of([migrated], min_accuracy=1).best.command)

    settings = resolve_settings(options.pop("experiment"), options)
    assert settings.resnet18_weights == "a1_in1k"
    assert method_settings_for(PodNet, settings) == PodNet.Settings.with_changes(method_settings)
