"""Compares stored runs, and writes the report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from recil.analysis.comparison import compare_results
from recil.config.decision_settings import CompareSettings, CostSettings
from recil.config.validation import validate
from recil.pipeline.naming import default_folder, unique_name
from recil.report.comparison import Report, write_report
from recil.runs.results import Results
from recil.terminal.comparison import print_comparison
from recil.terminal.console import say, warn
from recil.tracking.collect import collect_results
from recil.tracking.study import published_study


def compare_runs(names: Sequence[str | Path], options: Mapping[str, Any]) -> Report:
    settings = validate(CompareSettings, options)
    runs = collect_results(names, warn)
    name = unique_name("compare")
    report = report_on(runs, settings, settings.out or default_folder(name, "reports"))
    if "MLFLOW_RUN_ID" in os.environ if settings.log is None else settings.log:
        with published_study(name, report.folder, warn) as study:
            study.publish_report(report)
    return report


def report_on(
    runs: Sequence[Results], settings: CostSettings, folder: Path, caveats: Sequence[str] = ()
) -> Report:
    comparison = compare_results(runs, settings)
    comparison = replace(comparison, caveats=[*caveats, *comparison.caveats])
    report = write_report(comparison, folder)
    print_comparison(comparison)
    say(f"The report, with its tables and figures beside it: {report.page}")
    return report
