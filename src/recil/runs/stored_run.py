"""Reads a stored run's settings, catalog and exemplars, which needs no torch."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from safetensors import safe_open

from recil.config.declared import CHANGEABLE
from recil.config.paths import method_name
from recil.config.settings import OPTIONAL_FOLDERS, Settings, StoredRunSettings
from recil.config.trusted_methods import require_trusted
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.pixel_store import StoredPhoto, open_store
from recil.data.source_lookup import fetch_data
from recil.errors import InputError
from recil.runs.folder import Run
from recil.runs.split_file import read_split, source_of
from recil.shared_files import files_of_checkpoint


def changed_settings(run: Run, changes: StoredRunSettings) -> dict[str, Any]:
    """Return the run's settings with `changes` applied, in the form that `results.json` stores."""
    method = run.results.typed_settings.method
    if changes.method is None:
        require_trusted(method)
    elif method_name(changes.method) != method_name(method):
        raise InputError(
            f"The run's method is {method}, and cannot change.",
            "--method only says where a method's own file is now.",
        )

    changeable = set(run.results.typed_settings.names_with(CHANGEABLE))
    settings = run.results.settings | changes.model_dump(include=changeable, exclude_none=True)
    for name in OPTIONAL_FOLDERS:
        if settings.get(name) == "none":
            settings[name] = None
    return settings


def stored_catalog(run: Run, settings: Settings) -> Catalog:
    """Return the run's catalog, with the source from which its photos can be read."""
    fetch_data(settings.data, settings)
    return replace(read_split(run), source=source_of(run, settings))


def rows_of_lost_exemplars(
    run: Run, catalog: Catalog, settings: Settings, stored: Mapping[str, StoredPhoto]
) -> dict[str, int]:
    """Restore the exemplars whose files are gone or changed, and return their rows by file.

    Their pixels are copied from the checkpoint into the pixel store.
    """
    if not run.results.checkpoint or run.results.kind == "classifier":
        return {}
    path = run.folder / run.results.checkpoint
    with safe_open(path, "np") as checkpoint:
        ids_by_class = json.loads(checkpoint.metadata()["exemplars"])
    for part in files_of_checkpoint(path):
        with safe_open(part, "np") as file:
            if "exemplar_pixels" in file.keys():  # noqa: SIM118
                exemplar_pixels = file.get_tensor("exemplar_pixels")

    exemplars = [catalog.train[photo_id] for photo_id in chain.from_iterable(ids_by_class)]
    lost_pixels = {
        photo.file: pixels
        for photo, pixels in zip(exemplars, exemplar_pixels, strict=True)
        if photo.file not in stored or stored[photo.file].digest != photo.digest
    }
    rows = open_store(framing_of(settings)).add_pixels(lost_pixels.values())
    return dict(zip(lost_pixels, rows, strict=True))
