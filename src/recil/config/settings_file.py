"""Reads the YAML file of `--config`."""

from pathlib import Path
from typing import Any

import yaml

from recil.config.paths import anchor_paths
from recil.errors import InputError
from recil.files import absolute

_UNSET = ("", "~", "null", "Null", "NULL")
_MOST_BYTES, _MOST_LEVELS = 200_000, 20


class _TextLoader(yaml.BaseLoader):
    """A YAML loader that leaves every value as text, for its setting to parse.

    YAML's own rules would turn `no` into false, and `010` into 8.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            name = setting_name(key.value)
            if name in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} sets '{name}' a second time")
            seen.add(name)
        return super().construct_mapping(node, deep)


def read_settings_file(path: Path) -> dict[str, Any]:
    """Return the file's settings by name. Relative paths start at the file's own folder."""
    path = absolute(path)
    return anchor_paths(read_named_values(path), path.parent)


def read_named_values(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(_MOST_BYTES + 1)
        _require_within_limits(path, text)
        content = yaml.load(text, _TextLoader)
    except OSError as error:
        raise InputError(
            f"Cannot read the settings file {path}: {error.strerror}.", "Check --config."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(
            f"The settings file {path} is not valid YAML: {error}",
            "Write one `name: value` a line, indent with spaces, and save it as UTF-8.",
        ) from None
    if not isinstance(content, dict):
        raise InputError(
            f"The settings file {path} holds no named settings.",
            "Write one `name: value` a line, with a space after the colon.",
        )
    return {setting_name(key): value for key, value in content.items() if value not in _UNSET}


def _require_within_limits(path: Path, text: bytes) -> None:
    """Refuse a file that is too large or too deep, counting each alias as what it stands for."""
    size, opened, anchored = 0, list[tuple[str | None, int]](), dict[str | None, int]()
    for event in yaml.parse(text, _TextLoader) if len(text) <= _MOST_BYTES else ():
        if isinstance(event, yaml.AliasEvent):  # loading refuses an unknown or a recursive one
            size += anchored.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = 1 + len(event.value)
            size += anchored[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = opened.pop()
            anchored[anchor] = size - size_before
        if len(opened) > _MOST_LEVELS:
            raise InputError(
                f"The settings file {path} nests over {_MOST_LEVELS} levels deep.",
                "No setting needs more than four. Check that --config names the right file.",
            )
        if size > _MOST_BYTES:
            break
    if max(size, len(text)) > _MOST_BYTES:
        raise InputError(
            f"The settings file {path} has over {_MOST_BYTES // 1000} kB, counting each alias as "
            "the text that it stands for.",
            "Check that --config names the right file.",
        )


def setting_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")
