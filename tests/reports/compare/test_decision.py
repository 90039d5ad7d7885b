"""Ties, what makes runs one setting, the bill, and the top of the report."""

from itertools import count
from pathlib import Path

import numpy as np
import pytest

import recil
from recil.config.comparison import CostSettings
from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.reports.compare.comparison import compare_results
from recil.reports.compare.decision import decide
from recil.reports.compare.finding import finding
from recil.reports.compare.gaps import accuracy_gap
from recil.reports.compare.tables import overview_table
from recil.runs.answers import VALIDATION, Answer, accuracy_of, save_answers
from recil.runs.folder import SPLIT, Run
from recil.runs.split_file import save_split
from recil.runs.summary import summarise
from tests.support.outputs import Page
from tests.support.results import in_no_folder, made_up, stored

FOLDERS = count()


def answered(
    hits, kwh=1, bursts=None, trained_on="old", scored_on="old", code="a", version="1", **options
):
    """A stored run of one task, which names the photos of `hits` correctly."""
    bursts = range(len(hits)) if bursts is None else bursts
    answers = [
        Answer(
            f"val/part0/{index}.png",
            "part0",
            "part0" if hit else "part1",
            0.9,
            int(burst),
            f"{scored_on}{index}",
        )
        for index, (hit, burst) in enumerate(zip(hits, bursts, strict=True))
    ]
    accuracy = accuracy_of(answers)
    results = made_up([accuracy.accuracy], [kwh], **options)
    results.tasks[0].metrics |= accuracy.as_metrics("accuracy/top1")
    results.environment |= {"method_sha256": code * 64, "version": version}
    run = Run(stored(results, f"runs/{next(FOLDERS)}"), results)
    save_answers(run.answers_file(0), {VALIDATION: answers})
    train = [Photo("train/part0/0.png", "part0", None, "train", trained_on)]
    val = [Photo(one.file, "part0", None, "val", one.digest) for one in answers]
    save_split(Catalog(None, ["part0", "part1"], [2], train, val), run.folder / SPLIT)
    return run


def right_on(start, stop, photos=100):
    return [start <= index < stop for index in range(photos)]


def compared(*runs, **settings):
    return compare_results(runs, CostSettings(**settings))


def test_a_gap_of_55_points_is_a_win_with_one_seed():
    text = finding(compared(answered(right_on(0, 90), 4, method="der"), answered(right_on(0, 35))))
    assert text[0].startswith("Choose der. It ends at 90.0% of 100 validation photos")
    assert text[1].startswith("der wins on accuracy")
    assert "one seed" not in " ".join(text)


def test_the_same_gap_is_a_win_or_a_tie_by_the_photos_that_differ():
    """8 photos that only one gets right are a lead. 28 against 20 are not."""
    best = answered(right_on(0, 78), 4, method="der")
    nested, crossed = answered(right_on(0, 70)), answered(right_on(28, 98))
    assert compared(best, nested).recommended.label == "der"
    tie = compared(best, crossed)
    assert tie.recommended.label == "podnet"
    assert "der and podnet tie on accuracy: der leads podnet by 8.0 points" in finding(tie)[1]


def test_a_lead_within_one_burst_is_a_tie():
    bursts = np.arange(100) // 10
    runs = answered(right_on(0, 80), 4, bursts, method="der"), answered(right_on(0, 70), 1, bursts)
    assert compared(*runs).recommended.label == "podnet"


@pytest.mark.parametrize(("other_seed", "is_clear"), [(71, True), (40, False)])
def test_a_lead_must_also_exceed_what_seeds_give(other_seed, is_clear):
    runs = [answered(right_on(0, right), method="der", seed=right) for right in (85, 86)]
    runs += [answered(right_on(0, right), seed=right) for right in (70, other_seed)]
    assert accuracy_gap(*compared(*runs).groups).is_clear == is_clear


@pytest.mark.parametrize(("kwh", "chosen"), [(1.04, "der"), (1.2, "podnet")])
def test_where_costs_are_equal_within_their_noise_accuracy_decides(kwh, chosen):
    runs = answered(right_on(0, 78), kwh, method="der"), answered(right_on(28, 98), 1)
    assert compared(*runs).recommended.label == chosen


def test_an_edited_method_file_is_another_setting():
    own = {"method": "/own.py:Own"}
    runs = [
        answered(right_on(0, 40), **own),
        answered(right_on(0, 90), code="b", version="2", **own),
    ]
    comparison = compared(*runs)
    averages = {one.label: one.summary("summary/accuracy_avg").mean for one in comparison.groups}
    assert averages == {"own.py:Own, code=bbbbbb": 90, "own.py:Own, code=aaaaaa": 40}
    assert recil.plan("runs", min_accuracy=80).best.accuracies == [90]


@pytest.mark.parametrize(("version", "settings"), [("1", 2), ("2", 1)])
def test_a_built_in_method_changes_by_an_edit_and_not_by_a_release(version, settings):
    runs = answered(right_on(0, 70)), answered(right_on(0, 72), code="b", version=version, seed=2)
    assert len(compared(*runs).groups) == settings


def test_other_training_photos_are_another_setting():
    comparison = compared(answered(right_on(0, 40)), answered(right_on(0, 90), trained_on="new"))
    assert [len(group.runs) for group in comparison.groups] == [1, 1]
    assert comparison.recommended.label.startswith("podnet, photos=")
    assert "trained on different photos" in comparison.caveats[0]


def test_other_validation_photos_name_no_winner_even_for_another_method():
    runs = answered(right_on(0, 40)), answered(right_on(0, 90), scored_on="new", method="der")
    assert "no best setting" in finding(compared(*runs))[0]
    with pytest.raises(recil.InputError, match="differ in validation photos"):
        recil.plan("runs", min_accuracy=80)


def test_the_same_photos_are_comparable_at_another_size_and_path():
    moved = answered(
        right_on(0, 90), trained_on="new", scored_on="new", image_size=96, data="/moved"
    )
    comparison = compared(answered(right_on(0, 40)), moved)
    assert (comparison.recommended.runs[0].id, comparison.caveats) == (moved.results.id, [])


def test_noise_below_the_baseline_lowers_no_total():
    results = made_up([80, 80, 80], [2, 1, 1])
    results.tasks[1].metrics["energy/net_kwh"] = -0.5  # as an older release stored it
    assert summarise(results)["summary/energy_net_kwh"] == 3
    comparison = compared(*in_no_folder([results]))
    assert comparison.total(comparison.groups[0]).mean == 3


def test_a_total_within_the_baselines_noise_is_too_small_to_measure():
    """100 s at 5% of 60 W are 0.083 Wh."""
    runs = [made_up([80], [1], method=method) for method in ("der", "podnet")]
    for results, wh in zip(runs, (0.08, 0.09), strict=True):
        results.tasks[0].metrics["energy/net_kwh"] = wh / 1000
    comparison = compared(*in_no_folder(runs))
    table = overview_table(comparison)
    column = table.headings.index("Net energy")
    assert [row[column] for row in table.rows] == ["too small to measure", "0.0900 Wh"]
    assert comparison.cost.name == "flops"


def test_a_column_has_one_unit():
    runs = made_up([90], [1.53], method="der"), made_up([80], [0.037])
    table = overview_table(compared(*in_no_folder(runs)))
    columns = dict(zip(table.headings, zip(*table.rows, strict=True), strict=True))
    assert columns["Training time"] == ("153 s", "3.70 s")
    assert columns["Training FLOPs"] == ("1,530 GFLOP", "37.0 GFLOP")


def test_a_years_cost_by_hand():
    """73 updates of 2 kWh, and 365 days of a million predictions of a millionth of a kWh."""
    results = made_up([80, 70, 60], [9, 1, 3], prediction_j=3.6)
    settings = {"days_per_task": 5, "predictions_per_day": 1e6, "price_per_kwh": 0.3}
    comparison = compared(*in_no_folder([results]), **settings)
    assert decide(comparison).yearly.figure == "511 kWh, 153.30 EUR"
    assert "over 3 tasks and 15 days of 1,000,000 predictions" in finding(comparison)[1]


def test_the_report_opens_with_the_decision():
    stored(made_up([80, 70, 75], [9, 1, 3], updates=[2], source="simulated"), "run")
    opening = Page(recil.compare("run", out=Path("report")).page).text.partition("Why")[0]
    for words in (
        "podnet ends at 75.0%",
        "104 kWh, 26.07 EUR",
        "The price is assumed",
        "Retrained at task 2",
    ):
        assert words in opening
    assert (
        "Keep in mind: Energy is simulated, not measured. For a real bill, give --meter a"
        in opening
    )


def test_a_wide_gap_is_no_tie_even_if_the_photos_cannot_prove_it():
    bursts = np.arange(100) // 25
    runs = answered(right_on(0, 100), 4, bursts, method="der"), answered(right_on(0, 25), 1, bursts)
    text = finding(compared(*runs))
    assert text[0].startswith("Choose der.")
    assert "too few or too alike to prove it" in text[1]


def test_of_equal_settings_the_one_with_less_work_is_chosen():
    runs = answered(right_on(0, 70), 1.01, method="der"), answered(right_on(0, 70), 1)
    assert compared(*runs).recommended.label == compared(*runs[::-1]).recommended.label == "podnet"
