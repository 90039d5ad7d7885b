"""Remembers which method files the user has run, so that a run folder cannot get one executed."""

import shlex
from pathlib import Path

from recil.config.paths import method_file
from recil.errors import InputError
from recil.files import file_sha256
from recil.host import home, home_folder

_TRUSTED = "trusted-methods"  # holds an empty file per method file the user named, by its hash


def trust(path: Path) -> None:
    (home_folder(_TRUSTED) / file_sha256(path)).touch()


def require_trusted(stored_name: str) -> None:
    """Refuse a stored run's method file, unless the user has run that exact file before.

    A run folder may come from someone else, so it must not be able to get a file executed.
    """
    path = method_file(stored_name)
    if path and path.is_file() and not (home() / _TRUSTED / file_sha256(path)).exists():
        raise InputError(
            f"The run's method is in {path}, which has changed, or which you have never run.",
            f"Read the file. To execute it, add --method {shlex.quote(stored_name)}",
        )
