"""Compares stored runs, and writes the report."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from recil.runs.folder import Run
from recil.runs.naming import default_folder, unique_name
from recil.runs.tracking.collect import collect_runs
from recil.runs.tracking.study import StudyPublisher, published_study
from recil.workflows.compare.comparison import compare_results
from recil.workflows.compare.report import Report, write_report
from recil.workflows.compare.settings import CompareSettings, CostSettings


def compare_runs(names: Sequence[str | Path], settings: CompareSettings) -> Report:
    """Compare the named runs, write the report, and log it to MLflow if asked."""
    runs = collect_runs(names)
    name = unique_name("compare")
    report = report_on(runs, settings, settings.out or default_folder(name, "reports"))
    if "MLFLOW_RUN_ID" in os.environ if settings.log is None else settings.log:
        with published_study(name, report.folder) as study:
            publish_report(report, study)
    return report


def report_on(
    runs: Sequence[Run], settings: CostSettings, folder: Path, caveats: Sequence[str] = ()
) -> Report:
    """Compare runs and write the report, with `caveats` ahead of the comparison's own."""
    comparison = compare_results(runs, settings)
    comparison = replace(comparison, caveats=[*caveats, *comparison.caveats])
    return write_report(comparison, folder)


def publish_report(report: Report, study: StudyPublisher) -> None:
    study.publish(report.comparison.runs, report.folder, report.files, finding=report.finding)
