"""Measures how well training on one context carries over to the others (the paper's Table 2)."""

from collections.abc import Mapping
from typing import Any

from recil.config.resolve import resolve_settings
from recil.config.settings import RunRequest
from recil.data.catalog import Catalog
from recil.data.listing import build_catalog
from recil.data.pixel_cap import using_pixels
from recil.data.source_lookup import fetch_data
from recil.errors import InputError, list_some
from recil.logs import log
from recil.publishing.study import published_study
from recil.reports.contexts import ContextMatrix, write_context_report
from recil.runner.pipelines import start_run
from recil.runs.folder import default_folder, require_unused, unique_name


@using_pixels()
def study_contexts(options: Mapping[str, Any]) -> ContextMatrix:
    """Run `custom` once for each context, and return the matrix of accuracies.

    The method is joint training, unless `options` name another.
    """
    settings = resolve_settings("custom", options, method="joint")
    _refuse_unsupported(settings)
    fetch_data(settings.data, settings)
    catalog = build_catalog(settings)
    contexts = _checked_contexts(settings, catalog)

    name = unique_name("contexts", catalog.source.name)
    folder = settings.out or default_folder(name)
    require_unused(folder)

    with published_study(name, folder) as publisher:
        runs = {}
        for context in contexts:
            log.info(f"Training on {context}")
            changes = {"train_context": context, "out": folder / context}
            runs[context] = start_run(settings.model_copy(update=changes))
            publisher.adopt(runs[context])

        matrix = ContextMatrix(name, folder, runs)
        files = write_context_report(matrix)
        results = [run.results for run in runs.values()]
        publisher.publish(results, folder, files, metrics=matrix.metrics)
    return matrix


def _refuse_unsupported(settings: RunRequest) -> None:
    if settings.context or settings.train_context:
        raise InputError("This study trains on each context in turn.", "Do not name a context.")
    if settings.dry_run:
        raise InputError(
            "This study does not support a dry run.",
            "Forecast one run: recil run custom --method joint --train-context NAME --dry-run true",
        )


def _checked_contexts(settings: RunRequest, catalog: Catalog) -> list[str]:
    """Return the data's contexts. Each is checked now, so that no run fails hours later."""
    contexts = sorted({photo.context for photo in catalog.train + catalog.val if photo.context})
    if len(contexts) < 2:
        raise InputError(
            f"This study needs two contexts or more, and the data has {len(contexts)}.",
            "Say how folders or files name their context, with --context-map NAME=GLOB,NAME=GLOB.",
        )

    validated = {photo.context for photo in catalog.val}
    unvalidated = [context for context in contexts if context not in validated]
    if unvalidated:
        raise InputError(
            f"These contexts have no validation photo: {list_some(unvalidated)}.",
            "Add photos of them, or leave them out of --context-map.",
        )

    for context in contexts:  # this raises if a class has no training photo in the context
        build_catalog(settings.model_copy(update={"train_context": context}))
    return contexts
