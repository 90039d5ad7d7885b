"""Reads the YAML file of `--config`."""

from pathlib import Path
from typing import Any

import yaml

from recil.config.paths import anchor_paths
from recil.support.errors import InputError
from recil.support.files import absolute

_UNSET = ("", "~", "null", "Null", "NULL")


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
            content = yaml.load(file, _TextLoader)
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


def setting_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")
