"""Draws a plan: the best schedules' accuracy by task, and the Pareto front of alternatives."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from recil.reports.compare.costs import energy_meaning
from recil.reports.compare.finding import too_high_warning
from recil.reports.plan.choice import RetrainingPlan
from recil.reports.plan.schedule import Retraining
from recil.reports.plan.wording import answers, chosen
from recil.reports.plot_style import BLUE, GREY, MARKERS, ORANGE, RED, add_legend, new_figure, tidy
from recil.reports.wording import photo_noun
from recil.units import fitting_unit

Keys = dict[str, Line2D]  # legend entries, keyed by label


def draw_plan(plan: RetrainingPlan) -> Figure:
    synthetic = any(run.synthetic_data for run in plan.runs)
    figure = new_figure("Synthetic data" if synthetic else "", 12, 5)
    by_task, front = figure.subplots(1, 2)
    unit, size = fitting_unit(plan.front[-1].cost, plan.cost.units)
    keys: Keys = {}
    for (heading, schedule), colour in zip(answers(plan).items(), (BLUE, ORANGE), strict=False):
        label = f"{heading}: {schedule.label}, {schedule.rule}"
        keys[label] = _draw_tasks(by_task, schedule, colour)
        front.plot(schedule.cost / size, min(schedule.accuracies), "*", color=colour, ms=16)
    keys |= _draw_front(front, plan, size)
    keys["forecast, with its standard deviation"] = Line2D(
        [], [], color=GREY, marker="o", markerfacecolor="white", linestyle=""
    )
    for axes in (by_task, front):
        tidy(axes)
        if floor := plan.settings.min_accuracy:
            keys["target"] = axes.axhline(floor, color=RED, linestyle=":")
    if budget := plan.settings.budget_kwh:
        keys["target"] = front.axvline(budget / size, color=RED, linestyle=":")
    source = f"\n({energy_meaning(plan.runs)})" if plan.cost.name == "energy" else ""
    group = chosen(plan).segments.group
    bound = ", maybe too high" if too_high_warning([group]) else ""
    by_task.set(
        title=f"Accuracy on the {photo_noun(group.accuracy_key)}s{bound}",
        xlabel="task",
        ylabel="%",
        ylim=(0, 102),
    )
    by_task.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    front.set(title="Pareto front of alternatives", ylabel="lowest accuracy, %")
    front.set_xlabel(f"{plan.cost.title}, {unit}{source}")
    add_legend(figure, list(keys.values()), list(keys), columns=2)
    return figure


def _draw_tasks(axes: Axes, schedule: Retraining, colour: str) -> Line2D:
    tasks, mean = np.arange(len(schedule.starts)), np.array(schedule.accuracies)
    axes.errorbar(
        tasks, mean, schedule.along(schedule.segments.accuracy_sd), fmt="none", color=colour
    )
    faces = [colour if measured else "white" for measured in schedule.is_measured]
    axes.scatter(tasks, mean, s=24, facecolors=faces, edgecolors=colour, zorder=3, clip_on=False)
    return axes.plot(tasks, mean, color=colour)[0]


def _draw_front(axes: Axes, plan: RetrainingPlan, unit_size: float) -> Keys:
    keys = {}
    for segments, marker in zip(plan.segments, cycle(MARKERS)):
        for one in (schedule for schedule in plan.front if schedule.segments is segments):
            axes.errorbar(
                one.cost / unit_size,
                one.accuracies[one.worst_task],
                one.along(segments.accuracy_sd)[one.worst_task],
                marker=marker,
                color=GREY,
                elinewidth=0.6,
                markerfacecolor=GREY if all(one.is_measured) else "white",
            )
            keys[f"Front: {one.label}"] = Line2D([], [], color=GREY, marker=marker, linestyle="")
    return keys
