import pytest

from recil.config.comparison import CostSettings
from recil.energy.window import NO_RISE
from recil.errors import InputError
from recil.reports.compare.comparison import accuracy, compare_results
from recil.reports.compare.finding import finding
from recil.reports.compare.tables import differing_settings, group_records
from tests.support.results import in_no_folder, made_up


def compared(runs, **settings):
    return compare_results(in_no_folder(runs), CostSettings(**settings))


def seeds(method, averages, kwh, **options):
    return [
        made_up([average] * 2, [kwh / 2] * 2, method=method, seed=seed, **options)
        for seed, average in enumerate(averages)
    ]


def test_seeds_become_a_mean_and_a_sample_deviation():
    (group,) = compared(seeds("der", [60, 62, 67], 4)).groups
    assert accuracy(group).mean == pytest.approx(63)
    assert accuracy(group).sd == pytest.approx(13**0.5)


def test_a_good_average_does_not_hide_missed_new_classes():
    runs = seeds("foster", [60], 1) + seeds("der", [50], 2)
    for run, on_new in zip(runs, (4, 45), strict=True):
        run.tasks[1].metrics["accuracy/new"] = on_new
    assert [text for text in finding(compared(runs)) if "hardly" in text] == [
        "foster hardly recognises a class in the task that brings it: 4.0% on average."
    ]


def test_energy_that_never_rose_above_the_baseline_is_not_ranked():
    runs = seeds("der", [60], 1) + seeds("podnet", [50], 2)
    for task in runs[1].tasks:
        task.flags = [NO_RISE]
    comparison = compared(runs)
    assert comparison.cost.name == "flops"
    assert "hardly rose" in comparison.caveats[0]


def test_a_repeat_of_one_seed_is_no_evidence_of_a_small_spread():
    (group,) = compared(seeds("der", [60], 4) + seeds("der", [60], 4)).groups
    assert (len(group.runs), accuracy(group).sd) == (2, None)


@pytest.mark.parametrize(("podnet", "is_a_win"), [(36, True), (86, False)])
def test_runs_without_answers_are_judged_on_the_fewest_photos_that_fit(podnet, is_a_win):
    text = " ".join(finding(compared(seeds("der", [91], 4) + seeds("podnet", [podnet], 1))))
    assert ("der wins on accuracy" in text) == ("25% of der's net energy" in text) == is_a_win


def test_the_front_leaves_out_what_is_dearer_and_worse():
    runs = seeds("der", [60], 4) + seeds("podnet", [50], 1) + seeds("foster", [49], 2)
    assert [group.label for group in compared(runs).front] == ["podnet", "der"]


def test_labels_name_only_what_tells_a_methods_settings_apart():
    runs = seeds("der", [60], 4) + seeds("podnet", [50], 1, memory_per_class=5)
    comparison = compared(runs + seeds("podnet", [55], 1))
    assert [group.label for group in comparison.groups] == [
        "der",
        "podnet, memory_per_class=20",
        "podnet, memory_per_class=5",
    ]
    assert differing_settings(comparison) == ["method", "memory_per_class"]


def test_areas_against_joint_training_are_over_classes():
    joint = made_up([100, 80, 80], [1, 2, 4], increments=[2, 1, 3], method="joint")
    podnet = made_up([100, 60, 40], [1, 1, 1], increments=[2, 1, 3])
    record = group_records(compared([podnet, joint]))[1]
    assert record["accuracy_area_percent_of_joint"] == pytest.approx(100 * (80 + 150) / (90 + 240))
    assert record["energy_area_percent_of_joint"] == pytest.approx(100 * 4 / (1.5 + 9))


def test_energy_of_unlike_sources_is_ranked_only_when_asked_and_never_silently():
    runs = seeds("der", [60], 4) + seeds("podnet", [50], 1, source="estimate")
    by_default, asked = compared(runs), compared(runs, cost="energy")
    assert (by_default.cost.name, asked.cost.name) == ("flops", "energy")
    for comparison in (by_default, asked):
        assert "unlike sources (estimate, shelly)" in comparison.caveats[0]


@pytest.mark.parametrize(
    ("other", "words"),
    [({"host": "line-2"}, "different machines"), ({"engine": "reference"}, "different engines")],
)
def test_unequal_conditions_are_named(other, words):
    assert compared(seeds("der", [60], 4) + seeds("podnet", [50], 1)).caveats == []
    (caveat,) = compared(seeds("der", [60], 4) + seeds("podnet", [50], 1, **other)).caveats
    assert words in caveat


def test_unlike_sequences_name_no_winner():
    runs = seeds("der", [60, 61], 4) + seeds("podnet", [50, 51], 1, increments=[3, 1])
    assert "no best setting" in finding(compared(runs))[0]


def test_use_counts_each_tasks_own_model_and_can_turn_the_ranking():
    """3.6 J is a millionth of a kWh. DER's first model has half its last one's FLOPs."""
    der = made_up([50, 50], [1, 1], method="der", prediction_j=7.2, inference_flops=[1e9, 2e9])
    podnet = made_up([50, 50], [2, 2], prediction_j=3.6)
    assert [one.label for one in compared([der, podnet]).front] == ["der"]
    rates = {"price_per_kwh": 0.25, "co2_g_per_kwh": 400}
    comparison = compared([der, podnet], predictions_per_day=1e6, **rates)
    assert [one.label for one in comparison.front] == ["podnet"]
    record = group_records(comparison)[0]
    assert record["energy_with_use_kwh"] == pytest.approx(2 + 7 * (1 + 2))
    assert (record["money"], record["co2_g"]) == pytest.approx((5.75, 9200))


def test_use_is_never_taken_for_zero_where_it_was_not_measured():
    with pytest.raises(InputError, match="--inference-seconds"):
        compared(seeds("der", [60], 4), predictions_per_day=10)


def test_an_unfinished_run_is_left_out_and_named():
    short = made_up([99], [1], increments=[2, 2], method="foster")
    comparison = compared([short, *seeds("der", [60], 4)])
    assert [group.label for group in comparison.groups] == ["der"]
    assert comparison.caveats == ["Left out, as unfinished: foster-s1-none."]


def test_a_run_that_did_not_record_a_newer_setting_joins_those_that_left_it_alone():
    def run(seed, **own):
        results = made_up([80, 70], [1, 1], seed=seed, profile="paper")
        results.settings["method_settings"] = {"main": {"epochs": 160, **own}}
        return results

    runs = [run(1), run(2, optimiser="sgd", warm_up=0.0), run(3, optimiser="adamw", warm_up=0.0)]
    groups = compared(runs).groups
    assert {group.label: len(group.runs) for group in groups} == {
        "podnet, main.optimiser=sgd": 2,
        "podnet, main.optimiser=adamw": 1,
    }


def test_a_comparison_names_the_settings_that_were_undertrained():
    runs = [made_up([80, 70], [1, 1], method=method) for method in ("podnet", "der")]
    runs[1].tasks[1].diagnosis = {"head": "it is undertrained"}
    (caveat,) = compared(runs).caveats
    assert "may rank higher: der." in caveat


@pytest.mark.parametrize(
    ("key", "values", "words"),
    [
        ("cpu_governor", ("powersave", "performance"), "CPU governors (performance, powersave)"),
        ("gpu_power_limit_w", (250.0, 150.0), "GPU power limits (150 W, 250 W)"),
    ],
)
def test_other_power_settings_are_named_but_not_unrecorded_ones(key, values, words):
    runs = [made_up([60, 60], [1, 1], method=method) for method in ("der", "podnet")]
    runs[0].environment[key] = values[0]
    assert compared(runs).caveats == []
    runs[1].environment[key] = values[1]
    assert words in compared(runs).caveats[0]
