"""How runs are grouped and ranked, and which caveats a comparison gives."""

import pytest

from recil.energy.metering import NO_POWER_RISE_FLAG
from recil.errors import InputError
from recil.reports.compare.tables import differing_settings, group_records
from recil.reports.compare.wording import finding
from tests.support.comparisons import comparison_of
from tests.support.results import made_up_results


def runs_of(method, accuracy_by_seed, total_kwh, **options):
    """Return a run of two tasks for each seed."""
    return [
        made_up_results([accuracy] * 2, [total_kwh / 2] * 2, method=method, seed=seed, **options)
        for seed, accuracy in enumerate(accuracy_by_seed)
    ]


def labels(groups):
    return [group.label for group in groups]


def test_seeds_become_a_mean_and_a_sample_deviation():
    (group,) = comparison_of(runs_of("der", [60, 62, 67], 4)).groups
    assert group.accuracy.mean == pytest.approx(63)
    assert group.accuracy.sd == pytest.approx(13**0.5)


def test_a_good_average_does_not_hide_missed_new_classes():
    (foster,) = runs_of("foster", [60], 1)
    (der,) = runs_of("der", [50], 2)
    foster.tasks[1].metrics["accuracy/new"] = 4
    der.tasks[1].metrics["accuracy/new"] = 45

    sentences = finding(comparison_of([foster, der]))

    assert [sentence for sentence in sentences if "hardly" in sentence] == [
        "foster hardly recognises a class in the task that brings it: 4.0% on average."
    ]


def test_energy_that_never_rose_above_the_baseline_is_not_ranked():
    runs = runs_of("der", [60], 1) + runs_of("podnet", [50], 2)
    for task in runs[1].tasks:
        task.flags = [NO_POWER_RISE_FLAG]
    comparison = comparison_of(runs)
    assert comparison.cost.name == "flops"
    assert "hardly rose" in comparison.caveats[0]


def test_a_repeat_of_one_seed_is_no_evidence_of_a_small_spread():
    (group,) = comparison_of(runs_of("der", [60], 4) + runs_of("der", [60], 4)).groups
    assert len(group.runs) == 2
    assert group.accuracy.sd is None


@pytest.mark.parametrize(("podnet_accuracy", "der_wins"), [(36, True), (86, False)])
def test_runs_without_answers_are_judged_on_the_fewest_photos_that_fit(podnet_accuracy, der_wins):
    runs = runs_of("der", [91], 4) + runs_of("podnet", [podnet_accuracy], 1)
    text = " ".join(finding(comparison_of(runs)))
    assert ("der wins on accuracy" in text) == der_wins
    assert ("25% of der's net energy" in text) == der_wins


def test_the_front_leaves_out_what_is_dearer_and_worse():
    runs = runs_of("der", [60], 4) + runs_of("podnet", [50], 1) + runs_of("foster", [49], 2)
    assert labels(comparison_of(runs).front) == ["podnet", "der"]


def test_labels_name_only_what_tells_a_methods_settings_apart():
    runs = runs_of("der", [60], 4)
    runs += runs_of("podnet", [50], 1, memory_per_class=5)
    runs += runs_of("podnet", [55], 1)
    comparison = comparison_of(runs)
    assert labels(comparison.groups) == [
        "der",
        "podnet, memory_per_class=20",
        "podnet, memory_per_class=5",
    ]
    assert differing_settings(comparison) == ["method", "memory_per_class"]


def test_areas_against_joint_training_are_over_classes():
    joint = made_up_results([100, 80, 80], [1, 2, 4], increments=[2, 1, 3], method="joint")
    podnet = made_up_results([100, 60, 40], [1, 1, 1], increments=[2, 1, 3])
    _, record = group_records(comparison_of([podnet, joint]))
    assert record["accuracy_area_percent_of_joint"] == pytest.approx(100 * (80 + 150) / (90 + 240))
    assert record["energy_area_percent_of_joint"] == pytest.approx(100 * 4 / (1.5 + 9))


@pytest.mark.parametrize(("asked", "ranked_by"), [("auto", "flops"), ("energy", "energy")])
def test_energy_of_unlike_sources_is_ranked_only_when_asked_and_never_silently(asked, ranked_by):
    runs = runs_of("der", [60], 4) + runs_of("podnet", [50], 1, source="estimate")
    comparison = comparison_of(runs, cost=asked)
    assert comparison.cost.name == ranked_by
    assert "unlike sources (estimate, shelly)" in comparison.caveats[0]


def test_equal_conditions_give_no_caveat():
    runs = runs_of("der", [60], 4) + runs_of("podnet", [50], 1)
    assert comparison_of(runs).caveats == []


@pytest.mark.parametrize(
    ("change", "words"),
    [({"host": "line-2"}, "different machines"), ({"engine": "reference"}, "different engines")],
)
def test_unequal_conditions_are_named(change, words):
    runs = runs_of("der", [60], 4) + runs_of("podnet", [50], 1, **change)
    (caveat,) = comparison_of(runs).caveats
    assert words in caveat


def test_unlike_sequences_name_no_winner():
    runs = runs_of("der", [60, 61], 4) + runs_of("podnet", [50, 51], 1, increments=[3, 1])
    assert "no best setting" in finding(comparison_of(runs))[0]


def test_use_counts_each_tasks_own_model_and_can_turn_the_ranking():
    """3.6 J is a millionth of a kWh. DER's first model has half its last one's FLOPs."""
    der = made_up_results(
        [50, 50], [1, 1], method="der", prediction_j=7.2, inference_flops=[1e9, 2e9]
    )
    podnet = made_up_results([50, 50], [2, 2], prediction_j=3.6)
    assert labels(comparison_of([der, podnet]).front) == ["der"]

    with_use = comparison_of(
        [der, podnet], predictions_per_day=1e6, price_per_kwh=0.25, co2_g_per_kwh=400
    )
    assert labels(with_use.front) == ["podnet"]
    der_record, _ = group_records(with_use)
    assert der_record["energy_with_use_kwh"] == pytest.approx(2 + 7 * (1 + 2))
    assert der_record["money"] == pytest.approx(5.75)
    assert der_record["co2_g"] == pytest.approx(9200)


def test_use_is_never_taken_for_zero_where_it_was_not_measured():
    with pytest.raises(InputError, match="--inference-seconds"):
        comparison_of(runs_of("der", [60], 4), predictions_per_day=10)


def test_an_unfinished_run_is_left_out_and_named():
    unfinished = made_up_results([99], [1], increments=[2, 2], method="foster")
    comparison = comparison_of([unfinished, *runs_of("der", [60], 4)])
    assert labels(comparison.groups) == ["der"]
    assert comparison.caveats == ["Left out, as unfinished: foster-s1-none."]


def test_a_method_setting_that_is_off_is_the_same_as_none():
    def run_with(seed, **schedule):
        results = made_up_results([80, 70], [1, 1], seed=seed, profile="paper")
        results.settings["method_settings"] = {"main": {"epochs": 160, **schedule}}
        return results

    runs = [
        run_with(seed=1),
        run_with(seed=2, optimiser="sgd", warm_up=0.0),
        run_with(seed=3, optimiser="adamw", warm_up=0.0),
    ]
    run_counts = {group.label: len(group.runs) for group in comparison_of(runs).groups}
    assert run_counts == {"podnet, main.optimiser=sgd": 2, "podnet, main.optimiser=adamw": 1}


def test_a_comparison_names_the_settings_that_were_undertrained():
    podnet = made_up_results([80, 70], [1, 1], method="podnet")
    der = made_up_results([80, 70], [1, 1], method="der")
    der.tasks[1].diagnosis = {"head": "it is undertrained"}
    (caveat,) = comparison_of([podnet, der]).caveats
    assert "may rank higher: der." in caveat


@pytest.mark.parametrize(
    ("key", "der_value", "podnet_value", "words"),
    [
        ("cpu_governor", "powersave", "performance", "CPU governors (performance, powersave)"),
        ("gpu_power_limit_w", 250.0, 150.0, "GPU power limits (150 W, 250 W)"),
    ],
)
def test_other_power_settings_are_named_but_not_unrecorded_ones(
    key, der_value, podnet_value, words
):
    der = made_up_results([60, 60], [1, 1], method="der")
    podnet = made_up_results([60, 60], [1, 1], method="podnet")
    der.environment[key] = der_value
    assert comparison_of([der, podnet]).caveats == []

    podnet.environment[key] = podnet_value
    assert words in comparison_of([der, podnet]).caveats[0]
