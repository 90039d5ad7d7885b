"""Compares the runs that a user names, and publishes the report."""

import os
from collections.abc import Sequence
from pathlib import Path

from recil.config.comparison import CompareSettings
from recil.publishing.study import StudyPublisher, published_study
from recil.reports.compare.compare import OVERVIEW_PNG, Report, write_report
from recil.reports.compare.tables import overview_table
from recil.runs.folder import default_folder, unique_name
from recil.runs.tracking.collect import collect_runs


def compare_runs(names: Sequence[str | Path], settings: CompareSettings) -> Report:
    """Compare the named runs, and write the report.

    It goes to MLflow if `settings.log` says so, and by default only under `mlflow run`.
    """
    runs = collect_runs(names)
    name = unique_name("compare")
    folder = settings.out or default_folder(name, "reports")
    report = write_report(runs, settings, folder)

    is_under_mlflow_run = "MLFLOW_RUN_ID" in os.environ
    publishes = is_under_mlflow_run if settings.log is None else settings.log
    if publishes:
        with published_study(name, report.folder) as publisher:
            publish_report(report, publisher)
    return report


def publish_report(report: Report, publisher: StudyPublisher) -> None:
    """Publish the files, the verdict with its table and figure, and the choice's summary."""
    comparison = report.comparison
    metrics = {}
    if chosen := comparison.recommended:
        for key in chosen.runs[0].summary:
            if spread := chosen.summary(key):
                metrics[key.replace("summary/", "choice/")] = spread.mean
    publisher.publish(
        comparison.runs,
        report.folder,
        report.files,
        metrics,
        report.finding,
        overview_table(comparison),
        OVERVIEW_PNG,
    )
