"""Draws a comparison's charts: a line for each setting, with a band for its spread."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from recil import metric
from recil.reports.compare.comparison import Comparison
from recil.reports.compare.costs import ENERGY, FLOPS, TIME
from recil.reports.compare.groups import RunGroup, Spread
from recil.reports.plot_style import (
    GREY,
    LINE_COLOURS,
    MARKERS,
    PERCENT_AXIS_TOP,
    add_legend,
    new_figure,
    style_axes,
    use_integer_x_ticks,
)
from recil.reports.wording import photo_noun
from recil.units import MASS_UNITS, fitting_unit

_Style = dict[str, Any]  # keyword arguments of a Matplotlib line
_Series = Callable[[RunGroup], Sequence[Spread]]  # returns a group's value for each task

# Marks on single tasks. A mark's `gid` is its label in the legend.
_RETRAINED_MARK: _Style = {
    "gid": "retrained on all data",
    "marker": "o",
    "markersize": 11,
    "fillstyle": "none",
    "color": GREY,
    "linestyle": "",
}
_FLAGGED_MARK: _Style = {
    "gid": "flagged",
    "marker": "x",
    "markersize": 5,
    "color": "black",
    "linestyle": "",
}
_FRONT_POINT: _Style = {"markersize": 9, "linestyle": "", "clip_on": False, "zorder": 3}

# Curves are shifted sideways by up to this share of a task, so that equal ones stay visible.
_MAX_SHIFT = 0.15
_TITLE_WIDTH = 52  # in characters
_LEGEND_CHARACTERS_PER_INCH = 11


class Chart(NamedTuple):
    title: str
    draw: Callable[[Axes], None]


class _Quantity(NamedTuple):
    """What a chart shows for each task."""

    title: str
    series: _Series
    units: Mapping[str, float]
    marks_flags: bool = False


def available_charts(comparison: Comparison) -> dict[str, Chart]:
    """Return the charts for which some setting has data, keyed by the stem of their files."""
    title = f"Pareto front of accuracy and {comparison.cost.title}"
    if comparison.cost.name == "energy":
        title += f" ({comparison.energy_meaning})"
    charts = {"front": Chart(title, partial(_draw_front, comparison))}

    for name, quantity in _quantities(comparison).items():
        if np.isfinite(_all_means(comparison, quantity)).any():
            charts[name] = Chart(quantity.title, partial(_draw_curves, comparison, quantity))
    return charts


def draw_figure(comparison: Comparison, charts: Sequence[Chart]) -> Figure:
    """Draw charts side by side, above one shared legend."""
    labels = [group.label for group in comparison.groups]
    width_in = 1.2 + 4.4 * len(charts)
    entry_characters = max(12, *map(len, labels)) + 6  # a label, with room for its line
    legend_columns = max(1, int(width_in * _LEGEND_CHARACTERS_PER_INCH / entry_characters))
    height_in = 3.9 + 0.22 * (len(labels) + 2) / legend_columns
    figure = new_figure("Synthetic data" if comparison.is_synthetic else "", width_in, height_in)

    (panels,) = figure.subplots(1, len(charts), squeeze=False)
    for chart, axes in zip(charts, panels, strict=True):
        axes.set_title(fill(chart.title, _TITLE_WIDTH), fontsize=11)
        chart.draw(axes)
        style_axes(axes)

    handles = [Line2D([], [], **style) for style in _group_styles(comparison).values()]
    drawn_marks = {line.get_gid() for axes in panels for line in axes.lines}
    for mark in (_RETRAINED_MARK, _FLAGGED_MARK):
        if mark["gid"] in drawn_marks:
            handles.append(Line2D([], [], **mark))
            labels.append(mark["gid"])
    add_legend(figure, handles, labels, legend_columns)
    return figure


def _quantities(comparison: Comparison) -> dict[str, _Quantity]:
    def accuracy(key: str, title: str) -> _Quantity:
        return _Quantity(title, _metric_series(key), {"%": 1.0})

    def overall_accuracy(key: str) -> _Quantity:
        return accuracy(key, accuracy_title(key, comparison.may_be_too_high(key)))

    quantities = {"accuracy": overall_accuracy(comparison.accuracy_key)}
    if comparison.accuracy_key == metric.ACCURACY_TEST:
        quantities["accuracy-validation"] = overall_accuracy(metric.ACCURACY_TOP1)

    meaning = comparison.energy_meaning
    if carbon := comparison.settings.carbon:
        title = f"CO₂ of the net energy ({meaning}), summed, at {carbon}"
        quantities["co2"] = _Quantity(
            title, partial(_summed_energy, per_kwh=carbon.g_per_kwh), MASS_UNITS
        )
    return quantities | {
        "accuracy-old": accuracy(metric.ACCURACY_OLD, f"Accuracy on old {comparison.tasks_bring}"),
        "accuracy-new": accuracy(metric.ACCURACY_NEW, f"Accuracy on new {comparison.tasks_bring}"),
        "energy": _Quantity(
            f"Net energy per task ({meaning})",
            _metric_series(ENERGY.key),
            ENERGY.units,
            marks_flags=True,
        ),
        "energy-summed": _Quantity(f"Net energy, summed ({meaning})", _summed_energy, ENERGY.units),
        "time": _Quantity(
            "Training time per task", _metric_series(TIME.key), TIME.units, marks_flags=True
        ),
        "flops": _Quantity("Training FLOPs per task", _metric_series(FLOPS.key), FLOPS.units),
        "size": _Quantity("ONNX model size", _metric_series(metric.MODEL_ONNX_MB), {"MB": 1.0}),
        "memory": _Quantity(
            "Memory, with exemplars", _metric_series(metric.MEMORY_TOTAL_MB), {"MB": 1.0}
        ),
    }


def accuracy_title(key: str, may_be_too_high: bool) -> str:
    title = f"Accuracy on the {photo_noun(key)}s"
    return f"{title}, maybe too high" if may_be_too_high else title


def _metric_series(key: str) -> _Series:
    return lambda group: group.series(key)


def _summed_energy(group: RunGroup, per_kwh: float = 1) -> list[Spread]:
    """Return the energy up to and including each task, in kWh or at a rate for each kWh."""
    totals = []
    for task in range(len(group.increments)):
        kwh_by_seed = group.values_by_seed(partial(ENERGY.total, task_count=task + 1))
        amounts = [kwh * per_kwh for kwh in kwh_by_seed]
        totals.append(Spread.of(amounts) if amounts else Spread(np.nan))
    return totals


def _all_means(comparison: Comparison, quantity: _Quantity) -> list[float]:
    return [point.mean for group in comparison.groups for point in quantity.series(group)]


def _draw_curves(comparison: Comparison, quantity: _Quantity, axes: Axes) -> None:
    highest = np.nanmax(_all_means(comparison, quantity))
    unit, unit_size = fitting_unit(highest / 2, quantity.units)
    increments = {tuple(group.increments) for group in comparison.groups}
    is_by_task = len(increments) == 1 or not all(map(any, increments))  # all 0 if unknown
    shifts = np.linspace(-1, 1, len(comparison.groups) + 2)[1:-1] * _MAX_SHIFT
    # A flag that every task has is not marked, since it singles none out. The caveats list it.
    all_flags = [set(task.flags) for run in comparison.runs for task in run.tasks]
    common_flags = set.intersection(*all_flags)

    for (group, style), shift in zip(_group_styles(comparison).items(), shifts, strict=True):
        points = quantity.series(group)
        ticks = np.arange(len(points)) if is_by_task else np.cumsum(group.increments)
        x = shift + ticks
        mean = np.array([point.mean for point in points]) / unit_size
        sd = np.array([point.sd or 0 for point in points]) / unit_size
        axes.plot(x, mean, clip_on=False, **style)
        axes.fill_between(x, mean - sd, mean + sd, color=style["color"], alpha=0.18, lw=0)

        is_joint = _joint_tasks(group)
        is_update = is_joint & (x > x[0]) & np.isfinite(mean)
        if is_update.any() and not is_joint.all():
            mark = _RETRAINED_MARK | {"color": style["color"]}
            axes.plot(x[is_update], mean[is_update], **mark)
        is_flagged = _flagged_tasks(group, ignoring=common_flags)
        if quantity.marks_flags and is_flagged.any():
            axes.plot(x[is_flagged], mean[is_flagged], **_FLAGGED_MARK)

    axes.set(xlabel="task" if is_by_task else "classes learned", ylabel=unit)
    top = PERCENT_AXIS_TOP if unit == "%" else 1.08 * axes.dataLim.y1
    axes.set_ylim(min(0, axes.dataLim.y0), top or 1)
    use_integer_x_ticks(axes)


def _joint_tasks(group: RunGroup) -> NDArray[np.bool_]:
    """Return for each task whether any of the group's runs trained it jointly."""
    by_run = [[task.kind == "joint" for task in run.tasks] for run in group.runs]
    return np.logical_or.reduce(by_run)


def _flagged_tasks(group: RunGroup, ignoring: set[str]) -> NDArray[np.bool_]:
    """Return for each task whether any of the group's runs has a flag on it."""
    by_run = [[bool(set(task.flags) - ignoring) for task in run.tasks] for run in group.runs]
    return np.logical_or.reduce(by_run)


def _draw_front(comparison: Comparison, axes: Axes) -> None:
    highest = max(comparison.total(group).mean for group in comparison.groups)
    unit, unit_size = fitting_unit(highest, comparison.cost.units)

    front_costs = [comparison.total(group).mean / unit_size for group in comparison.front]
    front_accuracies = [group.accuracy.mean for group in comparison.front]
    axes.step(front_costs, front_accuracies, where="post", color=GREY, linestyle="--", linewidth=1)
    for group, style in _group_styles(comparison).items():
        total = comparison.total(group)
        axes.errorbar(
            total.mean / unit_size,
            group.accuracy.mean,
            xerr=None if total.sd is None else total.sd / unit_size,
            yerr=group.accuracy.sd,
            **(style | _FRONT_POINT),
        )

    subset = "test" if comparison.accuracy_key == metric.ACCURACY_TEST else "validation"
    axes.set(xlabel=f"{comparison.cost.title}, {unit}", ylabel=f"average {subset} accuracy, %")
    axes.margins(0.1)
    # The x axis includes 0, while `margins` is relative to the range of the data alone.
    right = axes.dataLim.x1 or 1
    axes.set_xlim(min(0, axes.dataLim.x0) - 0.04 * right, 1.08 * right)


def _group_styles(comparison: Comparison) -> dict[RunGroup, _Style]:
    return {
        group: {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.6}
        for group, colour, marker in zip(comparison.groups, cycle(LINE_COLOURS), cycle(MARKERS))
    }
