"""Measures how well training on one context carries over to the others (the paper's Table 2)."""

from collections.abc import Mapping
from typing import Any

from recil.config.resolve import resolve_settings
from recil.config.settings import Settings
from recil.data.catalog import build_catalog
from recil.data.invar100 import fetch_data
from recil.data.pixel_cap import using_pixels
from recil.experiment.run import run_experiment
from recil.runs.claim import require_unused
from recil.runs.naming import default_folder, unique_name
from recil.runs.tracking.study import published_study
from recil.support.errors import InputError, name_some
from recil.support.logs import log
from recil.workflows.contexts.figures import plot_context_matrix
from recil.workflows.contexts.matrix import MATRIX_CSV, MATRIX_PLOT, ContextMatrix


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
            runs[context] = run_experiment(settings.model_copy(update=changes))
            study.adopt(runs[context])
        matrix = ContextMatrix(name, folder, runs)
        matrix.save()
        plot_context_matrix(matrix, folder / MATRIX_PLOT)
        results = [run.results for run in runs.values()]
        study.publish(results, folder, (MATRIX_CSV, MATRIX_PLOT), matrix.metrics)
    return matrix


def _usable_contexts(settings: Settings) -> tuple[str, list[str]]:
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
