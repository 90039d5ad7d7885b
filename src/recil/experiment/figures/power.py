"""Plots the power log, with the tasks marked."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recil.energy.power_log import LONGEST_GAP_S, PowerLog, Readings
from recil.energy.sources import meaning_of
from recil.runs.results import EnergyOrigin, Results
from recil.support.plot_style import BLUE, GREEN, GREY, RED, new_figure, save, tidy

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
