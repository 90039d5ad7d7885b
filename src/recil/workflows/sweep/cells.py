"""A grid's cells. All are checked before the first runs, so that none fails hours in."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recil.config.paths import method_name
from recil.config.presets import BUILT_IN_METHODS
from recil.config.resolve import method_settings_of, overriding, resolve_settings
from recil.config.settings import Settings
from recil.data.catalog import Catalog, build_catalog
from recil.data.invar100 import fetch_data
from recil.experiment.method_lookup import find_method, method_settings_for, source_sha256
from recil.experiment.setup import check_sequence
from recil.learning.method import Method
from recil.runs.folder import RESULTS, Run
from recil.support.errors import InputError, suggest
from recil.workflows.sweep.grid import OWN, Grid

# A cell that has finished is not run again for another value of these.
_NO_PART_OF_A_CELL = {"meter", "baseline_seconds", "baseline_watts", "method_settings"}


@dataclass(frozen=True)
class Cell:
    name: str  # of its folder; the same in every call, as long as settings and photos are
    point: Mapping[str, Any]  # its values of the grid's axes
    settings: Settings

    @property
    def title(self) -> str:
        values = [f"{name.removeprefix(OWN)}={value}" for name, value in self.point.items()]
        return ", ".join(values) or self.name

    def stored_in(self, sweep_folder: Path) -> Run | None:
        folder = sweep_folder / self.name
        return Run.open(folder) if (folder / RESULTS).exists() else None


def checked_cells(grid: Grid) -> list[Cell]:
    """Points that come to the same run, such as joint training with two memories, are one cell."""
    cells = {cell.name: cell for cell in (_cell(grid, point) for point in grid.points())}
    _refuse_unused_settings(grid, list(cells.values()))
    return list(cells.values())


def _cell(grid: Grid, point: Mapping[str, Any]) -> Cell:
    plain = {name: value for name, value in point.items() if not name.startswith(OWN)}
    asked = resolve_settings(None, overriding(grid.fixed, plain))
    method = find_method(asked.method)
    point = {name: value for name, value in point.items() if _bears_on(name, asked, method)}

    own = {OWN + name: value for name, value in method_settings_of(grid.fixed).items()} | point
    options = overriding(grid.fixed, {name: plain[name] for name in plain if name in point})
    options["method_settings"] = {
        name.removeprefix(OWN): value
        for name, value in own.items()
        if name.startswith(OWN) and _bears_on(name, asked, method)
    }
    settings = resolve_settings(None, options)
    fetch_data(settings.data)
    catalog = build_catalog(settings)
    check_sequence(settings, catalog, method.keeps_exemplars)
    return Cell(_name(settings, method, catalog), point, settings)


def _bears_on(name: str, settings: Settings, method: type[Method]) -> bool:
    if name.startswith(OWN):
        return method.Settings.declares(name.removeprefix(OWN))
    return {
        "joint_update": not method.always_joint,
        "memory_per_class": method.keeps_exemplars,
        "memory_total": method.keeps_exemplars,
        "order_seed": settings.class_order == "shuffled",
    }.get(name, True)


def _name(settings: Settings, method: type[Method], catalog: Catalog) -> str:
    """Defaults are left out of the digest, so that a new setting in recil renames no cell."""
    own = method_settings_for(method, settings)
    identity = [
        settings.model_dump(mode="json", exclude=_NO_PART_OF_A_CELL, exclude_defaults=True),
        own.model_dump(mode="json", exclude_defaults=True),
        None if settings.method in BUILT_IN_METHODS else source_sha256(method),
        catalog.classes,
        [[photo.file for photo in side] for side in (catalog.train, catalog.val)],
    ]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:8]
    short_name = re.sub(r"\W+", "-", method_name(settings.method))
    return f"{short_name}-s{settings.seed}-{digest}"


def _refuse_unused_settings(grid: Grid, cells: list[Cell]) -> None:
    methods = [find_method(name) for name in dict.fromkeys(one.settings.method for one in cells)]
    own = [name.removeprefix(OWN) for name in grid.axes if name.startswith(OWN)]
    for name in (*own, *method_settings_of(grid.fixed)):
        if not any(method.Settings.declares(name) for method in methods):
            known = [name for method in methods for name in method.Settings.model_fields]
            raise InputError(
                f"Neither recil nor a method of this sweep has a setting '{name}'.",
                suggest(name, [*Settings.model_fields, *known], "See docs/methods.md."),
            )
    if "order_seed" in grid.axes and not any("order_seed" in cell.point for cell in cells):
        raise InputError(
            "The order seeds would all give the same order.", "Add --class-order shuffled."
        )
