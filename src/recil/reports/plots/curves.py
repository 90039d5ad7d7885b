"""Plots a run's accuracy, energy, time, FLOPs and model size, task by task."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recil import metric
from recil.energy.sources import describe_source
from recil.reports.colours import BLUE, GREEN, GREY, ORANGE, PURPLE, RED
from recil.reports.plot_style import (
    PERCENT_AXIS_TOP,
    new_figure,
    save,
    style_axes,
    use_integer_x_ticks,
)
from recil.reports.wording import why_too_high
from recil.runs import net_energy
from recil.runs.results import Results

# The label, colour and line style of each accuracy that is drawn without an interval.
_MINOR_ACCURACIES = {
    metric.ACCURACY_PARTIAL: ("the classes that still have validation photos", BLUE, "s:"),
    metric.ACCURACY_OLD: ("old classes", GREEN, ".-"),
    metric.ACCURACY_NEW: ("new classes", ORANGE, ".-"),
    metric.ACCURACY_NME: ("all, by nearest mean", GREY, ".-"),
    metric.ACCURACY_TEACHER: ("all, by the teacher", PURPLE, ".-"),
}


def plot_curves(results: Results, path: Path) -> None:
    save(draw_curves(results), path)


def draw_curves(results: Results) -> Figure:
    """Return a figure with a wide panel for the accuracy, and a panel for each cost."""
    figure = new_figure(results.title, 13, 7.5)
    panels = figure.subplot_mosaic([["accuracy", "accuracy", "energy"], ["time", "flops", "size"]])
    _draw_accuracy(panels["accuracy"], results)
    _draw_energy(panels["energy"], results)
    _draw_bars(panels["time"], results, metric.TIME_TRAIN_S, "Training time, s")
    _draw_bars(panels["flops"], results, metric.FLOPS_TRAIN, "Training work, TFLOP", scale=1e-12)
    _draw_bars(panels["size"], results, metric.MODEL_ONNX_MB, "ONNX model, MB")

    for axes in panels.values():
        style_axes(axes)
        axes.set_xlabel("task")
        axes.set_xlim(-0.7, len(results.tasks) - 0.3)
        use_integer_x_ticks(axes)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure


def _draw_accuracy(axes: Axes, results: Results) -> None:
    _draw_with_interval(axes, results, metric.ACCURACY_TOP1, BLUE, "all classes")
    _draw_with_interval(axes, results, metric.ACCURACY_TEST, "black", "test photos")
    for key, (label, colour, style) in _MINOR_ACCURACIES.items():
        if _has_metric(results, key):
            axes.plot(_series(results, key), style, color=colour, linewidth=1, label=label)
    _mark_special_tasks(axes, results)

    title = "Top-1 accuracy, %"
    if results.tasks[-1].accuracy(metric.ACCURACY_TOP1):
        title += ", with 95% intervals"
    if why_too_high(results.tasks[-1], metric.ACCURACY_TOP1):
        title += "\nValidation accuracy may be too high: its photos look like the training session"
    axes.set_title(title)
    axes.set_ylim(0, PERCENT_AXIS_TOP)


def _draw_with_interval(axes: Axes, results: Results, key: str, colour: str, label: str) -> None:
    if not _has_metric(results, key):
        return
    _, low_key, high_key = metric.evidence_keys(key)
    lows = _series(results, low_key)
    highs = _series(results, high_key)
    axes.vlines(range(len(lows)), lows, highs, color=colour, alpha=0.35, linewidth=4)
    accuracies = _series(results, key)
    axes.plot(accuracies, "o-", color=colour, linewidth=2.5, label=label, zorder=3, clip_on=False)


def _mark_special_tasks(axes: Axes, results: Results) -> None:
    """Mark the tasks that were trained jointly, kept all old data, or were held back."""
    joint = [task.task for task in results.tasks if task.kind == "joint"]
    if joint:
        axes.vlines(joint, 0, 100, color=RED, linestyle=":", label="trained jointly")

    with_all_data = [task.task for task in results.tasks if task.keeps_all_old_data]
    for index, number in enumerate(with_all_data):
        label = "all old data kept" if index == 0 else None  # one legend entry for all
        axes.axvspan(number - 0.5, number + 0.5, color=GREY, alpha=0.15, lw=0, label=label)

    held_back = [task.task for task in results.tasks if task.held_back]
    if held_back:
        heights = [3] * len(held_back)
        axes.plot(held_back, heights, "^", color=RED, markersize=9, label="held back")


def _draw_energy(axes: Axes, results: Results) -> None:
    source = results.energy_source
    meaning = describe_source(source) if source else "not recorded"
    _draw_bars(axes, results, metric.ENERGY_NET_KWH, f"Net energy, Wh\n{meaning}", scale=1000)

    too_small = []
    for task in results.tasks:
        energy = net_energy.of_tasks([task])
        if energy and energy.is_too_small:
            too_small.append(task.task)
    if too_small:
        axes.plot(too_small, [0] * len(too_small), "kx", label=net_energy.TOO_SMALL, clip_on=False)
        axes.set_ylim(bottom=0)


def _draw_bars(axes: Axes, results: Results, key: str, title: str, scale: float = 1) -> None:
    """Draw a bar for each task's metric, multiplied by `scale`. A joint task's bar is red."""
    heights = np.maximum(0, [value * scale for value in _series(results, key)])
    colours = [RED if task.kind == "joint" else BLUE for task in results.tasks]
    axes.bar(range(len(heights)), heights, color=colours)
    axes.set_title(title)
    if not _has_metric(results, key):
        axes.set_yticks([])  # ticks around zero would suggest a measured value
        axes.text(0.5, 0.5, "no figure", transform=axes.transAxes, ha="center", color=GREY)


def _has_metric(results: Results, key: str) -> bool:
    return any(key in task.metrics for task in results.tasks)


def _series(results: Results, key: str) -> list[float]:
    """Return each task's value of a metric, or NaN where a task lacks it."""
    return [task.metrics.get(key, math.nan) for task in results.tasks]
