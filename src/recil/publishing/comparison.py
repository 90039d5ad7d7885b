"""Compares the runs that a user names, and publishes the report."""

import os
from collections.abc import Sequence
from pathlib import Path

from recil.config.comparison import CompareSettings
from recil.publishing.study import StudyPublisher, published_study
from recil.reports.compare.compare import Report, report_on
from recil.runs.folder import default_folder, unique_name
from recil.runs.tracking.collect import collect_runs


def compare_runs(names: Sequence[str | Path], settings: CompareSettings) -> Report:
    """Compare the named runs, write the report, and log it to MLflow if asked."""
    runs = collect_runs(names)
    name = unique_name("compare")
    report = report_on(runs, settings, settings.out or default_folder(name, "reports"))
    is_under_mlflow_run = "MLFLOW_RUN_ID" in os.environ
    if settings.log or (settings.log is None and is_under_mlflow_run):
        with published_study(name, report.folder) as study:
            publish_report(report, study)
    return report


def publish_report(report: Report, study: StudyPublisher) -> None:
    study.publish(report.comparison.runs, report.folder, report.files, finding=report.finding)
