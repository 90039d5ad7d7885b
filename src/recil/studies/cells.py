"""Expands a grid into cells, each of which is one run.

All cells are checked before the first one starts, so that none fails hours later.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recil.config.paths import method_name
from recil.config.presets import BUILT_IN_METHODS, CLOSED_FORM_METHOD, LEARN
from recil.config.resolve import (
    method_settings_of,
    options_for_learn,
    overriding,
    resolve_settings,
    stands_for_learn,
)
from recil.config.settings import RunRequest
from recil.data.catalog import Catalog, build_catalog
from recil.data.decoding import FULL_DEPTH
from recil.data.framing import framing_of
from recil.data.held_out import read_held_out
from recil.data.inputs import check_joint_updates, check_memory
from recil.data.invar100 import fetch_data
from recil.data.pixel_store import decode_photos
from recil.errors import InputError, suggest
from recil.learning.method import Method
from recil.runs.folder import RESULTS, Run
from recil.studies.grid import OWN, Grid
from recil.training.method_lookup import find_method, method_settings_for, source_sha256

# Changing these reruns no finished cell, except `method_settings`, which is hashed separately.
_NOT_HASHED = {"meter", "baseline_seconds", "baseline_watts", "keep_models", "method_settings"}


@dataclass(frozen=True)
class Cell:
    """One combination of a sweep's values, and the settings of the run that it stands for."""

    name: str  # its folder's name, which changes only if the settings or photos do
    point: Mapping[str, Any]  # its values of the grid's axes
    settings: RunRequest

    @property
    def title(self) -> str:
        """The cell's values as `name=value` pairs, or its name if it has none."""
        values = [f"{name.removeprefix(OWN)}={value}" for name, value in self.point.items()]
        return ", ".join(values) or self.name

    @property
    def run_name(self) -> str:
        """A name for MLflow, which cuts names short. It starts with what tells the cells apart."""
        settings = self.settings
        others = {
            name: value for name, value in self.point.items() if name not in ("method", "seed")
        }
        values = [str(value).rpartition("/")[2] for value in others.values()]
        names = f" ({', '.join(name.removeprefix(OWN) for name in others)})" if others else ""
        return " ".join([_method_label(settings), *values, f"s{settings.seed}"]) + names

    def stored_in(self, sweep_folder: Path) -> Run | None:
        """Return the cell's run in `sweep_folder`, finished or not, or None if it has none."""
        folder = sweep_folder / self.name
        return Run.open(folder) if (folder / RESULTS).exists() else None


def checked_cells(grid: Grid) -> list[Cell]:
    """Return the grid's cells, after checking the settings of each.

    Grid points that give the same run, such as joint training with two memory sizes, are one cell.
    """
    cells = {cell.name: cell for cell in (_cell(grid, point) for point in grid.points())}
    _refuse_unused_settings(grid, list(cells.values()))
    return list(cells.values())


def _cell(grid: Grid, point: Mapping[str, Any]) -> Cell:
    plain = {name: value for name, value in point.items() if not name.startswith(OWN)}
    asked, own = (
        resolve_settings(None, overriding(grid.fixed, plain)),
        method_settings_of(grid.fixed),
    )
    of_learn = options_for_learn(asked.profile) if asked.method == LEARN else {}
    if of_learn:  # it has a network and a recipe of its own
        kept = plain.keys() - of_learn.keys() | {"method"}
        point, own = {name: value for name, value in plain.items() if name in kept}, {}
        asked = asked.model_copy(update={**of_learn, "method_settings": {}})
    elif tune := point.get(f"{OWN}tune"):  # it decides whether retraining can change the model
        asked = asked.model_copy(update={"method_settings": {"tune": tune}})
    method = find_method(asked.method)
    point = {name: value for name, value in point.items() if _applies_to(name, asked, method)}

    own = {OWN + name: value for name, value in own.items()} | point
    varied = {name: plain[name] for name in plain if name in point}
    options = overriding(grid.fixed, varied) | of_learn
    options["method_settings"] = {
        name.removeprefix(OWN): value
        for name, value in own.items()
        if name.startswith(OWN) and _applies_to(name, asked, method)
    }
    settings = resolve_settings(None, options)
    fetch_data(settings.data)
    catalog = build_catalog(settings)
    check_joint_updates(settings, len(catalog.increments))
    if method.keeps_exemplars:
        check_memory(settings, len(catalog.classes))
    return Cell(_name(settings, method, catalog), point, settings)


def _method_label(settings: RunRequest) -> str:
    return LEARN if stands_for_learn(settings) else method_name(settings.method)


def _applies_to(name: str, settings: RunRequest, method: type[Method]) -> bool:
    if name.startswith(OWN):
        return method.Settings.declares(name.removeprefix(OWN))
    return {
        "joint_update": not method.always_joint and not settings.is_order_free,
        "memory_per_class": method.keeps_exemplars,
        "memory_total": method.keeps_exemplars,
        "effort": settings.method == CLOSED_FORM_METHOD,
        "order_seed": settings.class_order == "shuffled",
    }.get(name, True)


def _name(settings: RunRequest, method: type[Method], catalog: Catalog) -> str:
    """Return the cell's folder name, from its method, its seed and a digest of what it runs.

    Defaults are left out of the digest, so that a new setting in recil renames no cell.
    """
    own = method_settings_for(method, settings)
    identity: list[object] = [
        settings.model_dump(mode="json", exclude=_NOT_HASHED, exclude_defaults=True),
        own.model_dump(mode="json", exclude_defaults=True),
        None if settings.method in BUILT_IN_METHODS else source_sha256(method),
        catalog.classes,
        [[photo.file for photo in split] for split in (catalog.train, catalog.val)],
    ]
    if catalog.is_from_table:
        identity.append([(photo.class_name, photo.context) for photo in catalog.photos])
    if catalog.bit_depth < FULL_DEPTH:
        identity.append(catalog.bit_depth)
    for folder in filter(None, (settings.test, settings.threshold_photos)):
        source, photos, _ = read_held_out(Path(folder), settings, catalog)
        stored, _ = decode_photos(source, photos, framing_of(catalog.settled(settings)))
        identity.append([(file, entry.digest) for file, entry in stored.items()])
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:8]
    short_name = re.sub(r"\W+", "-", _method_label(settings))
    return f"{short_name}-s{settings.seed}-{digest}"


def _refuse_unused_settings(grid: Grid, cells: list[Cell]) -> None:
    methods = [find_method(name) for name in dict.fromkeys(one.settings.method for one in cells)]
    own = [name.removeprefix(OWN) for name in grid.axes if name.startswith(OWN)]
    for name in (*own, *method_settings_of(grid.fixed)):
        if not any(method.Settings.declares(name) for method in methods):
            known = [name for method in methods for name in method.Settings.model_fields]
            raise InputError(
                f"Neither recil nor a method of this sweep has a setting '{name}'.",
                suggest(name, [*RunRequest.model_fields, *known], "See docs/methods.md."),
            )
    if "order_seed" in grid.axes and not any("order_seed" in cell.point for cell in cells):
        raise InputError(
            "The order seeds would all give the same order.", "Add --class-order shuffled."
        )
