"""Which settings name a file or folder."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recil.config.presets import OWN_BACKBONES
from recil.support.files import absolute

# Each with the words that it takes in place of a path.
_PATH_SETTINGS = {
    "data": ("demo", "invar100"),
    "class_order": ("sorted", "shuffled"),
    "out": (),
    "config": (),
    "metadata": (),
}


def anchor_paths(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """`values` with every path made absolute, taking relative ones from `folder`."""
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
    """The file of a method given as FILE.py:Class."""
    match = re.fullmatch(r"(.+\.py)(:\w*)?", method)
    return Path(match[1]) if match else None


def method_name(method: str) -> str:
    """Without the file, where it has one."""
    return method.rpartition(":")[2]


def named_paths(values: Mapping[str, Any]) -> list[Path]:
    """The files and folders that `values` names."""
    anchored = anchor_paths(values, Path.cwd())
    named = [anchored.get(name) for name in (*_PATH_SETTINGS, "backbone")]
    named.append(method_file(str(anchored.get("method"))))
    return [
        Path(path) for path in named if isinstance(path, str | Path) and Path(path).is_absolute()
    ]


def is_page(out: str | Path) -> bool:
    """Whether `inspect` takes its `--out` for a file, and not for a folder."""
    return Path(out).suffix.lower() in (".html", ".htm")


def comma_separated(text: str, folder: Path = Path()) -> list[str]:
    """Its parts. The name of a file or folder that exists stays whole."""
    if text and os.path.lexists(absolute(text, folder)):
        return [text]
    return [part.strip() for part in text.split(",") if part.strip()]
