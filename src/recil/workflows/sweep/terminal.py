"""Prints a sweep's comparison, or its forecasts."""

from recil.experiment.terminal import print_forecast, print_store
from recil.support.console import say
from recil.support.units import duration
from recil.workflows.compare.terminal import print_report
from recil.workflows.sweep.sweep import Sweep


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
    if sweep.report:
        print_report(sweep.report)
        print_store(sweep.runs[0])
