"""Splits a sweep's options into fixed ones, with one value, and axes, with several."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from recil.config.comparison import SweepSettings
from recil.config.paths import anchor_paths, comma_separated
from recil.config.resolve import overriding
from recil.config.settings import RunRequest
from recil.config.settings_file import read_named_values, setting_name
from recil.config.validation import flatten, validate
from recil.errors import InputError
from recil.files import absolute

OWN = "method_settings."
# A single value of these may contain commas, so only the `grid` option can give them several.
_WITH_COMMAS = ("increments", "joint_update", "method_settings", "context_map", "region")
NEVER_VARIED = ("meter", "config", "method_settings", *SweepSettings.model_fields)
_MOST_CELLS = 10_000
_GRID_REMEDY = "Write NAME=A,B,C, with brackets around a value that has commas: [13,20]."

Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class Grid:
    settings: SweepSettings
    fixed: Mapping[str, Any]
    axes: Axes  # a method's own settings have the key `method_settings.NAME`

    def points(self) -> Iterator[dict[str, Any]]:
        """Yield every combination of the axes' values. The last axis changes fastest."""
        for values in product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))


def read_grid(options: Mapping[str, Any]) -> Grid:
    """Build the grid from the options and the settings file that they name.

    An option overrides the file, no matter which of them gives one value and which several.
    """
    given = {name: value for name, value in options.items() if value is not None}
    config = given.pop("config", None)
    fixed, axes = _fixed_and_axes(given, Path.cwd())
    if config:
        path = absolute(config)
        file_fixed, file_axes = _fixed_and_axes(read_named_values(path), path.parent)
        axes = {name: values for name, values in file_axes.items() if name not in fixed} | axes
        fixed = overriding(file_fixed, fixed)
    own = {name: fixed.pop(name) for name in SweepSettings.model_fields if name in fixed}
    if (cells := math.prod(map(len, axes.values()))) > _MOST_CELLS:
        raise InputError(
            f"The grid has {cells:,} combinations, over the limit of {_MOST_CELLS:,}.",
            "Vary fewer settings at once.",
        )
    return Grid(validate(SweepSettings, own), fixed, axes)


def _fixed_and_axes(values: Mapping[str, Any], folder: Path) -> tuple[dict[str, Any], Axes]:
    fixed = dict(values)
    axes = _named_axes(fixed.pop("grid", {}), folder)
    for name, value in list(fixed.items()):
        if name in axes:
            raise InputError(f"'{name}' is set both in the grid and beside it.", "Leave one out.")
        if name in RunRequest.model_fields and name not in (*_WITH_COMMAS, *NEVER_VARIED):
            several = _listed(value, folder)
            if len(several) == 1:
                fixed[name] = several[0]
            else:
                axes[name] = several
                del fixed[name]
    for name, several in axes.items():
        if not several:
            raise InputError(f"The grid has no value for '{name}'.", _GRID_REMEDY)
        axes[name] = [anchor_paths({name: one}, folder)[name] for one in several]
    return anchor_paths(fixed, folder), axes


def _named_axes(grid: Any, folder: Path) -> Axes:
    if isinstance(grid, Mapping):
        typed = [
            (name, _listed(value, folder, splits=setting_name(name) not in _WITH_COMMAS))
            for name, value in flatten(grid)
        ]
    else:
        typed = _parse(",".join(map(str, grid)) if isinstance(grid, list | tuple) else str(grid))
    axes: Axes = {}
    for name, values in typed:
        name = setting_name(name)
        if name in NEVER_VARIED:
            raise InputError(f"A sweep cannot vary '{name}'.", "Give it one value, outside --grid.")
        if name not in RunRequest.model_fields:
            name = OWN + name.removeprefix(OWN)
        axes.setdefault(name, []).extend(values)
    return axes


def _parse(text: str) -> list[tuple[str, list[Any]]]:
    """Parse text of the form NAME=A,B,NAME=C,[D,E] into each name and its values."""
    if text.count("[") != text.count("]"):
        raise InputError(f"The grid '{text}' has an unmatched bracket.", _GRID_REMEDY)
    axes: list[tuple[str, list[Any]]] = []
    for part in re.findall(r"(?:\[[^\]]*\]|[^,])+", text):
        if named := re.fullmatch(r"\s*([\w.-]+)\s*=(.*)", part):
            axes.append((named[1], []))
            part = named[2]
        if not axes:
            raise InputError(f"The grid '{text}' names no setting.", _GRID_REMEDY)
        if value := part.strip().removeprefix("[").removesuffix("]"):
            axes[-1][1].append(value)
    return axes


def _listed(value: Any, folder: Path, splits: bool = True) -> list[Any]:
    if isinstance(value, list | tuple | range):
        return list(value)
    return comma_separated(value, folder) if splits and isinstance(value, str) else [value]
