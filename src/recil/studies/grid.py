"""Splits a sweep's options into fixed ones, with one value, and axes, with several."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from recil.config.carbon import CarbonSettings
from recil.config.comparison import SweepSettings
from recil.config.paths import anchor_paths, comma_separated
from recil.config.resolve import merge_settings
from recil.config.settings import RunRequest
from recil.config.settings_file import read_named_values, setting_name
from recil.config.validation import flatten, validate
from recil.errors import InputError
from recil.files import absolute

# An axis whose name starts with this varies a setting of the method, and not one of the run.
METHOD_PREFIX = "method_settings."
NEVER_VARIED = ("meter", "config", "method_settings", *SweepSettings.model_fields)
# A single value of these may contain commas, so only the `grid` option can give them several.
_WITH_COMMAS = ("increments", "joint_update", "method_settings", "context_map", "region")
_MOST_CELLS = 10_000
# Nobody rolls a cell back, and its earlier models would take most of a sweep's disk.
_DEFAULTS = {"keep_models": 1}

# The text up to the next comma that is not in brackets.
_GRID_ITEM = r"(?:\[[^\]]*\]|[^,])+"
_NAME_AND_VALUE = r"\s*(?P<name>[\w.-]+)\s*=(?P<value>.*)"
_GRID_REMEDY = "Write NAME=A,B,C, with brackets around a value that has commas: [13,20]."

Axes = dict[str, list[Any]]  # the values of each varied setting, by its name


@dataclass(frozen=True)
class Grid:
    settings: SweepSettings  # those of the sweep itself, such as its folder
    fixed: Mapping[str, Any]  # the options that all runs share
    axes: Axes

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
        file_axes = {name: values for name, values in file_axes.items() if name not in fixed}
        axes = file_axes | axes
        fixed = merge_settings(file_fixed, fixed)

    cell_count = math.prod(len(values) for values in axes.values())
    if cell_count > _MOST_CELLS:
        raise InputError(
            f"The grid has {cell_count:,} combinations, over the limit of {_MOST_CELLS:,}.",
            "Vary fewer settings at once.",
        )

    sweep_options = {}
    for name in SweepSettings.model_fields:
        if name in fixed:
            is_also_for_cells = name in CarbonSettings.model_fields
            sweep_options[name] = fixed[name] if is_also_for_cells else fixed.pop(name)
    return Grid(validate(SweepSettings, sweep_options), _DEFAULTS | fixed, axes)


def _fixed_and_axes(options: Mapping[str, Any], folder: Path) -> tuple[dict[str, Any], Axes]:
    """Split options into fixed ones and axes. Relative paths start at `folder`."""
    axes = _axes_of_grid_option(options.get("grid", {}), folder)
    fixed = {}
    for name, value in options.items():
        if name == "grid":
            continue
        if name in axes:
            raise InputError(f"'{name}' is set both in the grid and beside it.", "Leave one out.")
        values = _as_list(value, folder) if _may_have_several_values(name) else [value]
        if len(values) == 1:
            fixed[name] = values[0]
        else:
            axes[name] = values

    for name, values in axes.items():
        if not values:
            raise InputError(f"The grid has no value for '{name}'.", _GRID_REMEDY)
        axes[name] = [anchor_paths({name: value}, folder)[name] for value in values]
    return anchor_paths(fixed, folder), axes


def _may_have_several_values(name: str) -> bool:
    """Return whether a list or commas make this option an axis, without the `grid` option."""
    return name in RunRequest.model_fields and name not in (*_WITH_COMMAS, *NEVER_VARIED)


def _axes_of_grid_option(grid: Any, folder: Path) -> Axes:
    """Read the `grid` option, which is a mapping, a text, or a list of texts."""
    if isinstance(grid, Mapping):
        named_values = _read_mapping(grid, folder)
    elif isinstance(grid, list | tuple):
        named_values = _parse_text(",".join(str(text) for text in grid))
    else:
        named_values = _parse_text(str(grid))

    axes: Axes = {}
    for written_name, values in named_values:
        name = setting_name(written_name)
        if name in NEVER_VARIED:
            raise InputError(f"A sweep cannot vary '{name}'.", "Give it one value, outside --grid.")
        if name not in RunRequest.model_fields and not name.startswith(METHOD_PREFIX):
            name = METHOD_PREFIX + name
        axes.setdefault(name, []).extend(values)
    return axes


def _read_mapping(grid: Mapping[str, Any], folder: Path) -> list[tuple[str, list[Any]]]:
    named_values = []
    for name, value in flatten(grid):
        if isinstance(value, str) and setting_name(name) in _WITH_COMMAS:
            named_values.append((name, [value]))
        else:
            named_values.append((name, _as_list(value, folder)))
    return named_values


def _parse_text(text: str) -> list[tuple[str, list[Any]]]:
    """Parse text of the form NAME=A,B,NAME=C,[D,E] into each name and its values."""
    if text.count("[") != text.count("]"):
        raise InputError(f"The grid '{text}' has an unmatched bracket.", _GRID_REMEDY)

    named_values: list[tuple[str, list[Any]]] = []
    values: list[Any] = []  # those of the latest name
    for item in re.findall(_GRID_ITEM, text):
        if match := re.fullmatch(_NAME_AND_VALUE, item):
            values = []
            named_values.append((match["name"], values))
            item = match["value"]
        if not named_values:
            raise InputError(f"The grid '{text}' names no setting.", _GRID_REMEDY)
        if value := item.strip().removeprefix("[").removesuffix("]"):
            values.append(value)
    return named_values


def _as_list(value: Any, folder: Path) -> list[Any]:
    if isinstance(value, list | tuple | range):
        return list(value)
    if isinstance(value, str):
        return comma_separated(value, folder)
    return [value]
