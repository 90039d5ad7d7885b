"""Remembers which method files the user has run.

A stored run names its method's file, and may come from someone else. So recil executes that file
only if the user has named one with the same content before.
"""

import shlex
from pathlib import Path

from recil.config.paths import method_file
from recil.errors import InputError
from recil.files import file_sha256
from recil.host import home, home_folder

# In recil's home, this folder holds an empty file for each trusted method file, named by its hash.
_TRUST_FOLDER = "trusted-methods"


def trust(path: Path) -> None:
    """Remember the content of a method file that the user has named."""
    marker = home_folder(_TRUST_FOLDER) / file_sha256(path)
    marker.touch()


def require_trusted(stored_name: str) -> None:
    """Refuse a stored run's method, if it is in a file that the user has not run as it is now."""
    path = method_file(stored_name)
    if path is None or not path.is_file():
        return
    marker = home() / _TRUST_FOLDER / file_sha256(path)
    if not marker.exists():
        raise InputError(
            f"The run's method is in {path}, which has changed, or which you have never run.",
            f"Read the file. To execute it, add --method {shlex.quote(stored_name)}",
        )
