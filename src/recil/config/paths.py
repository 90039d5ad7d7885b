"""Finds the settings that name a file or folder, and makes their paths absolute."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recil.config.presets import OWN_BACKBONES
from recil.config.settings import RunRequest
from recil.files import absolute

# The settings that take a path, each with the keywords that it accepts instead of one.
_PATH_SETTINGS = RunRequest.paths() | {"review": (), "config": (), "metadata": ()}


def anchor_paths(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return `values` with every path made absolute. Relative paths start at `folder`."""
    anchored = dict(values)
    for name, words in _PATH_SETTINGS.items():
        value = values.get(name)
        if isinstance(value, str) and value.lower() in words:
            anchored[name] = value.lower()
        elif value and isinstance(value, str | Path):
            anchored[name] = str(absolute(value, folder))
    method = str(values.get("method", ""))
    if path := method_file(method):
        anchored["method"] = str(absolute(path, folder)) + method.rpartition(".py")[2]
    if path := _backbone_folder(str(values.get("backbone") or ""), folder):
        anchored["backbone"] = str(path)
    return anchored


def _backbone_folder(backbone: str, folder: Path) -> Path | None:
    if re.match(r"(timm|hf):[.~/]", backbone):
        return absolute(backbone.partition(":")[2], folder)
    if not backbone or re.match(r"timm:|hf:", backbone) or backbone.lower() in OWN_BACKBONES:
        return None
    path = absolute(backbone, folder)
    return path if "/" in backbone or path.is_dir() else None


def method_file(method: str) -> Path | None:
    """Return the file of a method given as FILE.py:Class, or None for any other method."""
    match = re.fullmatch(r"(.+\.py)(:\w*)?", method)
    return Path(match[1]) if match else None


def method_name(method: str) -> str:
    """Return the method's name, which is the class's name if it is given as FILE.py:Class."""
    return method.rpartition(":")[2]


def named_paths(values: Mapping[str, Any]) -> list[Path]:
    """Return the absolute paths of the files and folders that the settings `values` name."""
    anchored = anchor_paths(values, Path.cwd())
    named = [anchored.get(name) for name in (*_PATH_SETTINGS, "backbone")]
    named.append(method_file(str(anchored.get("method"))))
    return [
        Path(path) for path in named if isinstance(path, str | Path) and Path(path).is_absolute()
    ]


def is_page(out: str | Path) -> bool:
    """Return whether `recil inspect` treats this `--out` as an HTML file, not as a folder."""
    return Path(out).suffix.lower() in (".html", ".htm")


def comma_separated(text: str, folder: Path = Path()) -> list[str]:
    """Split `text` at commas, unless all of it names an existing file or folder."""
    if text and os.path.lexists(absolute(text, folder)):
        return [text]
    return [part.strip() for part in text.split(",") if part.strip()]
