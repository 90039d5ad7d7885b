"""Creates a new run: names it, and stores its settings, its split and its initial weights."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from recil.config.paths import method_name
from recil.config.settings import Kind
from recil.data.inputs import Inputs
from recil.data.layout import as_text
from recil.files import write_file
from recil.logs import log
from recil.runs.folder import SPLIT, Run, claimed, default_folder, require_unused, unique_name
from recil.runs.link import Link
from recil.runs.results import Results
from recil.runs.split_file import save_split

_NOT_FOR_PRODUCTS = r"(?i)\bnc|non-?commercial|research|^apple-amlr"


class InitialWeights(NamedTuple):
    """The backbone's weights before the first task."""

    safetensors: bytes
    licence: str | None  # as their publisher tags them


@contextmanager
def new_run(
    kind: Kind,
    inputs: Inputs,
    weights: InitialWeights,
    environment: Mapping[str, object],
    link: Link | None,
) -> Iterator[Run]:
    """Create a run's folder and yield the run. The folder is locked during the block."""
    settings = inputs.settings
    if re.search(_NOT_FOR_PRODUCTS, weights.licence or ""):
        log.warning(
            f"the weights of {settings.backbone} are tagged {weights.licence}, which may forbid "
            "their use in a business. Read the licence, or choose another --backbone."
        )
    warnings = inputs.catalog.warnings + (inputs.test.warnings if inputs.test else [])
    results = Results(
        kind=kind,
        name=_run_name(inputs),
        settings=settings.model_dump(mode="json"),
        environment=dict(environment),
        synthetic_data=inputs.catalog.source.synthetic,
        increments=inputs.catalog.increments,
        backbone_licence=weights.licence,
        carbon=settings.carbon,
        mlflow=link,
        data_warnings=list(map(as_text, warnings)),
    )
    run = Run(settings.out or default_folder(results.name), results)
    with claimed(run.folder):
        require_unused(run.folder)  # another run may have taken it since the first check
        save_split(inputs.catalog, run.folder / SPLIT)
        write_file(run.initial_weights_file, weights.safetensors)
        del weights  # they would stay in memory for the whole run
        run.save()  # last, so that a folder with a `results.json` can always be resumed
        yield run


def _run_name(inputs: Inputs) -> str:
    """Return a run name with the most distinctive parts first, since MLflow truncates names."""
    settings = inputs.settings
    method = method_name(settings.method)
    folder = as_text(settings.out.name) if settings.out else ""
    # The folders of a study's runs are named after the method or the context already.
    folder_adds_a_word = method not in folder and folder != settings.train_context
    return unique_name(
        method,
        f"s{settings.seed}",
        settings.context or settings.train_context,
        folder if folder_adds_a_word else None,
        settings.experiment + (f".{settings.sequence}" if settings.sequence else ""),
        inputs.catalog.source.name,
    )
