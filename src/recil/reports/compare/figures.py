"""Draws a comparison's charts: a line for each setting, with a band for its spread."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from recil import metric
from recil.reports.compare.comparison import Comparison, accuracy
from recil.reports.compare.costs import ENERGY, FLOPS, TIME
from recil.reports.compare.groups import RunGroup, Spread
from recil.reports.plot_style import GREY, LINE_COLOURS, MARKERS, add_legend, new_figure, tidy
from recil.reports.wording import photo_noun
from recil.units import fitting_unit

_RING: dict[str, Any] = {"marker": "o", "markersize": 11, "fillstyle": "none", "linestyle": ""}
_CROSS: dict[str, Any] = {"marker": "x", "markersize": 5, "color": "black", "linestyle": ""}
_POINT: dict[str, Any] = {"markersize": 9, "linestyle": "", "clip_on": False, "zorder": 3}
_WIDEST_SHIFT = 0.15  # of a task

Series = Callable[[RunGroup], Sequence[Spread]]


class Chart(NamedTuple):
    title: str
    draw: Callable[[Axes], None]


def charts(comparison: Comparison) -> dict[str, Chart]:
    """Return the charts for which some setting has data, keyed by their files' stem."""
    source = f" ({comparison.energy_meaning})" if comparison.cost.name == "energy" else ""
    title = f"Pareto front of accuracy and {comparison.cost.title}{source}"
    return {"front": Chart(title, partial(_draw_front, comparison)), **dict(_curves(comparison))}


def draw(comparison: Comparison, shown: Sequence[Chart]) -> Figure:
    """Draw charts side by side, above one shared legend."""
    labels = [group.label for group in comparison.groups]
    width_in = 1.2 + 4.4 * len(shown)
    columns = max(1, int(width_in * 11 / (max(12, *map(len, labels)) + 6)))
    height_in = 3.9 + 0.22 * (len(labels) + 2) / columns
    figure = new_figure("Synthetic data" if comparison.is_synthetic else "", width_in, height_in)
    keys: dict[str, Any] = {}
    for chart, axes in zip(shown, figure.subplots(1, len(shown), squeeze=False)[0], strict=True):
        axes.set_title(fill(chart.title, 52), fontsize=11)
        chart.draw(axes)
        tidy(axes)
        keys |= {line.get_gid(): line for line in axes.lines if line.get_gid()}
    handles = [Line2D([], [], **style) for _, style in _styled(comparison)]
    marks = {"retrained on all data": _RING | {"color": GREY}, "flagged": _CROSS}
    used = [label for label in marks if label in keys]
    handles += [Line2D([], [], **marks[label]) for label in used]
    add_legend(figure, handles, labels + used, columns)
    return figure


def _curves(comparison: Comparison) -> Iterator[tuple[str, Chart]]:
    meaning, percent = comparison.energy_meaning, {"%": 1.0}
    key, title = comparison.accuracy_key, _accuracy_title(comparison, metric.ACCURACY_TOP1)
    validation = [("accuracy-validation", title, _by_task(metric.ACCURACY_TOP1), percent)]
    for name, title, series, units in (
        ("accuracy", _accuracy_title(comparison, key), _by_task(key), percent),
        *(validation if key == metric.ACCURACY_TEST else []),
        ("accuracy-old", "Accuracy on old classes", _by_task(metric.ACCURACY_OLD), percent),
        ("accuracy-new", "Accuracy on new classes", _by_task(metric.ACCURACY_NEW), percent),
        ("energy", f"Net energy per task ({meaning})", _by_task(ENERGY.key), ENERGY.units),
        ("energy-summed", f"Net energy, summed ({meaning})", _summed_energy, ENERGY.units),
        ("time", "Training time per task", _by_task(TIME.key), TIME.units),
        ("flops", "Training FLOPs per task", _by_task(FLOPS.key), FLOPS.units),
        ("size", "ONNX model size", _by_task(metric.MODEL_ONNX_MB), {"MB": 1.0}),
    ):
        means = np.array([point.mean for one in comparison.groups for point in series(one)])
        if np.isfinite(means).any():
            unit = fitting_unit(np.nanmax(means) / 2, units)
            flags = name in ("energy", "time")
            yield name, Chart(title, partial(_draw_curves, comparison, series, unit, flags))


def _accuracy_title(comparison: Comparison, key: str) -> str:
    bound = ", maybe too high" if comparison.may_be_too_high(key) else ""
    return f"Accuracy on the {photo_noun(key)}s{bound}"


def _by_task(key: str) -> Series:
    return lambda group: group.series(key)


def _summed_energy(group: RunGroup) -> list[Spread]:
    totals = (partial(ENERGY.total, tasks=task + 1) for task in range(len(group.increments)))
    return [group.spread(total) or Spread(np.nan) for total in totals]


def _draw_curves(
    comparison: Comparison, series: Series, unit: tuple[str, float], flags: bool, axes: Axes
) -> None:
    # A flag that every task has is not marked, since it singles none out. The caveats list it.
    shared = set.intersection(*({*task.flags} for run in comparison.runs for task in run.tasks))
    by_task = len({tuple(group.increments) for group in comparison.groups}) == 1
    # Side by side, so that equal curves do not hide each other.
    shifts = np.linspace(-1, 1, len(comparison.groups) + 2)[1:-1] * _WIDEST_SHIFT
    for (group, style), shift in zip(_styled(comparison), shifts, strict=True):
        points = series(group)
        x = shift + (np.arange(len(points)) if by_task else np.cumsum(group.increments))
        mean = np.array([point.mean for point in points]) / unit[1]
        sd = np.array([point.sd or 0 for point in points]) / unit[1]
        axes.plot(x, mean, clip_on=False, **style)
        axes.fill_between(x, mean - sd, mean + sd, color=style["color"], alpha=0.18, lw=0)
        by_number = list(zip(*(run.tasks for run in group.runs), strict=True))
        joint = np.array([any(task.kind == "joint" for task in same) for same in by_number])
        updates = joint & (x > x[0]) & np.isfinite(mean)
        if updates.any() and not joint.all():
            ring = _RING | {"color": style["color"]}
            axes.plot(x[updates], mean[updates], gid="retrained on all data", **ring)
        flagged = np.array([any({*task.flags} - shared for task in same) for same in by_number])
        if flags and flagged.any():
            axes.plot(x[flagged], mean[flagged], gid="flagged", **_CROSS)
    axes.set(xlabel="task" if by_task else "classes learned", ylabel=unit[0])
    axes.set_ylim(min(0, axes.dataLim.y0), 102 if unit[0] == "%" else 1.08 * axes.dataLim.y1 or 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_front(comparison: Comparison, axes: Axes) -> None:
    cost, front = comparison.cost, comparison.front
    highest = max(comparison.total(group).mean for group in comparison.groups)
    unit, size = fitting_unit(highest, cost.units)
    totals = [comparison.total(group).mean / size for group in front]
    means = [accuracy(group).mean for group in front]
    axes.step(totals, means, where="post", color=GREY, linestyle="--", linewidth=1)
    for group, style in _styled(comparison):
        total, average = comparison.total(group), accuracy(group)
        spread_x = total.sd and total.sd / size
        axes.errorbar(total.mean / size, average.mean, average.sd, spread_x, **style | _POINT)
    kind = "test" if comparison.accuracy_key == metric.ACCURACY_TEST else "validation"
    axes.set(xlabel=f"{cost.title}, {unit}", ylabel=f"average {kind} accuracy, %")
    axes.margins(0.1)
    reach = axes.dataLim.x1 or 1  # margins are relative to the data's range, not to the axis's
    axes.set_xlim(min(0, axes.dataLim.x0) - 0.04 * reach, 1.08 * reach)


def _styled(comparison: Comparison) -> Iterator[tuple[RunGroup, dict[str, Any]]]:
    for group, colour, marker in zip(comparison.groups, cycle(LINE_COLOURS), cycle(MARKERS)):
        yield group, {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.6}
