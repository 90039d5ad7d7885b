from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import recil
from recil.config.comparison import CostSettings
from recil.config.presets import EXP2_SEQUENCES, SEQUENCES
from recil.config.resolve import resolve_settings
from recil.data.catalog import build_catalog
from recil.reports.compare.comparison import compare_results
from recil.reports.compare.gaps import Gap
from recil.reports.study import findings_of, verdict_on
from recil.reports.terminal.studies import print_disk_need
from recil.runs.answers import accuracy_of_count
from recil.runs.forecast import Forecast, TaskForecast
from recil.studies.design import scaled_increments, sweeps_for
from tests.support.photos import write_photos
from tests.support.results import in_no_folder, made_up
from tests.support.runs import SMALL

OPTIONS = {name: value for name, value in SMALL.items() if name != "memory_per_class"}


@given(st.sampled_from([SEQUENCES["exp1"], EXP2_SEQUENCES["2"]]), st.integers(5, 400))
def test_scaled_increments_bring_every_class_once(sequence, classes):
    increments = scaled_increments(sequence, classes)
    assert sum(increments) == classes
    assert increments[0] >= 2
    assert min(increments) >= 1


def test_constant_increments_keep_their_shape():
    assert scaled_increments(SEQUENCES["exp1"], 18) == [6, 3, 3, 3, 3]
    assert scaled_increments(SEQUENCES["exp1"], 100) == [10] + [5] * 18


@pytest.mark.parametrize(("classes", "varies"), [("abcde", False), ("abcdef", True)])
def test_variable_increments_are_run_only_if_they_differ_from_the_constant_ones(classes, varies):
    settings = resolve_settings(
        "custom", {"data": write_photos(Path("d"), dict.fromkeys(classes, 6))}
    )
    sweeps = sweeps_for(settings, build_catalog(settings))
    assert ("variable" in sweeps) == varies


def test_a_finding_without_runs_says_why():
    reasons = {one.claim: " ".join(one.ours) for one in findings_of({}, failed=["memory"])}
    assert "too few" in reasons["DER also leads under variable increments"]
    assert "has failed" in reasons["A large memory narrows the gap to joint training"]


@pytest.mark.parametrize(
    ("sizes", "verdict"),
    [
        ([3, 4], "holds"),
        ([3, 1], "too close to tell"),
        ([-1], "too close to tell"),
        ([9, -3], "does not hold"),
        ([], "not run"),
    ],
)
def test_a_verdict_needs_every_gap_beyond_its_margin(sizes, verdict):
    assert verdict_on([Gap(size, 2) for size in sizes]) == verdict


def test_each_finding_is_judged_on_its_own_experiment():
    def compared(*results):
        for task in (task for one in results for task in one.tasks):
            on_many_photos = accuracy_of_count(task.metrics["accuracy/top1"], 1000)
            task.metrics |= on_many_photos.as_metrics("accuracy/top1")
        return compare_results(in_no_folder(results), CostSettings())

    constant = compared(
        made_up([95, 95, 95], [1, 2, 3], method="joint"),
        made_up([60, 60, 60], [1, 1, 2], method="der"),
        made_up([80, 80, 80], [1, 0.5, 0.5], method="podnet"),
    )
    update = compared(
        made_up([60, 60, 60], [1, 1, 2], method="der"),
        made_up([60, 90, 90], [1, 2, 1], method="der", updates=[1]),
    )
    verdicts = [one.verdict for one in findings_of({"constant": constant, "update": update})]
    ran = ["holds", "does not hold", "holds", "holds"]
    assert verdicts == [*ran, "not run", "not run", "holds", "holds", "not run"]


@pytest.mark.parametrize(
    ("classes", "options", "words"),
    [("abcd", {}, "over 4 classes"), ("abcde", {"method": "der"}, "decides or fixes these itself")],
)
def test_a_study_that_cannot_run_says_so_first(classes, options, words):
    data = write_photos(Path("data"), dict.fromkeys(classes, 6))
    with pytest.raises(recil.InputError, match=words):
        recil.study(data=data, out="study", **OPTIONS, **options)
    assert not Path("study").exists()


@pytest.mark.rehearses
@pytest.mark.slow
def test_a_study_runs_each_cell_once_and_judges_all_findings(photos):
    contexts = "early=[0-4].png,late=[5-9].png"
    options = OPTIONS | {"data": photos, "out": "study", "context_map": contexts}
    study = recil.study(**options)
    assert not study.faults
    assert "not run" not in {one.verdict for one in study.findings}
    assert "learn" in {one.name for one in study.reports["constant"].comparison.groups}
    cells = [cell.name for sweep in study.sweeps.values() for cell in sweep.cells]
    assert len({*cells}) == len([*Path("study").glob("*/results.json")]) < len(cells)
    page = study.page.read_text()
    assert all(f'href="{one.folder.name}/report.html"' in page for one in study.reports.values())
    assert "only a rehearsal" in page
    assert len([*Path("study").glob("cells-*.csv")]) == len(study.sweeps)
    assert {len([*run.glob("task-*.onnx")]) for run in Path("study").glob("*/checkpoints")} == {1}


def test_a_forecast_adds_up_the_disk_of_all_runs(capsys):
    def forecast(*sizes_gb):
        return Forecast([TaskForecast(0, True, 2, 1, 1, 1, gb * 1e9) for gb in sizes_gb], "memory")

    print_disk_need([forecast(0.5, 1.5), forecast(0.25)], Path("study"))
    assert "at most 1.75 GB of disk" in capsys.readouterr().out
