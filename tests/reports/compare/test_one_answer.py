"""`compare` and `plan` agree, and let neither noise nor undertraining choose for them."""

import random
import re

import pytest

from recil.config.comparison import CostSettings
from recil.reports.compare.comparison import compare_results
from recil.reports.compare.wording import finding, recommendation
from tests.support.comparisons import comparison_of, parse_command, plan_of
from tests.support.fake_plug import FakePlug
from tests.support.results import made_up_results
from tests.support.runs import small_run


def order_free_run(kwh, **options):
    return made_up_results([90, 88, 86], kwh, method="layer-lda", **options)


def sorted_totals(comparison):
    return sorted(comparison.total(group).mean for group in comparison.groups)


def test_noisy_windows_of_use_never_make_an_order_free_method_retrain():
    runs = [
        order_free_run([1e-4, 1e-4, 1e-4], prediction_j=2.1),
        order_free_run([1e-4, 1e-4, 3e-4], prediction_j=1.0, updates=[2]),
        order_free_run([1e-4, 2e-4, 3e-4], prediction_j=0.9, updates=[1, 2]),
    ]
    comparison = comparison_of(runs, predictions_per_day=5000)
    assert not comparison.recommended.retrains

    # Each is charged their mean of 4/3 J, for 5,000 predictions on 21 days.
    use_kwh = 4 / 3 * 5000 * 21 / 3.6e6
    expected_totals = [use_kwh + training_kwh for training_kwh in (3e-4, 5e-4, 6e-4)]
    assert sorted_totals(comparison) == pytest.approx(expected_totals)
    assert plan_of(runs, min_accuracy=80, predictions_per_day=5000).best.updates == ()


def test_other_networks_keep_their_own_energy_of_use():
    runs = [
        order_free_run([0.1] * 3, prediction_j=2),
        order_free_run([0.1] * 3, prediction_j=1, image_size=64),
    ]
    low_kwh, high_kwh = sorted_totals(comparison_of(runs, predictions_per_day=5000))
    training_kwh = 0.3
    assert (high_kwh - training_kwh) / (low_kwh - training_kwh) == pytest.approx(2)


@pytest.mark.parametrize(
    ("change", "choice_count", "planned_accuracy"),
    [({"cache_mb": 1}, 2, 90.5), ({"batch_size": 64}, 1, 90)],
)
def test_a_measured_gap_counts_only_if_the_work_differs(change, choice_count, planned_accuracy):
    usual = made_up_results([90, 90], [1, 1])
    changed = made_up_results([90, 90.5], [1, 1], **change)
    changed.tasks[1].metrics["energy/net_kwh"] = 3
    assert len(comparison_of([usual, changed]).choices) == choice_count
    assert plan_of([usual, changed], min_accuracy=80).best.accuracies[-1] == planned_accuracy


def test_a_win_over_undertrained_rivals_says_so_and_gives_a_command():
    winner = made_up_results([90, 85], [1, 1], method="layer-lda")
    rival = made_up_results([60, 50], [1, 1], method="der")
    rival.tasks[1].diagnosis = {"training accuracy": "the model is undertrained"}
    comparison = comparison_of([winner, rival])
    assert "But der was undertrained" in recommendation(comparison)

    (command,) = re.findall("twice as long: `(.*?)`", " ".join(finding(comparison)))
    subcommand, options = parse_command(command)
    assert subcommand == "sweep"
    assert options["method"] == "der"
    assert options["epoch_scale"] == "0.2"


def noisy_watts(unix_s):
    """Return 40 W over idle, with noise that changes every half second."""
    return random.Random(int(2 * unix_s)).gauss(100, 4)


@pytest.mark.slow
def test_ten_comparisons_of_two_equal_settings_name_a_winner_at_most_once(photos):
    """The settings differ in a cache that neither uses."""
    winner_count = 0
    with FakePlug(2, noisy_watts) as plug:
        options = {"method": "replay", "epoch_scale": 0.1, "meter": plug.url, "baseline_watts": 60}
        for _ in range(10):
            runs = [small_run(photos, [6], cache_mb=size_mb, **options) for size_mb in (1, 2)]
            comparison = compare_results(runs, CostSettings(cost="energy"))
            assert len(comparison.groups) == 2
            if len(comparison.choices) == 1:
                winner_count += 1
    assert winner_count <= 1
