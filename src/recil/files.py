"""Writes files atomically, so that a crash leaves the old or the new file, never a partial one."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from recil.errors import writing_to

_LONGEST_STEM_BYTES = 200


@contextmanager
def replacing(path: Path, flushes: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to, which then replaces `path`.

    Unless `flushes` is False, the file reaches the disk first, so that it outlasts a power cut.
    """
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        if flushes:
            with draft.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(path)
        if flushes:
            _sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Path, content: bytes) -> None:
    """Replace or create a file and its folder, or raise an error that names the remedy."""
    with writing_to(path.parent):
        _make_folder(path.parent)
        with replacing(path) as draft:
            draft.write_bytes(content)


def move_file(path: Path, folder: Path) -> Path:
    """Move a file durably, and return its new path. It gets a number if its name is taken."""
    if path.parent == folder:
        return path
    with writing_to(folder):
        _make_folder(folder.parent)
        _make_folder(folder)
        target = path.rename(free_path(folder, path.name))
        _sync_folder(folder)
    return target


def free_path(folder: Path, name: str) -> Path:
    """Return an unused path, whose name is short enough for a number and for its draft."""
    stem = os.fsencode(Path(name).stem)
    if len(stem) > _LONGEST_STEM_BYTES:
        name = stem[:_LONGEST_STEM_BYTES].decode(errors="ignore") + Path(name).suffix[:10]
    path = folder / name
    unused = path
    number = 1
    while unused.exists():
        number += 1
        unused = path.with_stem(f"{path.stem}-{number}")
    return unused


def copy_over(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)


def share_content(source: Path, copy: Path) -> None:
    """Let `copy` use the disk blocks of `source`, if their file system can.

    Both files have the same content, and neither may be changed in place from then on.
    """
    with suppress(OSError), replacing(copy, flushes=False) as draft:
        draft.hardlink_to(source)


def fingerprint(path: Path) -> tuple[int, ...]:
    """Return numbers that change whenever the file does, or none if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_draft(path: Path) -> bool:
    """Return whether `path` is a temporary file, as `replacing` leaves if its process is killed."""
    return bool(re.match(r"\.\d+\.", path.name))


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """Flush a folder to disk, so that a power cut cannot undo one rename but keep a later one."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system can sync a folder
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def absolute(path: str | Path, folder: Path = Path()) -> Path:
    """Make a path absolute without resolving links, so that it keeps the name the user knows."""
    path = Path(path)
    if path.parts[:1] == ("~",):  # in a container, that still means the home on the host
        path = Path(os.environ.get("RECIL_HOST_HOME") or Path.home(), *path.parts[1:])
    path = Path(os.path.abspath(folder / path))  # noqa: PTH100
    # MLflow mounts the project there, and the image's entry point links the host's path to it.
    host_folder = os.environ.get("RECIL_HOST_FOLDER")
    if host_folder and path.is_relative_to("/project"):
        return host_folder / path.relative_to("/project")
    return path
