"""Reads the YAML file of `--config`."""

from pathlib import Path
from typing import Any

import yaml

from recil.config.paths import anchor_paths
from recil.errors import InputError
from recil.files import absolute

_YAML_NULLS = ("", "~", "null", "Null", "NULL")
_MAX_BYTES = 200_000
_MAX_DEPTH = 20


class _TextLoader(yaml.BaseLoader):
    """A YAML loader that refuses duplicate names, and leaves every value as text.

    Each setting parses its own text. YAML's rules would turn `no` into false, and `010` into 8.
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
    """Return the file's values by setting name, as they are written, without the empty ones."""
    try:
        content = _load_yaml(path)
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
    return {setting_name(key): value for key, value in content.items() if value not in _YAML_NULLS}


def setting_name(key: object) -> str:
    """Return the setting that a key such as `Batch-Size` stands for."""
    return str(key).strip().lower().replace("-", "_")


def _load_yaml(path: Path) -> object:
    with path.open("rb") as file:
        text = file.read(_MAX_BYTES + 1)
    if len(text) > _MAX_BYTES:
        raise _too_large_error(path)
    _require_small_when_expanded(path, text)
    return yaml.load(text, _TextLoader)


def _require_small_when_expanded(path: Path, text: bytes) -> None:
    """Refuse a file that nests too deeply, or is too large once its aliases are expanded.

    A few lines of aliases can stand for gigabytes, so this only counts the parser's events.
    """
    size = 0
    size_of_anchor: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # the anchor of each, and the size before

    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.AliasEvent):  # loading refuses an unknown or a recursive one
            size += size_of_anchor.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            scalar_size = 1 + len(event.value)
            size_of_anchor[event.anchor] = scalar_size
            size += scalar_size
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = open_collections.pop()
            size_of_anchor[anchor] = size - size_before

        if len(open_collections) > _MAX_DEPTH:
            raise InputError(
                f"The settings file {path} nests over {_MAX_DEPTH} levels deep.",
                "No setting needs more than four. Check that --config names the right file.",
            )
        if size > _MAX_BYTES:
            raise _too_large_error(path)


def _too_large_error(path: Path) -> InputError:
    return InputError(
        f"The settings file {path} has over {_MAX_BYTES // 1000} kB, counting each alias as "
        "the text that it stands for.",
        "Check that --config names the right file.",
    )
