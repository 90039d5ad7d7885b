"""Plots a run's losses and training accuracy, epoch by epoch."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from matplotlib.axes import Axes

from recil.reports.colours import BLUE, LINE_COLOURS
from recil.reports.plot_style import (
    PERCENT_AXIS_TOP,
    add_chart_legend,
    new_figure,
    save,
    style_axes,
    use_integer_x_ticks,
)
from recil.runs.results import PhaseRecord, Results

_NumberedPhases = list[tuple[int, PhaseRecord]]  # each with the number of its task


def plot_training(results: Results, path: Path) -> None:
    """Write a plot with a column for each phase name: its losses above its accuracy."""
    phases_by_name: dict[str, _NumberedPhases] = defaultdict(list)
    for task in results.tasks:
        for phase in task.phases:
            phases_by_name[phase.name].append((task.task, phase))

    column_count = len(phases_by_name)
    task_count = len(results.tasks)
    figure = new_figure(results.title, max(9, 5 * column_count), 6.5)
    panels = figure.subplots(2, column_count, sharex=True, squeeze=False)
    for column, (name, phases) in enumerate(phases_by_name.items()):
        loss_axes, accuracy_axes = panels[:, column]
        _draw_losses(loss_axes, name, phases)
        _draw_accuracy(accuracy_axes, name, phases, task_count)
        for axes in (loss_axes, accuracy_axes):
            style_axes(axes)
            _shade_odd_tasks(axes, task_count)
    save(figure, path)


def _draw_losses(axes: Axes, name: str, phases: _NumberedPhases) -> None:
    terms = list(dict.fromkeys(term for _, phase in phases for term in phase.losses))
    handles = []
    for term, colour in zip(terms, cycle(LINE_COLOURS)):
        for task, phase in phases:
            _draw_epochs(axes, task, phase.losses.get(term, []), colour)
        (handle,) = axes.plot([], color=colour)
        handles.append(handle)
    add_chart_legend(axes, handles, terms)
    axes.set_title(f"{name}: loss by epoch", parse_math=False)


def _draw_accuracy(axes: Axes, name: str, phases: _NumberedPhases, task_count: int) -> None:
    for task, phase in phases:
        _draw_epochs(axes, task, phase.accuracy, BLUE)
    axes.set_title(f"{name}: training accuracy, %", parse_math=False)
    axes.set(xlabel="task", xlim=(-0.5, task_count - 0.5), ylim=(0, PERCENT_AXIS_TOP))
    use_integer_x_ticks(axes)


def _draw_epochs(axes: Axes, task: int, values: Sequence[float], colour: str) -> None:
    """Draw a value for each epoch, spread over the unit of the x axis that belongs to `task`."""
    positions = [task - 0.5 + (epoch + 0.5) / len(values) for epoch in range(len(values))]
    axes.plot(positions, values, ".-", color=colour, linewidth=1, markersize=4)


def _shade_odd_tasks(axes: Axes, task_count: int) -> None:
    for task in range(1, task_count, 2):
        axes.axvspan(task - 0.5, task + 0.5, color="black", alpha=0.04, lw=0)
