"""Plots a run's accuracy and costs, task by task."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from recil import metric
from recil.energy.sources import SOURCE_MEANINGS
from recil.runs.results import Results
from recil.support.plot_style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, new_figure, save, tidy

_ACCURACIES = {
    metric.ACCURACY_OLD: ("old classes", GREEN),
    metric.ACCURACY_NEW: ("new classes", ORANGE),
    metric.ACCURACY_NME: ("all, by nearest mean", GREY),
    metric.ACCURACY_TEACHER: ("all, by the teacher", PURPLE),
}


def plot_curves(results: Results, path: Path) -> None:
    figure = new_figure(results.title, 13, 7.5)
    panels = figure.subplot_mosaic([["accuracy", "accuracy", "energy"], ["time", "flops", "size"]])
    source = results.energy_source
    _plot_accuracy(panels["accuracy"], results)
    _plot_cost(panels["energy"], results, metric.ENERGY_NET_KWH, 1000)
    panels["energy"].set_title(
        f"Net energy, Wh\n{SOURCE_MEANINGS[source] if source else 'not recorded'}"
    )
    for name, key, factor, title in (
        ("time", metric.TIME_TRAIN_S, 1, "Training time, s"),
        ("flops", metric.FLOPS_TRAIN, 1e-12, "Training work, TFLOP"),
        ("size", metric.MODEL_ONNX_MB, 1, "ONNX model, MB"),
    ):
        _plot_cost(panels[name], results, key, factor)
        panels[name].set_title(title)
    for axes in panels.values():
        tidy(axes)
        axes.set_xlabel("task")
        axes.set_xlim(-0.7, len(results.tasks) - 0.3)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside lower center", ncols=7, frameon=False)
    save(figure, path)


def _series(results: Results, key: str, factor: float = 1) -> list[float]:
    return [task.metrics.get(key, math.nan) * factor for task in results.tasks]


def _plot_accuracy(axes: Axes, results: Results) -> None:
    top1 = _series(results, metric.ACCURACY_TOP1)
    axes.plot(top1, "o-", color=BLUE, linewidth=2.5, label="all classes", zorder=3, clip_on=False)
    for key, (label, colour) in _ACCURACIES.items():
        if any(key in task.metrics for task in results.tasks):
            axes.plot(_series(results, key), ".-", color=colour, linewidth=1, label=label)
    if joint := [task.task for task in results.tasks if task.kind == "joint"]:
        axes.vlines(joint, 0, 100, color=RED, linestyle=":", label="trained jointly")
    for index, task in enumerate(task for task in results.tasks if task.keeps_all_old_data):
        once = None if index else "all old data kept"
        axes.axvspan(task.task - 0.5, task.task + 0.5, color=GREY, alpha=0.15, lw=0, label=once)
    axes.set_ylim(0, 102)
    axes.set_title("Top-1 accuracy, %")


def _plot_cost(axes: Axes, results: Results, key: str, factor: float) -> None:
    colours = [RED if task.kind == "joint" else BLUE for task in results.tasks]
    axes.bar(range(len(colours)), _series(results, key, factor), color=colours)
    if not any(key in task.metrics for task in results.tasks):
        axes.set_yticks([])  # ticks around zero would suggest a measured value
