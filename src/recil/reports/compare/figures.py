"""Draws a comparison's charts: a line for each setting, with a band for its spread.

A single chart is as wide as a column of a two-column paper, and its text has a caption's size.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from recil import metric
from recil.reports.colours import GREY, colour_of
from recil.reports.compare.comparison import Comparison
from recil.reports.compare.costs import ENERGY, FLOPS, TIME
from recil.reports.compare.groups import RunGroup, Spread
from recil.reports.compare.run_settings import method_label
from recil.reports.plot_style import (
    COLUMN_IN,
    MARKERS,
    PAGE_IN,
    PAPER_TEXT_PT,
    PERCENT_AXIS_TOP,
    add_legend,
    new_figure,
    style_axes,
    use_integer_x_ticks,
    use_paper_text,
)
from recil.units import MASS_UNITS, fitting_unit

_Style = dict[str, Any]  # keyword arguments of a Matplotlib line
_Series = Callable[[RunGroup], Sequence[Spread]]  # returns a group's value for each task

# Marks on single tasks. A mark's `gid` is its label in the legend.
_RETRAINED_MARK: _Style = {
    "gid": "retrained on all data",
    "marker": "o",
    "markersize": 7,
    "markeredgewidth": 0.7,
    "fillstyle": "none",
    "color": GREY,
    "linestyle": "",
}
_FLAGGED_MARK: _Style = {
    "gid": "flagged",
    "marker": "x",
    "markersize": 3.5,
    "markeredgewidth": 0.7,
    "color": "black",
    "linestyle": "",
}
_FRONT_POINT: _Style = {"markersize": 5, "linestyle": "", "clip_on": False, "zorder": 3}

_LINE_STYLES = ("-", "--", ":", "-.")  # they tell the settings of one method apart

_CHART_HEIGHT_IN = 2.5
_LEGEND_ROW_IN = 0.15
_CHARACTERS_PER_INCH = 18
_MOST_TICKS = 10


class Chart(NamedTuple):
    title: str
    draw: Callable[[Axes], None]
    note: str = ""  # what a reader must know about its figures, shown above it


class _Quantity(NamedTuple):
    """What a chart shows for each task."""

    label: str
    series: _Series
    units: Mapping[str, float]
    note: str = ""
    marks_flags: bool = False


def available_charts(comparison: Comparison) -> dict[str, Chart]:
    """Return the charts for which some setting has data, keyed by the stem of their files."""
    title = f"Pareto front of accuracy and {comparison.cost.title}"
    note = _energy_note(comparison) if comparison.cost.name == "energy" else ""
    charts = {"front": Chart(title, partial(_draw_front, comparison), note)}

    for name, quantity in _quantities(comparison).items():
        if np.isfinite(_all_means(comparison, quantity)).any():
            draw = partial(_draw_curves, comparison, quantity)
            charts[name] = Chart(quantity.label, draw, quantity.note)
    return charts


def draw_figure(comparison: Comparison, charts: Sequence[Chart]) -> Figure:
    """Draw one chart in a column's width, or several across the page, above one legend."""
    width_in = COLUMN_IN if len(charts) == 1 else PAGE_IN
    figure = new_figure("", width_in, _CHART_HEIGHT_IN)
    line_characters = int(width_in * _CHARACTERS_PER_INCH)

    (panels,) = figure.subplots(1, len(charts), squeeze=False)
    for chart, axes in zip(charts, panels, strict=True):
        notes = ["Synthetic data." if comparison.is_synthetic else "", chart.note]
        axes.set_title(fill(" ".join(notes).strip(), line_characters // len(charts) - 8))
        chart.draw(axes)
        style_axes(axes)
        use_paper_text(axes)

    styles = _group_styles(comparison)
    handles = [Line2D([], [], **style) for style in styles.values()]
    labels = [fill(group.label, line_characters - 8) for group in styles]
    drawn_marks = {line.get_gid() for axes in panels for line in axes.lines}
    for mark in (_RETRAINED_MARK, _FLAGGED_MARK):
        if mark["gid"] in drawn_marks:
            handles.append(Line2D([], [], **mark))
            labels.append(mark["gid"])

    entry_characters = max(map(len, labels)) + 8  # a label, with room for its line
    columns = max(1, line_characters // entry_characters)
    rows = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    figure.set_figheight(_CHART_HEIGHT_IN + _LEGEND_ROW_IN * rows)
    add_legend(figure, handles, labels, columns, PAPER_TEXT_PT)
    return figure


def _quantities(comparison: Comparison) -> dict[str, _Quantity]:
    def accuracy(key: str, label: str) -> _Quantity:
        note = "The accuracy may be too high." if comparison.may_be_too_high(key) else ""
        return _Quantity(label, _metric_series(key), {"%": 1.0}, note)

    key = comparison.accuracy_key
    quantities = {"accuracy": accuracy(key, accuracy_label(key))}
    if key == metric.ACCURACY_TEST:
        label = accuracy_label(metric.ACCURACY_TOP1)
        quantities["accuracy-validation"] = accuracy(metric.ACCURACY_TOP1, label)

    note = _energy_note(comparison)
    if carbon := comparison.settings.carbon:
        series = partial(_summed_energy, per_kwh=carbon.g_per_kwh)
        quantities["co2"] = _Quantity("CO₂ so far", series, MASS_UNITS, f"{note} At {carbon}.")
    brought = comparison.tasks_bring
    return quantities | {
        "accuracy-old": accuracy(metric.ACCURACY_OLD, f"accuracy on old {brought}"),
        "accuracy-new": accuracy(metric.ACCURACY_NEW, f"accuracy on new {brought}"),
        "energy": _Quantity(
            "net energy of the task", _metric_series(ENERGY.key), ENERGY.units, note, True
        ),
        "energy-summed": _Quantity("net energy so far", _summed_energy, ENERGY.units, note),
        "time": _Quantity(
            "training time of the task", _metric_series(TIME.key), TIME.units, marks_flags=True
        ),
        "flops": _Quantity("training of the task", _metric_series(FLOPS.key), FLOPS.units),
        "size": _Quantity("ONNX model", _metric_series(metric.MODEL_ONNX_MB), {"MB": 1.0}),
        "memory": _Quantity(
            "memory with exemplars", _metric_series(metric.MEMORY_TOTAL_MB), {"MB": 1.0}
        ),
    }


def accuracy_label(key: str) -> str:
    return "test accuracy" if key == metric.ACCURACY_TEST else "validation accuracy"


def _energy_note(comparison: Comparison) -> str:
    return f"Energy is {comparison.energy_meaning}."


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
    x_label, x_by_group = _x_axis(comparison)
    # A flag that every task has is not marked, since it singles none out. The caveats list it.
    all_flags = [set(task.flags) for run in comparison.runs for task in run.tasks]
    common_flags = set.intersection(*all_flags)

    for group, style in _group_styles(comparison).items():
        points = quantity.series(group)
        x = x_by_group[group]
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

    axes.set(xlabel=x_label, ylabel=f"{quantity.label}, {unit}")
    top = PERCENT_AXIS_TOP if unit == "%" else 1.08 * axes.dataLim.y1
    axes.set_ylim(min(0, axes.dataLim.y0), top or 1)
    use_integer_x_ticks(axes)
    ticks = np.unique(np.concatenate(list(x_by_group.values())))
    if len(ticks) <= _MOST_TICKS and (np.diff(ticks) >= np.ptp(ticks) / (2 * _MOST_TICKS)).all():
        axes.set_xticks(ticks)


def _x_axis(comparison: Comparison) -> tuple[str, dict[RunGroup, NDArray[np.float64]]]:
    """Return the x axis's label, and each group's values: its classes, if every task adds some."""
    classes = {
        group: np.array([point.mean for point in group.series(metric.DATA_CLASSES)])
        for group in comparison.groups
    }
    if all((np.diff(counts, prepend=0) > 0).all() for counts in classes.values()):
        return "number of classes", classes
    return "task", {group: np.arange(len(counts), dtype=float) for group, counts in classes.items()}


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
    front_accuracies = np.maximum.accumulate([group.accuracy.mean for group in comparison.front])
    axes.step(
        front_costs, front_accuracies, where="post", color=GREY, linestyle="--", linewidth=0.7
    )
    for group, style in _group_styles(comparison).items():
        total = comparison.total(group)
        axes.errorbar(
            total.mean / unit_size,
            group.accuracy.mean,
            xerr=None if total.sd is None else total.sd / unit_size,
            yerr=group.accuracy.sd,
            **(style | _FRONT_POINT),
        )

    y_label = f"average {accuracy_label(comparison.accuracy_key)}, %"
    axes.set(xlabel=f"{comparison.cost.title}, {unit}", ylabel=y_label)
    axes.margins(0.1)
    # The x axis includes 0, while `margins` is relative to the range of the data alone.
    right = axes.dataLim.x1 or 1
    axes.set_xlim(min(0, axes.dataLim.x0) - 0.04 * right, 1.08 * right)


def _group_styles(comparison: Comparison) -> dict[RunGroup, _Style]:
    """Return each group's style. Markers are hollow, so that equal curves stay visible."""
    styles = {}
    lines_by_colour: Counter[str] = Counter()
    for position, group in enumerate(comparison.groups):
        colour = colour_of(method_label(group.runs[0]))
        styles[group] = {
            "color": colour,
            "linestyle": _LINE_STYLES[lines_by_colour[colour] % len(_LINE_STYLES)],
            "linewidth": 1,
            "marker": MARKERS[position % len(MARKERS)],
            "markersize": 3,
            "markeredgewidth": 0.7,
            "markerfacecolor": "none",
        }
        lines_by_colour[colour] += 1
    return styles
