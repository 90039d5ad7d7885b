import csv
import shlex
from pathlib import Path

import numpy as np
import pytest

import recil
from recil.cli.main import overview
from recil.config.comparison import PlanSettings
from recil.config.resolve import resolve_settings
from recil.config.schedules import JointUpdates
from recil.errors import InputError
from recil.methods.podnet import PodNet
from recil.reports.plan.choice import make_plan
from recil.reports.plan.schedule import Retraining, standing_rules
from recil.reports.plan.wording import verdict
from recil.reports.terminal.comparison import print_plan
from recil.training.method_lookup import method_settings_for
from tests.support.results import in_no_folder, made_up, stored
from tests.support.runs import series, small_run


def decaying(updates, tasks=12, **options):
    """Accuracy falls by 4 points a task since the last update. An update costs by the classes."""
    starts = [max(s for s in (0, *updates) if s <= task) for task in range(tasks)]
    accuracies = [90 - task - 4 * (task - start) for task, start in enumerate(starts)]
    kwh = [2.0 + task if task == start else 1.0 for task, start in enumerate(starts)]
    return made_up(accuracies, kwh, updates=updates, **options)


def planned(runs, **target):
    return make_plan(in_no_folder(runs), PlanSettings(**target))


def test_forecasts_are_near_the_truth_and_are_labelled():
    plan = planned([decaying(()), decaying((4, 8))], min_accuracy=72)
    truth = decaying(plan.best.updates)
    assert not all(plan.best.is_measured)
    assert plan.best.accuracies == pytest.approx(
        [task.metrics["accuracy/top1"] for task in truth.tasks], abs=2
    )
    assert plan.best.cost == pytest.approx(truth.summary["summary/energy_net_kwh"])
    deviations = plan.best.along(plan.best.segments.accuracy_sd)
    assert list(deviations == 0) == plan.best.is_measured
    assert "partly forecast" in " ".join(verdict(plan))


def test_a_forecast_must_clear_the_target_by_its_margin():
    runs = [decaying(()), decaying((4, 8))]
    bold, careful = (planned(runs, min_accuracy=72, margin=margin).best for margin in (0, 3))
    assert careful.cost > bold.cost
    sd = careful.along(careful.segments.accuracy_sd)
    assert min(np.array(careful.accuracies) - 3 * sd) >= 72


def test_the_standing_rule_leads_and_the_exact_schedule_is_cheaper():
    """For 78%, tasks up to 4 may be two after an update, and later ones only one."""
    runs = [decaying(updates, tasks=8) for updates in [(), *((task,) for task in range(1, 8))]]
    plan = planned(runs, min_accuracy=70)
    assert (str(plan.best_rule.rule), plan.best_rule.cost) == ("every:4", 2 + 6 + 6)
    assert verdict(plan)[0].startswith("podnet, retrained every 4 tasks, holds 70% at every task")
    assert plan.retraining_always(plan.best).cost == sum(range(2, 10))
    plan = planned(runs, min_accuracy=78)
    assert (plan.best.updates, plan.best.cost) == ((1, 4, 6), 2 + 3 + 6 + 8 + 4)


def test_a_below_rule_fires_after_the_task_that_fell_below():
    runs = [decaying(updates, tasks=8) for updates in [(), *((task,) for task in range(1, 8))]]
    (segments,) = planned(runs, min_accuracy=75).segments
    rule = Retraining(segments, JointUpdates(below_percent=80))
    assert (rule.updates, rule.accuracies) == ((4, 7), [90, 85, 80, 75, 86, 81, 76, 83])
    (chosen,) = [one.rule for one in standing_rules(segments) if one.updates == (4, 7)]
    assert str(chosen) == "below:78"  # the middle of 76.5 to 80


def test_the_cheaper_method_is_chosen_until_it_cannot_hold_the_target():
    runs = [decaying(()), made_up([90] * 12, [9] * 12, method="joint")]
    assert planned(runs, min_accuracy=30).best.label == "podnet"
    plan = planned(runs, min_accuracy=50)
    assert (plan.best_rule.label, str(plan.best_rule.rule)) == ("joint", "every:1")
    assert "No run of podnet has a joint update" in plan.caveats[0]


def test_it_says_plainly_when_nothing_meets_the_target():
    runs = [decaying(())]
    missed = verdict(planned(runs, min_accuracy=60))[0]
    assert missed == "No schedule that the runs cover holds 60% at every task."
    assert verdict(planned(runs, budget_kwh=12)) == [
        "No schedule that the runs cover stays within 12.00 kWh.",
        "The nearest is podnet, with no retraining tried: 35.0% at the lowest, "
        "for 13.0 kWh (net energy over 12 tasks, from the runs).",
    ]


def test_never_retrained_is_said_only_if_retraining_was_tried():
    untried, tried = (
        planned(runs, min_accuracy=30) for runs in ([decaying(())], [decaying(()), decaying((4,))])
    )
    assert verdict(untried)[0].startswith("podnet, with no retraining tried, holds 30%")
    assert "No exact schedule does better." not in verdict(untried)
    assert verdict(tried)[0].startswith("podnet, never retrained, holds 30%")


@pytest.mark.parametrize(
    ("joules", "flags", "chosen"),
    [
        (2.16, [], "replay"),
        (2.6, ["other programs used the CPU, and their energy is included"], "replay"),
        (2.6, [], "ranpac"),
    ],
)
def test_no_accuracy_is_given_up_for_a_saving_within_the_noise(joules, flags, chosen):
    runs = [
        made_up([90, 82.3], [1e-4] * 2, method="ranpac", pretrained=True, prediction_j=2.05),
        made_up([90, 90], [1e-3] * 2, method="replay", image_size=230, prediction_j=joules),
    ]
    for run in runs:
        run.inference.seconds, run.inference.flags = 10, flags
    plan = planned(runs, min_accuracy=80, predictions_per_day=20_000)
    assert (plan.cost.name, plan.best.label, plan.best_rule.label) == ("energy", chosen, chosen)


def test_with_test_photos_a_below_rule_still_acts_on_the_validation_accuracy():
    runs = [decaying(updates, tasks=8) for updates in [(), *((task,) for task in range(1, 8))]]
    for task in (task for run in runs for task in run.tasks):
        task.metrics["accuracy/test"] = task.metrics["accuracy/top1"] - 20
    (segments,) = planned(runs, min_accuracy=50).segments
    rule = Retraining(segments, JointUpdates(below_percent=80))
    assert (rule.updates, rule.accuracies) == ((4, 7), [70, 65, 60, 55, 66, 61, 56, 63])


def test_runs_of_unlike_tasks_are_refused():
    with pytest.raises(InputError, match="differ in increments"):
        planned([decaying(()), decaying((), tasks=5)], min_accuracy=10)


def options_of_command(retraining):
    _, name, *words = shlex.split(retraining.command)
    options = overview.commands[name].make_context(name, words).params
    return {option: value for option, value in options.items() if value is not None}


def test_a_plan_from_real_runs_predicts_its_own_command_exactly(photos, capsys):
    own = {"spatial_weight": 2, "main.milestones": "[]"}
    for update in ("none", "1", "2"):
        small_run(photos, "2,2,2", joint_update=update, method_settings=own, out=f"runs/{update}")
    plan = recil.plan("runs", min_accuracy=1, cost="flops", out="plan")
    print_plan(plan)
    assert "best of several on the validation photos" in capsys.readouterr().out
    with Path("plan/plan.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["command"] == plan.best_rule.command

    always = plan.retraining_always(plan.best)  # which no run has followed
    run = recil.run(**options_of_command(always))
    assert series(run, "accuracy/top1") == always.accuracies
    assert sum(series(run, "flops/train")) == always.cost
    unlike = {"joint_update": "", "out": ""}
    assert run.results.settings | unlike == plan.runs[0].settings | unlike


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({}, "needs a target"),
        ({"min_accuracy": 0.8}, "min_accuracy"),
        ({"budget_kwh": 1}, "no run has recorded it"),
    ],
)
def test_a_target_that_cannot_be_planned_for_is_refused(target, words):
    with pytest.raises(InputError, match=words):
        recil.plan(stored(decaying((), source=None), "run"), **target)


@pytest.mark.parametrize("own", [{}, {"main": {"epochs": 40, "optimiser": "adamw", "lr": 0.001}}])
def test_a_plans_command_keeps_the_recipe_that_its_runs_recorded(own):
    """With no settings of its own, it is a run from before `practical` was tuned."""
    run = decaying(())
    run.settings["method_settings"] = own
    del run.settings["resnet18_weights"]
    options = options_of_command(planned([run], min_accuracy=1).best)
    settings = resolve_settings(options.pop("experiment"), options)
    assert settings.resnet18_weights == "a1_in1k"
    assert method_settings_for(PodNet, settings) == PodNet.Settings.with_changes(own)
