"""Measures how well training on one context carries over to the others (the paper's Table 2)."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recil import metric
from recil.config.resolve import resolve_settings
from recil.config.settings import RunRequest
from recil.data.catalog import build_catalog
from recil.data.invar100 import fetch_data
from recil.data.pixel_cap import using_pixels
from recil.energy.sources import meaning_of
from recil.errors import InputError, name_some
from recil.logs import log
from recil.publishing.study import published_study
from recil.reports.plot_style import BLUE, new_figure, save
from recil.reports.tables import write_csv
from recil.runner.pipelines import start_run
from recil.runs.folder import Run, default_folder, require_unused, unique_name

_TABLE, _FIGURE = "contexts.csv", "contexts.png"
_COST_KEYS = (
    metric.SUMMARY_ENERGY_NET_KWH,
    metric.SUMMARY_ENERGY_GROSS_KWH,
    metric.SUMMARY_TIME_TRAIN_S,
)


@dataclass(frozen=True)
class ContextMatrix:
    """The accuracy of training on one context (a row) and validating on each (a column)."""

    name: str
    folder: Path
    runs: Mapping[str, Run]  # keyed by the context that each run trained on

    @property
    def contexts(self) -> list[str]:
        return list(self.runs)

    @property
    def title(self) -> str:
        is_synthetic = any(run.results.synthetic_data for run in self.runs.values())
        return self.name + (" (synthetic data)" if is_synthetic else "")

    @property
    def metrics(self) -> dict[str, float]:
        return {
            f"trained_on/{trained_on}/{context}": accuracy
            for trained_on in self.contexts
            for context, accuracy in zip(self.contexts, self.row(trained_on), strict=True)
        }

    def row(self, trained_on: str) -> list[float]:
        """Return the last task's accuracy on each context, for the run trained on `trained_on`."""
        metrics = self.runs[trained_on].results.tasks[-1].metrics
        return [metrics[metric.ACCURACY_CONTEXT + context] for context in self.contexts]

    def save(self) -> None:
        rows = [
            {
                "trained_on": context,
                **dict(zip(self.contexts, self.row(context), strict=True)),
                **{
                    key.removeprefix("summary/"): run.results.summary.get(key) for key in _COST_KEYS
                },
                "energy_source": run.results.energy_source,
                "synthetic_data": run.results.synthetic_data,
            }
            for context, run in self.runs.items()
        ]
        write_csv(self.folder / _TABLE, rows)


@using_pixels()
def study_contexts(options: Mapping[str, Any]) -> ContextMatrix:
    """Run `custom` once for each context, and return the matrix of accuracies.

    The method is joint training, unless `options` name another.
    """
    settings = resolve_settings("custom", options, method="joint")
    if settings.context or settings.train_context:
        raise InputError("This study trains on each context in turn.", "Do not name a context.")
    if settings.dry_run:
        raise InputError(
            "This study does not support a dry run.",
            "Forecast one run: recil run custom --method joint --train-context NAME --dry-run true",
        )
    fetch_data(settings.data)
    data_name, contexts = _usable_contexts(settings)
    name = unique_name("contexts", data_name)
    folder = settings.out or default_folder(name)
    require_unused(folder)

    runs = {}
    with published_study(name, folder) as study:
        for context in contexts:
            log.info(f"Training on {context}")
            changes = {"train_context": context, "out": folder / context}
            runs[context] = start_run(settings.model_copy(update=changes))
            study.adopt(runs[context])
        matrix = ContextMatrix(name, folder, runs)
        matrix.save()
        _plot(matrix, folder / _FIGURE)
        results = [run.results for run in runs.values()]
        study.publish(results, folder, (_TABLE, _FIGURE), matrix.metrics)
    return matrix


def _usable_contexts(settings: RunRequest) -> tuple[str, list[str]]:
    """Return the data's name and its contexts, having checked each so that none fails hours in."""
    catalog = build_catalog(settings)
    contexts = sorted({photo.context for photo in catalog.train + catalog.val if photo.context})
    if len(contexts) < 2:
        raise InputError(
            f"This study needs two contexts or more, and the data has {len(contexts)}.",
            "Say how folders or files name their context, with --context-map NAME=GLOB,NAME=GLOB.",
        )
    if unvalidated := sorted(set(contexts) - {photo.context for photo in catalog.val}):
        raise InputError(
            f"These contexts have no validation photo: {name_some(unvalidated)}.",
            "Add photos of them, or leave them out of --context-map.",
        )
    for context in contexts:
        build_catalog(settings.model_copy(update={"train_context": context}))
    return catalog.source.name, contexts


def _plot(matrix: ContextMatrix, path: Path) -> None:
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
