from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import recil
from recil.config.comparison import CostSettings
from recil.config.presets import EXP2_SEQUENCES, SEQUENCES
from recil.config.resolve import resolve_settings
from recil.data.listing import build_catalog
from recil.reports.compare.compare import Report
from recil.reports.compare.comparison import compare_results
from recil.reports.compare.gaps import Gap
from recil.reports.study import findings_of, verdict_on, write_study_page
from recil.reports.terminal.studies import print_disk_need, print_verdicts
from recil.runs.answers import accuracy_of_count
from recil.runs.forecast import Forecast, TaskForecast
from recil.studies.design import scaled_increments, sweeps_for
from tests.support.photos import write_photo, write_photos
from tests.support.results import made_up_results, runs_without_folder
from tests.support.runs import SMALL

OPTIONS = {name: value for name, value in SMALL.items() if name != "memory_per_class"}


def compared(*all_results):
    """Compare made-up runs as if 1,000 photos had scored each, so that the margins are small."""
    for results in all_results:
        for task in results.tasks:
            accuracy = accuracy_of_count(task.metrics["accuracy/top1"], 1000)
            task.metrics |= accuracy.as_metrics("accuracy/top1")
    return compare_results(runs_without_folder(all_results), CostSettings())


@pytest.fixture
def comparisons():
    constant = compared(
        made_up_results([95, 95, 95], [1, 2, 3], method="joint"),
        made_up_results([60, 60, 60], [1, 1, 2], method="der"),
        made_up_results([80, 80, 80], [1, 0.5, 0.5], method="podnet"),
    )
    update = compared(
        made_up_results([60, 60, 60], [1, 1, 2], method="der"),
        made_up_results([60, 90, 90], [1, 2, 1], method="der", updates=[1]),
    )
    return {"constant": constant, "update": update}


@given(st.sampled_from([SEQUENCES["exp1"], EXP2_SEQUENCES["2"]]), st.integers(5, 400))
def test_scaled_increments_bring_every_class_once(sequence, class_count):
    increments = scaled_increments(sequence, class_count)
    assert sum(increments) == class_count
    assert increments[0] >= 2
    assert min(increments) >= 1


def test_constant_increments_keep_their_shape():
    assert scaled_increments(SEQUENCES["exp1"], 18) == [6, 3, 3, 3, 3]
    assert scaled_increments(SEQUENCES["exp1"], 100) == [10] + [5] * 18


@pytest.mark.parametrize(("classes", "varies"), [("abcde", False), ("abcdef", True)])
def test_variable_increments_are_run_only_if_they_differ_from_the_constant_ones(classes, varies):
    data = write_photos(Path("data"), dict.fromkeys(classes, 6))
    settings = resolve_settings("custom", {"data": data})
    sweeps = sweeps_for(settings, build_catalog(settings))
    assert ("variable" in sweeps) == varies


def test_a_finding_without_runs_says_why():
    findings = findings_of({}, failed=["memory"])
    reasons = {finding.claim: " ".join(finding.ours) for finding in findings}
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
    assert verdict_on([Gap(size, margin=2) for size in sizes]) == verdict


def test_each_finding_is_judged_on_its_own_experiment(comparisons):
    assert {finding.claim: finding.verdict for finding in findings_of(comparisons)} == {
        "Joint training is the most accurate": "holds",
        "DER is the most accurate of the four incremental methods": "does not hold",
        "PODNet costs the least of the five methods": "holds",
        "Joint training and DER cost more with every task": "holds",
        "DER also leads under variable increments": "not run",
        "A large memory narrows the gap to joint training": "not run",
        "A joint update raises the accuracy": "holds",
        "A joint update lowers DER's cost of a task": "holds",
        "A context is recognised far better if it was trained on": "not run",
    }


def test_the_page_and_the_terminal_show_the_verdicts(comparisons, capsys):
    report = Report(Path("report-constant"), comparisons["constant"], files=[])
    write_photo(report.folder / "figures/overview.png")
    findings = findings_of(comparisons)
    page = Path("study.html")

    write_study_page(
        page,
        settings=resolve_settings("custom", {"data": "photos"}),
        findings=findings,
        main_report=report,
        reports={"constant": report},
        faults={"der-s1": "It ran out of memory."},
    )
    html = page.read_text(encoding="utf-8")
    assert "5 × holds" in html
    assert "Seeds: 1." in html
    assert "der-s1 failed: It ran out of memory." in html

    print_verdicts(findings, report, page)
    assert "does not hold" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [("abcd", {}, "over 4 classes"), ("abcde", {"method": "der"}, "decides or fixes these itself")],
)
def test_a_study_that_cannot_run_says_so_first(classes, options, message):
    data = write_photos(Path("data"), dict.fromkeys(classes, 6))
    with pytest.raises(recil.InputError, match=message):
        recil.study(data=data, out="study", **OPTIONS, **options)
    assert not Path("study").exists()


@pytest.mark.slow
def test_a_study_runs_each_cell_once_and_judges_all_findings(photos):
    contexts = "early=[0-4].png,late=[5-9].png"
    study = recil.study(data=photos, out="study", context_map=contexts, **OPTIONS)

    assert not study.faults
    assert "not run" not in [finding.verdict for finding in study.findings]
    assert "learn" in [group.name for group in study.reports["constant"].comparison.groups]

    cell_names = [cell.name for sweep in study.sweeps.values() for cell in sweep.cells]
    run_folders = [path.parent for path in study.folder.glob("*/results.json")]
    assert len(run_folders) == len(set(cell_names))
    assert len(run_folders) < len(cell_names)
    for folder in run_folders:
        assert len(list(folder.glob("checkpoints/task-*.onnx"))) == 1
    assert len(list(study.folder.glob("cells-*.csv"))) == len(study.sweeps)

    page = study.page.read_text()
    assert "only a rehearsal" in page
    for report in study.reports.values():
        assert f'href="{report.folder.name}/report.html"' in page


def forecast_with_disk_use(*sizes_gb):
    tasks = [
        TaskForecast(
            task=number,
            is_joint=True,
            classes=2,
            train_s=1,
            overhead_s=1,
            memory_bytes=1,
            disk_bytes=size_gb * 1e9,
        )
        for number, size_gb in enumerate(sizes_gb)
    ]
    return Forecast(tasks, "memory")


def test_a_forecast_adds_up_the_peak_disk_use_of_all_runs(capsys):
    forecasts = [forecast_with_disk_use(0.5, 1.5), forecast_with_disk_use(0.25)]
    print_disk_need(forecasts, Path("study"))
    assert "at most 1.75 GB of disk" in capsys.readouterr().out
