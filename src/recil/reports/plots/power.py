"""Plots a run's power over time, with its metered windows shaded."""

from datetime import datetime
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from recil.energy.origin import EnergyOrigin
from recil.energy.power_log import LONGEST_GAP_S, PowerLog, Readings
from recil.energy.sources import describe_source
from recil.reports.colours import BLUE, GREEN, GREY, RED
from recil.reports.plot_style import new_figure, save, style_axes
from recil.runs.results import Results

# A long log is reduced to about this many bins, which is more than the plot's width in pixels.
_MAX_BINS = 3000
# Longer pauses are cut: next to a week between two updates, a task would be too thin to see.
_LONGEST_PAUSE_S = 600
# More task numbers than this would overlap.
_MAX_TASK_NUMBERS = 65


class _TimeAxis:
    """Maps times to positions on an x axis from which long pauses are cut."""

    def __init__(self, log: PowerLog) -> None:
        self._logged_unix_s = np.array(log.times_s)
        pauses_s = np.diff(self._logged_unix_s, prepend=self._logged_unix_s[0])
        is_cut = pauses_s > _LONGEST_PAUSE_S
        self._drawn_s = np.where(is_cut, 2 * LONGEST_GAP_S, pauses_s).cumsum()

        self.length_s = self._drawn_s[-1]
        unit, self.unit_s = _time_unit(self.length_s)
        self.label = f"{unit}, with long pauses cut" if is_cut.any() else unit

    def positions(self, unix_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the positions of Unix times, in the axis's unit."""
        return np.interp(unix_s, self._logged_unix_s, self._drawn_s) / self.unit_s

    def span(self, started: datetime, duration_s: float) -> tuple[float, float]:
        """Return the positions at which a window starts and ends, in the axis's unit."""
        start_s = float(np.interp(started.timestamp(), self._logged_unix_s, self._drawn_s))
        return start_s / self.unit_s, (start_s + duration_s) / self.unit_s


def plot_power(results: Results, origin: EnergyOrigin, log: PowerLog, path: Path) -> None:
    """Write a plot of the power in `log`, with the idle baseline of `origin` as a line."""
    time_axis = _TimeAxis(log)
    unix_s, power_w = _envelope(log.between())
    idle_w = origin.baseline_w

    figure = new_figure(f"{results.title}\nPower, {describe_source(origin.source)}", 13, 4.8)
    axes = figure.subplots()
    axes.plot(time_axis.positions(unix_s), power_w, color="black", linewidth=0.9, label="power")
    if idle_w is not None:
        axes.axhline(idle_w, color=GREY, linestyle="--", label=f"idle, {idle_w:.1f} W")
    _shade_tasks(axes, time_axis, results)
    _shade_other_windows(axes, time_axis, results)

    axes.set(xlabel=time_axis.label, ylabel="W", xlim=(0, None))
    axes.set_ylim(0, 1.08 * max(np.nanmax(power_w), idle_w or 0, 1))
    style_axes(axes)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    save(figure, path)


def _time_unit(length_s: float) -> tuple[str, int]:
    """Return the name and the seconds of the unit that suits an axis of this length."""
    if length_s < 300:
        return "seconds", 1
    if length_s < 3 * 3600:
        return "minutes", 60
    return "hours", 3600


def _shade_tasks(axes: Axes, time_axis: _TimeAxis, results: Results) -> None:
    """Shade each task's window, and write its number above it where there is room."""
    unused_labels = {"joint": "joint task", "incremental": "incremental task"}
    min_distance = time_axis.length_s / time_axis.unit_s / _MAX_TASK_NUMBERS
    last_numbered = -np.inf
    for task in results.tasks:
        start, end = time_axis.span(task.started, task.window_s)
        colour = RED if task.kind == "joint" else BLUE
        label = unused_labels.pop(task.kind, None)  # one legend entry for each kind
        axes.axvspan(start, end, color=colour, alpha=0.2, lw=0, label=label)

        middle = (start + end) / 2
        if middle - last_numbered > min_distance:
            transform = axes.get_xaxis_transform()  # so that y = 1 is the chart's top
            axes.text(middle, 1.01, str(task.task), transform=transform, ha="center", size=8)
            last_numbered = middle


def _shade_other_windows(axes: Axes, time_axis: _TimeAxis, results: Results) -> None:
    """Shade lost work and metered predictions, with one legend entry for each of the two."""
    lost_spans = [
        time_axis.span(work.started, work.seconds) for work in results.lost_work if work.seconds
    ]
    for index, (start, end) in enumerate(lost_spans):
        label = "lost work" if index == 0 else None
        axes.axvspan(start, end, color=GREY, alpha=0.3, lw=0, label=label)

    for index, window in enumerate(results.use_windows):
        start, end = time_axis.span(window.started, window.seconds)
        label = "predictions" if index == 0 else None
        axes.axvspan(start, end, color=GREEN, alpha=0.2, lw=0, label=label)


def _envelope(readings: Readings) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the Unix times and powers to plot: the lowest and highest reading of each bin."""
    count = len(readings.times_s)
    after_gaps = np.flatnonzero(np.diff(readings.times_s) > LONGEST_GAP_S) + 1
    readings_per_bin = 1 + count // _MAX_BINS
    bin_starts = np.union1d(np.arange(0, count, readings_per_bin), after_gaps)

    lowest_w = np.minimum.reduceat(readings.power_w, bin_starts)
    highest_w = np.maximum.reduceat(readings.power_w, bin_starts)
    power_w = np.column_stack([lowest_w, highest_w]).ravel()
    unix_s = readings.times_s[bin_starts].repeat(2)

    # NaN breaks the line, so that a gap is not drawn as if it had been measured.
    breaks = 2 * np.searchsorted(bin_starts, after_gaps)
    return np.insert(unix_s, breaks, np.nan), np.insert(power_w, breaks, np.nan)
