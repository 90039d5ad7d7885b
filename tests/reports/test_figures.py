"""The plots in a run's folder."""

import numpy as np

from recil.energy.meter import Reading
from recil.energy.power_log import PowerLog
from recil.reports.plots import plot_run
from recil.reports.plots.curves import draw_curves
from recil.runs.folder import CURVES_PLOT, POWER_PLOT, TRAINING_PLOT, Run
from recil.runs.results import PhaseRecord
from tests.support.outputs import is_drawn_figure
from tests.support.results import NOW, made_up_results


def run_with_a_doubtful_last_task():
    """Return results whose last task lacks some validation photos, and any measurable energy."""
    results = made_up_results([80, 70, 60], [1, 1, 1])
    metrics = results.tasks[-1].metrics
    metrics["accuracy/partial"] = metrics.pop("accuracy/top1")
    metrics["energy/net_kwh"] = -0.001
    return results


def legend_labels(figure):
    (legend,) = figure.legends
    return {text.get_text() for text in legend.get_texts()}


def test_the_curves_say_why_the_accuracy_stops_and_which_energy_is_noise():
    usual_labels = legend_labels(draw_curves(made_up_results([80, 70, 60], [1, 1, 1])))
    labels = legend_labels(draw_curves(run_with_a_doubtful_last_task()))
    assert labels - usual_labels == {
        "the classes that still have validation photos",
        "too small to measure",
    }


def test_each_plot_of_a_run_is_a_real_image(tmp_path):
    results = run_with_a_doubtful_last_task()
    results.tasks[0].phases = [PhaseRecord(name="main", losses={"ce": [2, 1]}, accuracy=[50, 90])]
    power_log = PowerLog()
    for second, watts in enumerate(np.linspace(60, 100, 120)):
        power_log.append(NOW.timestamp() + second, Reading(watts))

    plot_run(Run(tmp_path, results), power_log)

    for name in (CURVES_PLOT, TRAINING_PLOT, POWER_PLOT):
        assert is_drawn_figure(tmp_path / name), name
