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
from recil.data.invar100 import fetch_data
from recil.data.pixel_store import Stored, open_store
from recil.errors import InputError
from recil.runs.folder import Run
from recil.runs.split_file import read_split, source_of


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
    changeable = {*run.results.typed_settings.names_with(CHANGEABLE)}
    changed = run.results.settings | changes.model_dump(include=changeable, exclude_none=True)
    return changed | {name: None for name in OPTIONAL_FOLDERS if changed.get(name) == "none"}


def stored_catalog(run: Run, settings: Settings) -> Catalog:
    fetch_data(settings.data)
    return replace(read_split(run), source=source_of(run, settings))


def rows_of_lost_exemplars(
    run: Run, catalog: Catalog, settings: Settings, stored: Mapping[str, Stored]
) -> dict[str, int]:
    """Restore the exemplars whose files are gone or changed, and return their rows by file.

    Their pixels are copied from the checkpoint into the pixel store.
    """
    if not run.results.checkpoint:
        return {}
    with safe_open(run.folder / run.results.checkpoint, "np") as file:
        ids, pixels = json.loads(file.metadata()["exemplars"]), file.get_tensor("exemplar_pixels")
    lost = {
        photo.file: own
        for photo, own in zip((catalog.train[one] for one in chain(*ids)), pixels, strict=True)
        if photo.file not in stored or stored[photo.file].digest != photo.digest
    }
    return dict(zip(lost, open_store(framing_of(settings)).add_pixels(lost.values()), strict=True))
