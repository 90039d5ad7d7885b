"""Expands a grid into cells, each of which is one run.

All cells are checked before the first one starts, so that none fails hours later.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from recil.config.paths import method_name
from recil.config.presets import BUILT_IN_METHODS, CLOSED_FORM_METHOD, LEARN
from recil.config.resolve import (
    has_learn_options,
    merge_settings,
    method_settings_of,
    options_for_learn,
    resolve_settings,
)
from recil.config.settings import RunRequest
from recil.data.catalog import Catalog
from recil.data.decoding import FULL_DEPTH
from recil.data.framing import framing_of
from recil.data.held_out import read_held_out
from recil.data.inputs import check_joint_updates, check_memory
from recil.data.listing import build_catalog
from recil.data.pixel_store import decode_photos
from recil.data.source_lookup import fetch_data
from recil.errors import InputError, suggest
from recil.learning.method import Method
from recil.runs.folder import RESULTS, Run
from recil.runs.split_file import digest_of, read_split
from recil.studies.grid import METHOD_PREFIX, Grid
from recil.training.method_lookup import find_method, method_settings_for, source_sha256

# Changing these reruns no finished cell, except `method_settings`, which is hashed separately.
_NOT_HASHED = {
    "meter",
    "baseline_seconds",
    "baseline_watts",
    "co2_g_per_kwh",
    "country",
    "keep_models",
    "method_settings",
}


@dataclass(frozen=True)
class Cell:
    """One combination of a sweep's values, and the run that it stands for.

    Attributes:
        name: The name of its folder, which changes only if the settings or the photos do.
        point: Its value on each axis of the grid that affects its method.
        settings: The settings of its run.
        catalog: Its photos, which are not decoded yet.
    """

    name: str
    point: Mapping[str, Any]
    settings: RunRequest
    catalog: Catalog = field(repr=False, compare=False)

    @property
    def title(self) -> str:
        """The cell's values as `name=value` pairs, or its name if it has none."""
        pairs = [f"{_short_name(axis)}={value}" for axis, value in self.point.items()]
        return ", ".join(pairs) or self.name

    @property
    def run_name(self) -> str:
        """A name for MLflow, which cuts names short. It starts with what tells the cells apart."""
        axes = [axis for axis in self.point if axis not in ("method", "seed")]
        values = [str(self.point[axis]).rpartition("/")[2] for axis in axes]  # of a path, its end
        name = " ".join([_method_label(self.settings), *values, f"s{self.settings.seed}"])
        if axes:
            name += f" ({', '.join(_short_name(axis) for axis in axes)})"
        return name

    def stored_in(self, sweep_folder: Path) -> Run | None:
        """Return the cell's run in `sweep_folder`, finished or not, or None if it has none."""
        folder = sweep_folder / self.name
        return Run.open(folder) if (folder / RESULTS).exists() else None


class CellOutcome(NamedTuple):
    cell: Cell
    fault: str | None  # why it failed, if it did


def checked_cells(grid: Grid) -> list[Cell]:
    """Return the grid's cells, after checking the settings of each.

    Grid points that give the same run, such as joint training with two memory sizes, are one cell.
    """
    by_name = {}
    for point in grid.points():
        cell = _cell_at(grid, point)
        by_name[cell.name] = cell
    cells = list(by_name.values())
    _refuse_unknown_method_settings(grid, cells)
    _refuse_unused_order_seeds(grid, cells)
    return cells


def for_todays_photos(cell: Cell, sweep_folder: Path) -> Cell:
    """Return the cell, under another name if its stored run has learned other pixels.

    A cell's name covers only the photos' names, since their pixels take long to read.
    """
    run = cell.stored_in(sweep_folder)
    has_run_again = any(sweep_folder.glob(f"{cell.name}-*"))
    # Each machine draws synthetic photos with its own rounding.
    if not (run or has_run_again) or cell.catalog.source.synthetic:
        return cell
    framing = framing_of(cell.catalog.with_bit_depth(cell.settings))
    stored, _ = decode_photos(cell.catalog.source, cell.catalog.photos, framing, verifies=False)
    digests = {file: entry.digest for file, entry in stored.items()}
    if run and all(
        photo.digest in (None, digests.get(photo.file)) for photo in read_split(run).photos
    ):
        return cell
    todays_digest = digest_of(f"{file} {digest}" for file, digest in digests.items())
    return replace(cell, name=f"{cell.name}-{todays_digest[:8]}")


def _cell_at(grid: Grid, point: Mapping[str, Any]) -> Cell:
    requested = resolve_settings(None, merge_settings(grid.fixed, _run_settings_in(point)))
    fixed_method_settings = method_settings_of(grid.fixed)

    learn_options = options_for_learn(requested.profile) if requested.method == LEARN else {}
    if learn_options:  # `learn` chooses its network and its method's settings itself
        fixed_method_settings = {}
        point = {
            axis: value
            for axis, value in _run_settings_in(point).items()
            if axis == "method" or axis not in learn_options
        }
        requested = requested.model_copy(update={**learn_options, "method_settings": {}})
    elif tune := point.get(f"{METHOD_PREFIX}tune"):  # it decides whether joint updates matter
        requested = requested.model_copy(update={"method_settings": {"tune": tune}})

    method = find_method(requested.method)
    point = {axis: value for axis, value in point.items() if _affects(axis, requested, method)}
    method_settings = {**fixed_method_settings, **_method_settings_in(point)}
    options = merge_settings(grid.fixed, _run_settings_in(point)) | learn_options
    options["method_settings"] = {
        name: value for name, value in method_settings.items() if method.Settings.declares(name)
    }
    settings = resolve_settings(None, options)

    catalog = _checked_catalog(settings, method)
    return Cell(_folder_name(settings, method, catalog), point, settings, catalog)


def _run_settings_in(point: Mapping[str, Any]) -> dict[str, Any]:
    return {axis: value for axis, value in point.items() if not axis.startswith(METHOD_PREFIX)}


def _method_settings_in(point: Mapping[str, Any]) -> dict[str, Any]:
    return {
        _short_name(axis): value for axis, value in point.items() if axis.startswith(METHOD_PREFIX)
    }


def _short_name(axis: str) -> str:
    return axis.removeprefix(METHOD_PREFIX)


def _affects(axis: str, settings: RunRequest, method: type[Method]) -> bool:
    """Return whether the value on this axis makes a difference to a run of `method`."""
    if axis.startswith(METHOD_PREFIX):
        return method.Settings.declares(_short_name(axis))
    if axis == "joint_update":
        return not method.always_joint and not settings.is_order_free
    if axis in ("memory_per_class", "memory_total", "exemplars"):
        return method.keeps_exemplars
    if axis == "effort":
        return settings.method == CLOSED_FORM_METHOD
    if axis == "order_seed":
        return settings.class_order == "shuffled"
    return True


def _checked_catalog(settings: RunRequest, method: type[Method]) -> Catalog:
    fetch_data(settings.data, settings)
    catalog = build_catalog(settings)
    check_joint_updates(settings, len(catalog.increments))
    if method.keeps_exemplars:
        check_memory(settings, len(catalog.method_labels))
    return catalog


def _folder_name(settings: RunRequest, method: type[Method], catalog: Catalog) -> str:
    """Return the cell's folder name, from its method, its seed and a digest of what it runs."""
    identity = json.dumps(_identity(settings, method, catalog), sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    label = re.sub(r"\W+", "-", _method_label(settings))
    return f"{label}-s{settings.seed}-{digest}"


def _identity(settings: RunRequest, method: type[Method], catalog: Catalog) -> list[object]:
    """Return all that tells a cell from another.

    Any change here renames cells, and a stored sweep then runs them again. That is why defaults
    are left out, and why later entries appear only where they apply.
    """
    method_settings = method_settings_for(method, settings)
    train_files = [photo.file for photo in catalog.train]
    val_files = [photo.file for photo in catalog.val]
    identity: list[object] = [
        settings.model_dump(mode="json", exclude=_NOT_HASHED, exclude_defaults=True),
        method_settings.model_dump(mode="json", exclude_defaults=True),
        None if settings.method in BUILT_IN_METHODS else source_sha256(method),
        catalog.classes,
        [train_files, val_files],
    ]
    if catalog.is_from_table:
        identity.append([(photo.class_name, photo.context) for photo in catalog.photos])
    if catalog.contexts:  # the settings' digest ignores their order
        identity.append(catalog.contexts)
    if catalog.bit_depth < FULL_DEPTH:
        identity.append(catalog.bit_depth)
    for folder in (settings.test, settings.threshold_photos):
        if folder:
            source, photos, _ = read_held_out(Path(folder), settings, catalog)
            stored, _ = decode_photos(source, photos, framing_of(catalog.with_bit_depth(settings)))
            identity.append([(file, entry.digest) for file, entry in stored.items()])
    return identity


def _method_label(settings: RunRequest) -> str:
    return LEARN if has_learn_options(settings) else method_name(settings.method)


def _refuse_unknown_method_settings(grid: Grid, cells: Sequence[Cell]) -> None:
    method_names = dict.fromkeys(cell.settings.method for cell in cells)
    methods = [find_method(name) for name in method_names]
    for name in [*_method_settings_in(grid.axes), *method_settings_of(grid.fixed)]:
        if any(method.Settings.declares(name) for method in methods):
            continue
        known = list(RunRequest.model_fields)
        for method in methods:
            known.extend(method.Settings.model_fields)
        raise InputError(
            f"Neither recil nor a method of this sweep has a setting '{name}'.",
            suggest(name, known, "See docs/methods.md."),
        )


def _refuse_unused_order_seeds(grid: Grid, cells: Sequence[Cell]) -> None:
    if "order_seed" in grid.axes and not any("order_seed" in cell.point for cell in cells):
        raise InputError(
            "The order seeds would all give the same order.", "Add --class-order shuffled."
        )
