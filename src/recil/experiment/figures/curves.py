"""Plots a run's accuracy and costs, task by task."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from recil import metric
from recil.energy.sources import meaning_of
from recil.runs import net_energy
from recil.runs.headline import why_too_high
from recil.runs.results import Results
from recil.support.plot_style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, new_figure, save, tidy

_ACCURACIES = {
    metric.ACCURACY_PARTIAL: ("the classes that still have validation photos", BLUE),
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
    _mark_too_small(panels["energy"], results)
    panels["energy"].set_title(
        f"Net energy, Wh\n{meaning_of(source) if source else 'not recorded'}"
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
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    save(figure, path)


def _series(results: Results, key: str, factor: float = 1) -> list[float]:
    return [task.metrics.get(key, math.nan) * factor for task in results.tasks]


def _plot_accuracy(axes: Axes, results: Results) -> None:
    _plot_with_interval(axes, results, metric.ACCURACY_TOP1, BLUE, "all classes")
    _plot_with_interval(axes, results, metric.ACCURACY_TEST, "black", "test photos")
    for key, (label, colour) in _ACCURACIES.items():
        if any(key in task.metrics for task in results.tasks):
            style = "s:" if key == metric.ACCURACY_PARTIAL else ".-"
            axes.plot(_series(results, key), style, color=colour, linewidth=1, label=label)
    if joint := [task.task for task in results.tasks if task.kind == "joint"]:
        axes.vlines(joint, 0, 100, color=RED, linestyle=":", label="trained jointly")
    for index, task in enumerate(task for task in results.tasks if task.keeps_all_old_data):
        once = None if index else "all old data kept"
        axes.axvspan(task.task - 0.5, task.task + 0.5, color=GREY, alpha=0.15, lw=0, label=once)
    if held := [task.task for task in results.tasks if task.held_back]:
        axes.plot(held, [3] * len(held), "^", color=RED, markersize=9, label="held back")
    axes.set_ylim(0, 102)
    is_bound = why_too_high(results.tasks[-1], metric.ACCURACY_TOP1)
    bound = "\nValidation accuracy may be too high: its photos look like the training session"
    axes.set_title("Top-1 accuracy, %, with 95% intervals" + (bound if is_bound else ""))


def _plot_with_interval(axes: Axes, results: Results, key: str, colour: str, label: str) -> None:
    if any(key in task.metrics for task in results.tasks):
        low, high = (_series(results, end) for end in metric.evidence_keys(key)[1:])
        axes.vlines(range(len(low)), low, high, color=colour, alpha=0.35, linewidth=4)
        line = _series(results, key)
        axes.plot(line, "o-", color=colour, linewidth=2.5, label=label, zorder=3, clip_on=False)


def _plot_cost(axes: Axes, results: Results, key: str, factor: float) -> None:
    colours = [RED if task.kind == "joint" else BLUE for task in results.tasks]
    axes.bar(range(len(colours)), np.maximum(0, _series(results, key, factor)), color=colours)
    if not any(key in task.metrics for task in results.tasks):
        axes.set_yticks([])  # ticks around zero would suggest a measured value


def _mark_too_small(axes: Axes, results: Results) -> None:
    nets = {task.task: net_energy.of_tasks([task]) for task in results.tasks}
    if small := [task for task, net in nets.items() if net and net.is_too_small]:
        axes.plot(small, [0] * len(small), "kx", label=net_energy.TOO_SMALL, clip_on=False)
        axes.set_ylim(bottom=0)
