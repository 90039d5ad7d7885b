"""Draws a context study as a heat map of accuracies, beside the cost of each run."""

from pathlib import Path

from recil import metric
from recil.energy.sources import meaning_of
from recil.support.plot_style import BLUE, new_figure, save
from recil.workflows.contexts.matrix import ContextMatrix


def plot_context_matrix(matrix: ContextMatrix, path: Path) -> None:
    contexts = matrix.contexts
    places = range(len(contexts))
    rows = [matrix.row(context) for context in contexts]
    results = [run.results for run in matrix.runs.values()]
    figure = new_figure(matrix.title, 5.5 + 1.1 * len(contexts), 2 + 0.8 * len(contexts))
    heat, cost = figure.subplots(1, 2, sharey=True, width_ratios=(len(contexts), 2.2))

    heat.imshow(rows, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for y, row in enumerate(rows):
        for x, accuracy in enumerate(row):
            colour = "white" if accuracy > 55 else "black"
            heat.text(x, y, f"{accuracy:.1f}", ha="center", va="center", color=colour)
    heat.set_xticks(places, contexts)
    heat.set_yticks(places, contexts)
    heat.set(title="Top-1 accuracy, %", xlabel="validated on", ylabel="trained on")

    source = results[0].energy_source
    if source and all(metric.SUMMARY_ENERGY_NET_KWH in run.summary for run in results):
        costs = [1000 * run.summary[metric.SUMMARY_ENERGY_NET_KWH] for run in results]
        cost.set(title="Net energy, Wh", xlabel=meaning_of(source))
    else:
        costs = [run.summary[metric.SUMMARY_TIME_TRAIN_S] for run in results]
        cost.set(title="Training time, s")
    cost.bar_label(cost.barh(places, costs, height=0.6, color=BLUE), fmt="%.3g", padding=3)
    cost.margins(x=0.25)
    cost.spines[["top", "right"]].set_visible(False)
    save(figure, path)
