"""Tracked runs beside recil's own in `compare` and `plan`."""

import csv
from pathlib import Path

import pytest

import recil
from recil.config.comparison import CostSettings
from recil.reports.compare.comparison import compare_results
from recil.runs.folder import Run
from tests.support.results import made_up_results, runs_without_folder, stored

NOW_S = 1_800_000_000


def tracked(method, accuracies, task_s=10, classes=2, **options):
    with recil.track(method, meter="none", **options) as run:
        for number, accuracy in enumerate(accuracies):
            run.start_task(classes, unix_s=NOW_S + 100 * number)
            run.end_task(unix_s=NOW_S + 100 * number + task_s)
            run.log(accuracy=accuracy)
    return Run.open(run.folder)


def built_in(**options):
    (run,) = runs_without_folder([made_up_results([90, 70], [1, 1], source=None, **options)])
    return run


def compare(*runs):
    return compare_results(runs, CostSettings())


def test_a_report_sets_them_side_by_side_and_says_what_it_cannot_know():
    folders = [
        stored(built_in().results, "podnet"),
        tracked("<b>mine</b>", [99, 97], data="photos", seed=1).folder,
        tracked("<b>mine</b>", [97, 95], data="photos", seed=2, params={"seed": 2}).folder,
        tracked("energy-only", [None]).folder,
    ]
    report = recil.compare(*folders, out="report")

    with Path("report/summary.csv").open(encoding="utf-8-sig") as file:
        mine, podnet = csv.DictReader(file)
    assert mine["runs"] == "2"
    assert float(mine["accuracy_avg"]) == 97
    assert float(mine["time_train_s"]) == 20
    assert mine["flops_train"] == ""
    assert podnet["setting"] == "podnet"
    assert report.finding.startswith("Choose <b>mine</b>.")
    caveats = " ".join(report.comparison.caveats)
    assert "ranked by training time instead of energy" in caveats
    assert "recil has only metered <b>mine</b>" in caveats
    assert "Not logged for <b>mine</b>: training FLOPs" in caveats
    assert "a tracked task has no logged accuracy: energy-only" in caveats
    assert "<b>mine</b>" not in report.page.read_text()


def test_a_tracked_method_is_not_merged_with_the_built_in_one_of_its_name():
    labels = [group.label for group in compare(built_in(), tracked("podnet", [60, 50])).groups]
    assert labels == ["podnet, trained_by=recil", "podnet, trained_by=user"]


def test_hyperparameters_tell_runs_apart():
    runs = [tracked("mine", [90, 100 * lr], params={"lr": lr, "wd": 0}) for lr in (0.5, 0.1)]
    assert [group.label for group in compare(*runs).groups] == ["mine, lr=0.5", "mine, lr=0.1"]


@pytest.mark.parametrize(
    ("options", "accuracies", "difference"),
    [
        ({"data": "cifar100"}, [90, 80], "data"),
        ({"classes": 5}, [90, 80], "increments"),
        ({"classes": None}, [90, 80, 70], "their number of tasks"),
        ({"classes": None}, [90, 80], None),
    ],
)
def test_runs_with_other_tasks_are_not_ranked(options, accuracies, difference):
    comparison = compare(built_in(), tracked("mine", accuracies, **options))
    assert (comparison.recommended is None) == bool(difference)
    assert not difference or f"differ in {difference}," in comparison.caveats[0]


def test_a_plan_leaves_them_out():
    mine = tracked("mine", [99, 99]).folder
    plan = recil.plan(stored(built_in().results, "podnet"), mine, min_accuracy=50)
    assert plan.best.group.method == "podnet"
    assert any("only tracked: mine" in caveat for caveat in plan.caveats)
    with pytest.raises(recil.InputError, match="only tracked"):
        recil.plan(mine, min_accuracy=50)


@pytest.mark.parametrize("command", [recil.resume, recil.update, recil.rollback, recil.explain])
def test_a_command_that_needs_the_photos_says_so(command):
    with pytest.raises(recil.InputError, match="trained by your own code"):
        command(tracked("mine", [90]).folder)
