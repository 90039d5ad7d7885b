"""Prints a study's verdicts, or its forecasts."""

from recil.support.console import print_table, say
from recil.support.tables import Table
from recil.support.units import counted, duration
from recil.workflows.compare.finding import recommendation
from recil.workflows.study.study import Study
from recil.workflows.sweep.terminal import print_disk_need


def print_study(study: Study) -> None:
    forecasts = {name: one for own in study.sweeps.values() for name, one in own.forecasts.items()}
    if forecasts:
        total_s = sum(one.total_s - one.baseline_s for one in forecasts.values())
        runs = counted(len(forecasts), "distinct run")
        say(f"The {runs} still to do take about {duration(total_s)}, besides start-up and uploads.")
        print_disk_need(forecasts.values(), study.folder)
    if study.reports:
        rows = [[one.claim, one.verdict] for one in study.findings]
        print_table(Table(["The paper's finding", "Here"], rows))
        say(recommendation(study.main_report.comparison))
        say(f"The page, with each finding's figures: {study.page}")
