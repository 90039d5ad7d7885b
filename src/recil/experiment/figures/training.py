"""Plots each phase's loss terms and training accuracy, epoch by epoch."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from recil.runs.results import Results
from recil.support.plot_style import BLUE, LINE_COLOURS, new_figure, save, tidy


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
