"""Finds the settings that name a file or folder, and makes their paths absolute."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recil.config.presets import BUILT_IN_BACKBONES
from recil.config.settings import RunRequest
from recil.files import absolute

# The settings that take a path, each with the keywords that it accepts instead of one.
_PATH_SETTINGS = RunRequest.path_keywords() | {"review": (), "config": (), "metadata": ()}


def anchor_paths(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return `values` with every path made absolute. Relative paths start at `folder`."""
    anchored = dict(values)
    for name, keywords in _PATH_SETTINGS.items():
        value = values.get(name)
        if isinstance(value, str) and value.lower() in keywords:
            anchored[name] = value.lower()
        elif value and isinstance(value, str | Path):
            anchored[name] = str(absolute(value, folder))

    method = str(values.get("method", ""))
    if file := method_file(method):
        class_suffix = method.rpartition(".py")[2]
        anchored["method"] = f"{absolute(file, folder)}{class_suffix}"

    backbone = str(values.get("backbone") or "")
    if weights_folder := _weights_folder(backbone, folder):
        anchored["backbone"] = str(weights_folder)
    return anchored


def named_paths(values: Mapping[str, Any]) -> list[Path]:
    """Return the absolute paths of the files and folders that the settings `values` name."""
    anchored = anchor_paths(values, Path.cwd())
    candidates = [anchored.get(name) for name in _PATH_SETTINGS]
    candidates.append(anchored.get("backbone"))
    candidates.append(method_file(str(anchored.get("method"))))

    paths = [Path(value) for value in candidates if isinstance(value, str | Path)]
    return [path for path in paths if path.is_absolute()]  # the others are keywords


def method_file(method: str) -> Path | None:
    """Return the file of a method given as FILE.py:Class, or None for any other method."""
    match = re.fullmatch(r"(.+\.py)(:\w*)?", method)
    return Path(match[1]) if match else None


def method_name(method: str) -> str:
    """Return the method's name, which is the class's name if it is given as FILE.py:Class."""
    return method.rpartition(":")[2]


def is_html_file(out: str | Path) -> bool:
    """Return whether `recil inspect` treats this `--out` as an HTML file, not as a folder."""
    return Path(out).suffix.lower() in (".html", ".htm")


def comma_separated(text: str, folder: Path = Path()) -> list[str]:
    """Split `text` at commas, unless all of it names an existing file or folder."""
    if text and os.path.lexists(absolute(text, folder)):
        return [text]
    return [part.strip() for part in text.split(",") if part.strip()]


def _weights_folder(backbone: str, folder: Path) -> Path | None:
    """Return the local folder that `--backbone` names, or None if it names a network."""
    if backbone.startswith(("timm:", "hf:")):
        name = backbone.partition(":")[2]
        is_path = name.startswith((".", "~", "/"))
        return absolute(name, folder) if is_path else None
    if not backbone or backbone.lower() in BUILT_IN_BACKBONES:
        return None
    path = absolute(backbone, folder)
    return path if "/" in backbone or path.is_dir() else None
