"""Draws a plan: the best schedules' accuracy by task, and the Pareto front of alternatives."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recil.reports.colours import BLUE, GREY, ORANGE, RED
from recil.reports.compare.caveats import too_high_warning
from recil.reports.compare.costs import energy_meaning
from recil.reports.compare.figures import accuracy_label
from recil.reports.plan.choice import RetrainingPlan
from recil.reports.plan.schedule import Retraining
from recil.reports.plan.wording import best_schedules
from recil.reports.plot_style import (
    MARKERS,
    PERCENT_AXIS_TOP,
    add_legend,
    new_figure,
    style_axes,
    use_integer_x_ticks,
)
from recil.units import fitting_unit

_LegendEntries = dict[str, Line2D]  # keyed by label


def draw_plan(plan: RetrainingPlan) -> Figure:
    """Return the plan's two charts side by side. A hollow marker is a forecast."""
    is_synthetic = any(run.synthetic_data for run in plan.runs)
    figure = new_figure("Synthetic data" if is_synthetic else "", 12, 5)
    task_axes, front_axes = figure.subplots(1, 2)
    unit, unit_size = fitting_unit(plan.front[-1].cost, plan.cost.units)

    legend: _LegendEntries = {}
    schedules = best_schedules(plan)
    for (heading, schedule), colour in zip(schedules.items(), (BLUE, ORANGE), strict=False):
        label = f"{heading}: {schedule.label}, {schedule.rule}"
        legend[label] = _draw_accuracy_by_task(task_axes, schedule, colour)
        lowest_accuracy = min(schedule.accuracies)
        front_axes.plot(schedule.cost / unit_size, lowest_accuracy, "*", color=colour, ms=16)
    legend |= _draw_front(front_axes, plan, unit_size)
    legend["forecast, with its standard deviation"] = Line2D(
        [], [], color=GREY, marker="o", markerfacecolor="white", linestyle=""
    )

    if min_accuracy := plan.settings.min_accuracy:
        task_axes.axhline(min_accuracy, color=RED, linestyle=":")
        legend["target"] = front_axes.axhline(min_accuracy, color=RED, linestyle=":")
    if budget_kwh := plan.settings.budget_kwh:
        legend["target"] = front_axes.axvline(budget_kwh / unit_size, color=RED, linestyle=":")

    _label_task_axes(task_axes, plan)
    _label_front_axes(front_axes, plan, unit)
    add_legend(figure, list(legend.values()), list(legend), columns=2)
    return figure


def _draw_accuracy_by_task(axes: Axes, schedule: Retraining, colour: str) -> Line2D:
    """Draw a schedule's accuracies, and return their line for the legend."""
    accuracies = np.array(schedule.accuracies)
    tasks = np.arange(len(accuracies))
    deviations = schedule.by_task(schedule.segments.accuracy_sd)
    faces = [colour if is_measured else "white" for is_measured in schedule.is_measured]

    axes.errorbar(tasks, accuracies, yerr=deviations, fmt="none", color=colour)
    axes.scatter(
        tasks, accuracies, s=24, facecolors=faces, edgecolors=colour, zorder=3, clip_on=False
    )
    (line,) = axes.plot(tasks, accuracies, color=colour)
    return line


def _draw_front(axes: Axes, plan: RetrainingPlan, unit_size: float) -> _LegendEntries:
    """Draw the schedules on the Pareto front, with one kind of marker for each setting."""
    legend = {}
    for segments, marker in zip(plan.segments, cycle(MARKERS)):
        schedules = [schedule for schedule in plan.front if schedule.segments is segments]
        for schedule in schedules:
            worst_task = schedule.worst_task
            axes.errorbar(
                schedule.cost / unit_size,
                schedule.accuracies[worst_task],
                yerr=schedule.by_task(segments.accuracy_sd)[worst_task],
                marker=marker,
                color=GREY,
                elinewidth=0.6,
                markerfacecolor="white" if schedule.has_forecasts else GREY,
            )
        if schedules:
            label = f"Front: {segments.group.label}"
            legend[label] = Line2D([], [], color=GREY, marker=marker, linestyle="")
    return legend


def _label_task_axes(axes: Axes, plan: RetrainingPlan) -> None:
    group = plan.recommended.group
    title = "Accuracy by task" + (", maybe too high" if too_high_warning([group]) else "")
    y_label = f"{accuracy_label(group.accuracy_key)}, %"
    axes.set(title=title, xlabel="task", ylabel=y_label, ylim=(0, PERCENT_AXIS_TOP))
    use_integer_x_ticks(axes)
    style_axes(axes)


def _label_front_axes(axes: Axes, plan: RetrainingPlan, unit: str) -> None:
    x_label = f"{plan.cost.title}, {unit}"
    if plan.cost.name == "energy":
        x_label += f"\n({energy_meaning(plan.runs)})"
    axes.set(title="Pareto front of alternatives", xlabel=x_label, ylabel="lowest accuracy, %")
    style_axes(axes)
