"""Prints the forecasts of sweeps and studies, a study's verdicts, and the context matrix."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from recil import metric
from recil.host import free_bytes
from recil.reports.compare.compare import Report
from recil.reports.compare.wording import recommendation
from recil.reports.contexts import ContextMatrix
from recil.reports.study import PaperFinding
from recil.reports.tables import Table
from recil.reports.terminal.console import print_table, say
from recil.reports.terminal.run import print_forecast, print_store
from recil.reports.wording import optimism_warning
from recil.runs import net_energy
from recil.runs.folder import Run
from recil.runs.forecast import Forecast
from recil.units import counted, duration


def print_sweep_forecast(titled_forecasts: Sequence[tuple[str, Forecast]], folder: Path) -> None:
    """Print each cell's title and forecast, and what all cells together need in `folder`."""
    for title, forecast in titled_forecasts:
        say(f"\n{title}")
        print_forecast(forecast)

    forecasts = [forecast for _, forecast in titled_forecasts]
    # The idle baseline is measured only once, before the first cell.
    total_s = forecasts[0].baseline_s + _seconds_without_baselines(forecasts)
    say(f"\nOne after another on this machine, the cells take about {duration(total_s)}.")
    print_disk_need(forecasts, folder)


def print_study_forecast(forecasts: Sequence[Forecast], folder: Path) -> None:
    """Print the time that a study's remaining runs need, and their space in `folder`."""
    runs = counted(len(forecasts), "distinct run")
    total_s = _seconds_without_baselines(forecasts)
    say(f"The {runs} still to do take about {duration(total_s)}, besides start-up and uploads.")
    print_disk_need(forecasts, folder)


def print_disk_need(forecasts: Iterable[Forecast], folder: Path) -> None:
    need_gb = sum(forecast.disk_bytes for forecast in forecasts) / 1e9
    free_gb = free_bytes(folder) / 1e9
    say(f"Their folders take at most {need_gb:.2f} GB of disk, and {free_gb:.2f} GB are free.")


def print_verdicts(findings: Sequence[PaperFinding], main_report: Report, page: Path) -> None:
    """Print a study's verdict on each finding, the method to choose, and where its page is."""
    rows = [[finding.claim, finding.verdict] for finding in findings]
    print_table(Table(["The paper's finding", "Here"], rows))
    say(recommendation(main_report.comparison))
    say(f"The page, with each finding's figures: {page}")


def print_context_matrix(matrix: ContextMatrix) -> None:
    rows = [_context_row(context, run, matrix.contexts) for context, run in matrix.runs.items()]
    say(f"\n{matrix.title}: top-1 accuracy on each context")
    print_table(Table(["trained on", *matrix.contexts, "net energy"], rows))

    runs = list(matrix.runs.values())
    if warning := optimism_warning(runs[-1].results.tasks[-1], metric.ACCURACY_TOP1):
        say(f"The diagonal is the accuracy in the context that was trained on. {warning}")
    say(f"The CSV table, the heat map and the runs are in: {matrix.folder}")
    print_store(runs[0])


def _context_row(trained_on: str, run: Run, contexts: Sequence[str]) -> list[str]:
    results = run.results
    row = [trained_on]
    for context in contexts:
        if accuracy := results.tasks[-1].accuracy(metric.ACCURACY_CONTEXT + context):
            row.append(accuracy.brief())
    energy = net_energy.of_tasks(results.tasks)
    row.append(f"{energy}, {results.energy_source}" if energy else "unknown")
    return row


def _seconds_without_baselines(forecasts: Iterable[Forecast]) -> float:
    return sum(forecast.total_s - forecast.baseline_s for forecast in forecasts)
