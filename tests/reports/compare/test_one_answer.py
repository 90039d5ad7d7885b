"""`sweep`, `compare` and `plan` agree, state their rules, and do not let noise choose."""

import random
import shlex
from pathlib import Path

import pytest

import recil
from recil.cli.main import overview
from recil.config.comparison import CostSettings
from recil.reports.compare.comparison import compare_results
from recil.reports.compare.finding import recommendation
from tests.support.fake_plug import FakePlug
from tests.support.results import made_up, stored
from tests.support.runs import small_run

IN_USE = {"predictions_per_day": 5000}


def folders(*all_results):
    return [stored(one, f"runs/{at}") for at, one in enumerate(all_results)]


def order_free(prediction_j, kwh, **options):
    return made_up([90, 88, 86], kwh, method="layer-lda", prediction_j=prediction_j, **options)


def test_noisy_windows_of_use_never_make_an_order_free_method_retrain():
    runs = folders(
        order_free(2.1, [1e-4] * 3),
        order_free(1.0, [1e-4, 1e-4, 3e-4], updates=[2]),
        order_free(0.9, [1e-4, 2e-4, 3e-4], updates=[1, 2]),
    )
    comparison = recil.compare(*runs, **IN_USE).comparison
    assert not comparison.recommended.retrains
    totals = sorted(comparison.total(group).mean for group in comparison.groups)
    # Each is charged 4/3 J for 5,000 predictions on 21 days.
    use_kwh = 4 / 3 * 5000 * 21 / 3.6e6
    assert totals == pytest.approx([use_kwh + training for training in (3e-4, 5e-4, 6e-4)])
    assert not recil.plan(*runs, min_accuracy=80, **IN_USE).best.updates


def test_other_networks_keep_their_own_energy_of_use():
    runs = folders(order_free(2, [0.1] * 3), order_free(1, [0.1] * 3, image_size=64))
    comparison = recil.compare(*runs, **IN_USE).comparison
    low, high = sorted(comparison.total(group).mean - 0.3 for group in comparison.groups)
    assert high / low == pytest.approx(2)


def test_the_pages_state_the_rules():
    runs = folders(made_up([90, 80], [1, 1]), made_up([90, 70], [1, 0.5], method="der"))
    assert "over 10 points is never a tie" in recil.compare(*runs).page.read_text()
    recil.plan(*runs, min_accuracy=60, out="plan")
    assert "the cheapest that reaches it" in Path("plan/plan.html").read_text()


def test_the_bill_has_the_idle_workstation_and_the_wrong_answers():
    runs = folders(made_up([95, 90], [1, 1]))
    assert "60 W for 24 hours a day would add 526 kWh" in recil.compare(*runs).page.read_text()
    prices = {"price_per_kwh": 0.5, "hours_per_day": 10, "price_per_error": 0.02}
    page = recil.compare(*runs, predictions_per_day=100, cost="flops", **prices).page.read_text()
    # 60 W × 10 h × 365, and a tenth of 36,500 answers.
    assert "at 60 W for 10 hours a day: 219 kWh" in page
    assert "3,650 wrong answers, at the last accuracy: 73.00" in page


def test_a_win_over_undertrained_rivals_says_so_and_gives_a_command():
    rival = made_up([60, 50], [1, 1], method="der")
    rival.tasks[1].diagnosis = {"training accuracy": "the model is undertrained"}
    report = recil.compare(*folders(made_up([90, 85], [1, 1], method="layer-lda"), rival))
    assert "But der was undertrained" in recommendation(report.comparison)
    _, name, *words = shlex.split(report.finding.split("twice as long: `")[1].split("`")[0])
    options = overview.commands[name].make_context(name, words).params
    assert (name, options["method"], options["epoch_scale"]) == ("sweep", "der", "0.2")


def noisy_watts(unix_s):
    """Return 40 W over idle, with noise that changes every half second."""
    return random.Random(int(2 * unix_s)).gauss(100, 4)


@pytest.mark.slow
def test_ten_comparisons_of_two_equal_settings_name_a_winner_at_most_once(photos):
    """The settings differ in a cache that neither uses."""
    settings, winners = CostSettings(cost="energy"), 0
    with FakePlug(2, noisy_watts) as plug:
        options = {"method": "replay", "epoch_scale": 0.1, "meter": plug.url, "baseline_watts": 60}
        for _ in range(10):
            runs = [small_run(photos, [6], cache_mb=size, **options) for size in (1, 2)]
            comparison = compare_results(runs, settings)
            assert len(comparison.groups) == 2
            winners += len(comparison.choices) == 1
    assert winners <= 1


@pytest.mark.parametrize(
    ("other", "choices", "planned_accuracy"),
    [({"cache_mb": 1}, 2, 90.5), ({"batch_size": 64}, 1, 90)],
)
def test_a_measured_gap_counts_only_if_the_work_differs(other, choices, planned_accuracy):
    runs = [made_up([90, 90], [1, 1]), made_up([90, 90.5], [1, 1], **other)]
    runs[1].tasks[1].metrics["energy/net_kwh"] = 3
    stored_runs = folders(*runs)
    assert len(recil.compare(*stored_runs).comparison.choices) == choices
    assert recil.plan(*stored_runs, min_accuracy=80).best.accuracies[-1] == planned_accuracy
