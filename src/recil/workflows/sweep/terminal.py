"""Prints a sweep's comparison, or its forecasts."""

from collections.abc import Iterable
from pathlib import Path

from recil.experiment.forecast.forecast import Forecast
from recil.experiment.terminal import print_forecast, print_store
from recil.support.console import say
from recil.support.host import free_bytes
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
        print_disk_need(sweep.forecasts.values(), sweep.folder)
    if sweep.report:
        print_report(sweep.report)
        print_store(sweep.runs[0])


def print_disk_need(forecasts: Iterable[Forecast], folder: Path) -> None:
    need_gb, free_gb = sum(one.disk_bytes for one in forecasts) / 1e9, free_bytes(folder) / 1e9
    say(f"Their folders take at most {need_gb:.2f} GB of disk, and {free_gb:.2f} GB are free.")
