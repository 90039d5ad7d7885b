"""Tabulates and draws the accuracy matrix: after each task, the accuracy on each task so far."""

import math
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from recil.reports.compare.comparison import Comparison
from recil.reports.compare.groups import RunGroup
from recil.reports.plot_style import COLUMN_IN, PAGE_IN, PAPER_TEXT_PT, new_figure, use_paper_text

MATRIX_COLUMNS = ("setting", "run", "seed", "after_task", "on_task", "accuracy")

_PANELS_PER_ROW = 4
_COLOUR_BAR_IN = 0.7
_TITLE_WIDTH = 24  # in characters
_MOST_TASKS_WITH_NUMBERS = 6


def matrix_records(comparison: Comparison) -> list[dict[str, object]]:
    """Return the rows of matrix.csv, one for each known cell of each run's matrix."""
    records: list[dict[str, object]] = []
    for group in comparison.groups:
        for run in group.runs:
            for task in run.tasks:
                for earlier, accuracy in enumerate(task.accuracy_by_task):
                    row = (
                        group.label,
                        run.name,
                        run.settings["seed"],
                        task.task,
                        earlier,
                        accuracy,
                    )
                    if accuracy is not None:
                        records.append(dict(zip(MATRIX_COLUMNS, row, strict=True)))
    return records


def draw_matrices(comparison: Comparison) -> Figure | None:
    """Draw each setting's matrix, averaged over its runs. Return None if none has two tasks."""
    matrices = {group.label: _mean_matrix(group) for group in comparison.groups}
    matrices = {label: cells for label, cells in matrices.items() if np.isfinite(cells).sum() > 1}
    if not matrices:
        return None

    columns = min(len(matrices), _PANELS_PER_ROW)
    rows = math.ceil(len(matrices) / columns)
    width_in = COLUMN_IN if columns == 1 else PAGE_IN
    panel_in = min((width_in - _COLOUR_BAR_IN) / columns, COLUMN_IN - _COLOUR_BAR_IN)
    figure = new_figure("", width_in, rows * (panel_in + 0.25))
    for position, (label, cells) in enumerate(matrices.items(), start=1):
        axes = figure.add_subplot(rows, columns, position)
        axes.set_title(fill(label, _TITLE_WIDTH))
        axes.set(xlabel=f"on the {comparison.tasks_bring} of task", ylabel="after task")
        image = _draw_matrix(cells, axes)
        use_paper_text(axes)
    data = "\n(synthetic data)" if comparison.is_synthetic else ""
    label = f"validation accuracy, %{data}"
    use_paper_text(figure.colorbar(image, ax=figure.axes, label=label, shrink=0.8 / rows).ax)
    return figure


def _mean_matrix(group: RunGroup) -> NDArray[np.float64]:
    task_count = len(group.increments)
    by_run = np.full((len(group.runs), task_count, task_count), np.nan)
    for cells, run in zip(by_run, group.runs, strict=True):
        for row, task in zip(cells, run.tasks, strict=True):
            row[: len(task.accuracy_by_task)] = np.array(task.accuracy_by_task, dtype=float)
    return by_run.mean(0)


def _draw_matrix(cells: NDArray[np.float64], axes: Axes) -> AxesImage:
    image = axes.imshow(cells, vmin=0, vmax=100, cmap="cividis")
    axes.spines[:].set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    if len(cells) <= _MOST_TASKS_WITH_NUMBERS:
        for row, column in np.argwhere(np.isfinite(cells)):
            accuracy = cells[row, column]
            colour = "black" if accuracy > 55 else "white"
            text = axes.text(column, row, f"{accuracy:.0f}", ha="center", va="center")
            text.set(color=colour, fontsize=PAPER_TEXT_PT - 1)
    return image
