"""Draws all the plots of a run's folder."""

from recil.energy.power_log import PowerLog
from recil.experiment.figures.curves import plot_curves
from recil.experiment.figures.power import plot_power
from recil.experiment.figures.training import plot_training
from recil.runs.folder import (
    CURVES_PLOT,
    POWER_PLOT,
    TRAINING_PLOT,
    Run,
)


def plot_run(run: Run, power_log: PowerLog) -> None:
    if not run.results.tasks:
        return
    plot_curves(run.results, run.folder / CURVES_PLOT)
    if any(task.phases for task in run.results.tasks):
        plot_training(run.results, run.folder / TRAINING_PLOT)
    origin = run.results.tasks[-1].energy
    if origin and power_log.times_s:
        plot_power(run.results, origin, power_log, run.folder / POWER_PLOT)
