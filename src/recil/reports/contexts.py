"""The table and heat map of how training on one context carries over to the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes

from recil import metric
from recil.energy.sources import describe_source
from recil.reports.colours import BLUE
from recil.reports.plot_style import new_figure, save
from recil.reports.tables import write_csv
from recil.runs.folder import Run

_TABLE = "contexts.csv"
_FIGURE = "contexts.png"
_COST_KEYS = (
    metric.SUMMARY_ENERGY_NET_KWH,
    metric.SUMMARY_ENERGY_GROSS_KWH,
    metric.SUMMARY_TIME_TRAIN_S,
)
_DARK_CELL_PERCENT = 55  # above this accuracy, the heat map is too dark for black text


@dataclass(frozen=True)
class ContextMatrix:
    """The accuracy of training on one context (a row) and validating on each (a column)."""

    name: str
    folder: Path
    runs: Mapping[str, Run]  # by the context that each run trained on

    @property
    def contexts(self) -> list[str]:
        return list(self.runs)

    @property
    def title(self) -> str:
        if any(run.results.synthetic_data for run in self.runs.values()):
            return f"{self.name} (synthetic data)"
        return self.name

    @property
    def metrics(self) -> dict[str, float]:
        """All accuracies, under their keys in MLflow."""
        metrics = {}
        for trained_on in self.contexts:
            for context, accuracy in self.row(trained_on).items():
                metrics[f"trained_on/{trained_on}/{context}"] = accuracy
        return metrics

    def row(self, trained_on: str) -> dict[str, float]:
        """Return the last task's accuracy on each context, for the run trained on `trained_on`."""
        metrics = self.runs[trained_on].results.tasks[-1].metrics
        return {context: metrics[metric.ACCURACY_CONTEXT + context] for context in self.contexts}


def write_context_report(matrix: ContextMatrix) -> list[str]:
    """Write the table and the figure into the matrix's folder, and return their file names."""
    _write_table(matrix, matrix.folder / _TABLE)
    _write_figure(matrix, matrix.folder / _FIGURE)
    return [_TABLE, _FIGURE]


def _write_table(matrix: ContextMatrix, path: Path) -> None:
    rows = []
    for context, run in matrix.runs.items():
        results = run.results
        costs = {key.removeprefix("summary/"): results.summary.get(key) for key in _COST_KEYS}
        rows.append(
            {
                "trained_on": context,
                **matrix.row(context),
                **costs,
                "energy_source": results.energy_source,
                "synthetic_data": results.synthetic_data,
            }
        )
    write_csv(path, rows)


def _write_figure(matrix: ContextMatrix, path: Path) -> None:
    count = len(matrix.contexts)
    figure = new_figure(matrix.title, width_in=5.5 + 1.1 * count, height_in=2 + 0.8 * count)
    accuracy_axes, cost_axes = figure.subplots(1, 2, sharey=True, width_ratios=(count, 2.2))
    _draw_accuracies(accuracy_axes, matrix)
    _draw_costs(cost_axes, matrix)
    save(figure, path)


def _draw_accuracies(axes: Axes, matrix: ContextMatrix) -> None:
    contexts = matrix.contexts
    rows = [list(matrix.row(context).values()) for context in contexts]
    axes.imshow(rows, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for y, row in enumerate(rows):
        for x, accuracy in enumerate(row):
            colour = "white" if accuracy > _DARK_CELL_PERCENT else "black"
            axes.text(x, y, f"{accuracy:.1f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(contexts)), contexts)
    axes.set_yticks(range(len(contexts)), contexts)
    axes.set(title="Top-1 accuracy, %", xlabel="validated on", ylabel="trained on")


def _draw_costs(axes: Axes, matrix: ContextMatrix) -> None:
    """Draw each run's net energy, or its training time if a run has no energy figure."""
    runs = [run.results for run in matrix.runs.values()]
    source = runs[0].energy_source
    if source and all(metric.SUMMARY_ENERGY_NET_KWH in run.summary for run in runs):
        costs = [1000 * run.summary[metric.SUMMARY_ENERGY_NET_KWH] for run in runs]
        axes.set(title="Net energy, Wh", xlabel=describe_source(source))
    else:
        costs = [run.summary[metric.SUMMARY_TIME_TRAIN_S] for run in runs]
        axes.set(title="Training time, s")
    bars = axes.barh(range(len(runs)), costs, height=0.6, color=BLUE)
    axes.bar_label(bars, fmt="%.3g", padding=3)
    axes.margins(x=0.25)
    axes.spines[["top", "right"]].set_visible(False)
