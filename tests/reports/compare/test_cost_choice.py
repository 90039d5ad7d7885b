"""Where energy is too noisy to rank by, every command ranks by FLOPs, and says so."""

import pytest

from recil.energy.metering import FEW_READINGS_FLAG
from recil.errors import InputError
from recil.reports.compare.wording import recommendation
from tests.support.comparisons import comparison_of, plan_of
from tests.support.results import made_up_results

NOISY = "The runs are ranked by FLOPs instead of energy: it is too noisy to tell icarl from"


def run_of(method, gflop, kwh, accuracy=80, is_noisy=True):
    results = made_up_results([accuracy], [kwh], method=method)
    results.tasks[0].metrics["flops/train"] = gflop * 1e9
    results.tasks[0].flags = [FEW_READINGS_FLAG] if is_noisy else []
    return results


def three_methods(**options):
    return [
        run_of("icarl", 74, 1.0, **options),
        run_of("der", 76, 1.02, **options),
        run_of("replay", 50, 1.04, **options),
    ]


def test_noise_does_not_tie_what_flops_tell_apart():
    comparison = comparison_of(three_methods())
    assert recommendation(comparison).startswith("Choose replay. ")
    assert comparison.caveats[0].startswith(NOISY)

    plan = plan_of(three_methods(), min_accuracy=70)
    assert plan.recommended.group.method == "replay"
    assert any(caveat.startswith(NOISY) for caveat in plan.caveats)


def test_well_metered_energy_ranks_whatever_the_flops_and_all_choices_are_on_the_front():
    comparison = comparison_of(three_methods(is_noisy=False))
    assert comparison.cost.name == "energy"
    assert len(comparison.choices) == 3
    assert set(comparison.choices) <= set(comparison.front)


@pytest.mark.parametrize("rank", [comparison_of, lambda runs: plan_of(runs, min_accuracy=70)])
def test_noise_among_settings_that_cannot_be_chosen_does_not_matter(rank):
    runs = [run_of("podnet", 900, 9, is_noisy=False), *three_methods(accuracy=40)]
    assert rank(runs).cost.name == "energy"


def test_noisy_energy_still_ranks_a_gap_beyond_its_noise():
    assert comparison_of([run_of("der", 50, 3), run_of("icarl", 74, 1)]).cost.name == "energy"


def test_predictions_that_were_not_metered_are_an_error_with_a_remedy():
    runs = [made_up_results([80], [1], image_size=size_px) for size_px in (64, 128)]
    with pytest.raises(InputError, match="Cannot rank by"):
        comparison_of(runs, predictions_per_day=100)
