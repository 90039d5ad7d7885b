"""Draws the plots in a run's folder: its curves by task, its training losses and its power."""

from recil.energy.power_log import PowerLog
from recil.reports.plots.curves import plot_curves
from recil.reports.plots.power import plot_power
from recil.reports.plots.training import plot_training
from recil.runs.folder import CURVES_PLOT, POWER_PLOT, TRAINING_PLOT, Run


def plot_run(run: Run, power_log: PowerLog) -> None:
    """Write each of the plots for which the run has data."""
    results = run.results
    if not results.tasks:
        return

    plot_curves(results, run.folder / CURVES_PLOT)
    if any(task.phases for task in results.tasks):
        plot_training(results, run.folder / TRAINING_PLOT)
    origin = results.tasks[-1].energy
    if origin and power_log.times_s:
        plot_power(results, origin, power_log, run.folder / POWER_PLOT)
