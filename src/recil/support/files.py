"""Writing files so that a crash leaves the old one or the new one, never a part."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once it is on the disk."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
        _sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def is_draft(path: Path) -> bool:
    """Whether it is what `replacing` leaves when its process is killed."""
    return bool(re.match(r"\.\d+\.", path.name))


def _sync_folder(folder: Path) -> None:
    """So that a power cut cannot undo this renaming and keep a later one."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system can
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def absolute(path: str | Path, folder: Path = Path()) -> Path:
    """Links stay unresolved, so that a folder keeps the name that the user knows it by."""
    path = Path(path)
    if path.parts[:1] == ("~",):  # in a container, that still means the home on the host
        path = Path(os.environ.get("RECIL_HOST_HOME") or Path.home(), *path.parts[1:])
    return Path(os.path.abspath(folder / path))  # noqa: PTH100
