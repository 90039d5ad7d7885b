"""Prints a sweep's comparison, or its forecasts."""

from collections.abc import Iterable
from pathlib import Path

from recil import metric
from recil.host import free_bytes
from recil.reports.compare.finding import recommendation
from recil.reports.tables import Table
from recil.reports.terminal.comparison import print_report
from recil.reports.terminal.console import print_table, say
from recil.reports.terminal.run import print_forecast, print_store
from recil.reports.wording import optimism_warning
from recil.runs import net_energy
from recil.runs.forecast import Forecast
from recil.studies.contexts import ContextMatrix
from recil.studies.study import Study
from recil.studies.sweep import Sweep
from recil.units import counted, duration


def print_sweep(sweep: Sweep) -> None:
    total_s = 0.0
    for cell in sweep.cells:
        if forecast := sweep.forecasts.get(cell.name):
            say(f"\n{cell.title}")
            print_forecast(forecast)
            # The idle baseline is measured only once, before the first cell.
            total_s += forecast.total_s - (forecast.baseline_s if total_s else 0)
    if sweep.forecasts:
        say(f"\nOne after another on this machine, the cells take about {duration(total_s)}.")
        print_disk_need(sweep.forecasts.values(), sweep.folder)
    if sweep.report:
        print_report(sweep.report)
        print_store(sweep.runs[0])


def print_disk_need(forecasts: Iterable[Forecast], folder: Path) -> None:
    need_gb, free_gb = sum(one.disk_bytes for one in forecasts) / 1e9, free_bytes(folder) / 1e9
    say(f"Their folders take at most {need_gb:.2f} GB of disk, and {free_gb:.2f} GB are free.")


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


def print_context_matrix(matrix: ContextMatrix) -> None:
    rows = []
    for context, run in matrix.runs.items():
        net, last = net_energy.of_tasks(run.results.tasks), run.results.tasks[-1]
        cost = f"{net}, {run.results.energy_source}" if net else "unknown"
        keys = [metric.ACCURACY_CONTEXT + other for other in matrix.contexts]
        rows.append([context, *(one.brief() for one in map(last.accuracy, keys) if one), cost])
    say(f"\n{matrix.title}: top-1 accuracy on each context")
    print_table(Table(["trained on", *matrix.contexts, "net energy"], rows))
    if warning := optimism_warning(last, metric.ACCURACY_TOP1):
        say(f"The diagonal is the accuracy in the context that was trained on. {warning}")
    say(f"The CSV table, the heat map and the runs are in: {matrix.folder}")
    print_store(matrix.runs[matrix.contexts[0]])
