"""Draws all the plots of a run's folder."""

import math
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from recil import metric
from recil.energy.origin import EnergyOrigin
from recil.energy.power_log import LONGEST_GAP_S, PowerLog, Readings
from recil.energy.sources import meaning_of
from recil.reports.plot_style import (
    BLUE,
    GREEN,
    GREY,
    LINE_COLOURS,
    ORANGE,
    PURPLE,
    RED,
    new_figure,
    save,
    tidy,
)
from recil.reports.wording import why_too_high
from recil.runs import net_energy
from recil.runs.folder import (
    CURVES_PLOT,
    POWER_PLOT,
    TRAINING_PLOT,
    Run,
)
from recil.runs.results import Results


def plot_run(run: Run, power_log: PowerLog) -> None:
    if not run.results.tasks:
        return
    plot_curves(run.results, run.folder / CURVES_PLOT)
    if any(task.phases for task in run.results.tasks):
        plot_training(run.results, run.folder / TRAINING_PLOT)
    origin = run.results.tasks[-1].energy
    if origin and power_log.times_s:
        plot_power(run.results, origin, power_log, run.folder / POWER_PLOT)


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


# For each unit of the time axis: the longest plot that uses it, and its own length, in seconds.
_TIME_UNITS = {"seconds": (300, 1), "minutes": (3 * 3600, 60), "hours": (np.inf, 3600)}
# A long log is reduced to this many spans, which is more than the plot's width in pixels.
_MOST_SPANS = 3000
# Longer pauses are cut: next to a week between two updates, a task would be too thin to see.
_LONGEST_PAUSE_S = 600


def plot_power(results: Results, origin: EnergyOrigin, log: PowerLog, path: Path) -> None:
    logged_s = np.array(log.times_s)
    pauses_s = np.diff(logged_s, prepend=logged_s[0])
    is_cut = pauses_s > _LONGEST_PAUSE_S
    drawn_s = np.where(is_cut, 2 * LONGEST_GAP_S, pauses_s).cumsum()

    def on_axis_s(unix_s: ArrayLike) -> Any:
        return np.interp(np.asarray(unix_s), logged_s, drawn_s)

    span_s = drawn_s[-1]
    unit, unit_s = next((name, s) for name, (up_to_s, s) in _TIME_UNITS.items() if span_s < up_to_s)
    times_s, power_w = _outline(log.between())
    times_s = on_axis_s(times_s)

    figure = new_figure(f"{results.title}\nPower, {meaning_of(origin.source)}", 13, 4.8)
    axes = figure.subplots()
    axes.plot(times_s / unit_s, power_w, color="black", linewidth=0.9, label="power")
    axes.axhline(
        origin.baseline_w, color=GREY, linestyle="--", label=f"idle, {origin.baseline_w:.1f} W"
    )
    labels = {"joint": "joint task", "incremental": "incremental task"}
    numbered_s = -np.inf
    for task in results.tasks:
        start_s = on_axis_s(task.started.timestamp())
        end_s = start_s + task.window_s
        colour = RED if task.kind == "joint" else BLUE
        label = labels.pop(task.kind, None)
        axes.axvspan(start_s / unit_s, end_s / unit_s, color=colour, alpha=0.2, lw=0, label=label)
        middle_s = (start_s + end_s) / 2
        if middle_s - numbered_s > span_s / 65:  # else two numbers would overlap
            above = axes.get_xaxis_transform()
            axes.text(middle_s / unit_s, 1.01, str(task.task), transform=above, ha="center", size=8)
            numbered_s = middle_s
    for index, lost in enumerate(lost for lost in results.lost_work if lost.seconds):
        start_s = on_axis_s(lost.started.timestamp())
        edges = start_s / unit_s, (start_s + (lost.seconds or 0)) / unit_s
        axes.axvspan(*edges, color=GREY, alpha=0.3, lw=0, label=None if index else "lost work")
    for index, window in enumerate(results.use_windows):
        start_s = on_axis_s(window.started.timestamp())
        edges = start_s / unit_s, (start_s + window.seconds) / unit_s
        axes.axvspan(*edges, color=GREEN, alpha=0.2, lw=0, label=None if index else "predictions")
    x_label = f"{unit}, with long pauses cut" if is_cut.any() else unit
    axes.set(xlabel=x_label, ylabel="W", xlim=(0, None))
    axes.set_ylim(0, 1.08 * max(np.nanmax(power_w), origin.baseline_w, 1))
    tidy(axes)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    save(figure, path)


def _outline(readings: Readings) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the times and powers to plot: each short span's lowest and highest reading."""
    times_s, power_w = readings.times_s, readings.power_w
    gaps = np.flatnonzero(np.diff(times_s) > LONGEST_GAP_S) + 1
    spans = np.union1d(np.arange(0, len(times_s), 1 + len(times_s) // _MOST_SPANS), gaps)
    extremes = [pick.reduceat(power_w, spans) for pick in (np.minimum, np.maximum)]
    # NaN breaks the line, so that a gap is not drawn as if it had been measured.
    breaks = 2 * np.searchsorted(spans, gaps)
    return (
        np.insert(times_s[spans].repeat(2), breaks, np.nan),
        np.insert(np.column_stack(extremes).ravel(), breaks, np.nan),
    )


def plot_training(results: Results, path: Path) -> None:
    """Draw one column per phase name. Each task's epochs are spread over one unit of the x axis."""
    names = dict.fromkeys(phase.name for task in results.tasks for phase in task.phases)
    figure = new_figure(results.title, max(9, 5 * len(names)), 6.5)
    panels = figure.subplots(2, len(names), sharex=True, squeeze=False)
    for name, (losses, accuracy) in zip(names, panels.T, strict=True):
        phases = [
            (task.task, phase)
            for task in results.tasks
            for phase in task.phases
            if phase.name == name
        ]
        terms = list(dict.fromkeys(term for _, phase in phases for term in phase.losses))
        for term, colour in zip(terms, cycle(LINE_COLOURS)):
            for task, phase in phases:
                _plot_epochs(losses, task, phase.losses.get(term, []), colour)
        handles = [
            losses.plot([], color=colour)[0] for _, colour in zip(terms, cycle(LINE_COLOURS))
        ]
        legend = losses.legend(handles, [" "] * len(terms), frameon=False)
        for text, term in zip(legend.get_texts(), terms, strict=True):
            text.set(text=term, parse_math=False)
        for task, phase in phases:
            _plot_epochs(accuracy, task, phase.accuracy, BLUE)

        losses.set_title(f"{name}: loss by epoch", parse_math=False)
        accuracy.set_title(f"{name}: training accuracy, %", parse_math=False)
        accuracy.set(xlabel="task", xlim=(-0.5, len(results.tasks) - 0.5), ylim=(0, 102))
        accuracy.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for axes in (losses, accuracy):
            tidy(axes)
            for task in range(1, len(results.tasks), 2):
                axes.axvspan(task - 0.5, task + 0.5, color="black", alpha=0.04, lw=0)
    save(figure, path)


def _plot_epochs(axes: Axes, task: int, values: Sequence[float], colour: str) -> None:
    places = [task - 0.5 + (epoch + 0.5) / len(values) for epoch in range(len(values))]
    axes.plot(places, values, ".-", color=colour, linewidth=1, markersize=4)
