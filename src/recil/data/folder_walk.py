"""Lists a folder of photos, skipping the files that operating systems and tools leave in it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_SYSTEM_NAMES = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "mlruns",
    "mlartifacts",
}
# Where a NAS keeps deleted and earlier files, with the folders above it.
RECYCLE_BIN = r"(?i)(.*?/)??[#@](recycle|snapshots?|recently-snapshot|sharesnap|__thumb)/"
OUTPUT_LISTING, RUN_LOCK = ".recil-output", ".recil-lock"


def is_mark_of_output(path: str) -> bool:
    return path.rpartition("/")[2] in (OUTPUT_LISTING, RUN_LOCK)


def is_system_name(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Return whether the entry is a folder, or links to one. A broken link is not."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def walk(
    folder: Path, prefix: str = "", above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each file and folder with its relative path. Follow links, unless they form a cycle.

    Of a recycle bin it yields only the folder, and of one that recil has written only the mark.
    """
    above = (*above, folder.resolve())
    with os.scandir(folder) as listing:
        entries = [*listing]
    if prefix and (marks := [entry for entry in entries if is_mark_of_output(entry.name)]):
        yield prefix + marks[0].name, marks[0]
        return
    for entry in entries:
        if is_system_name(entry.name) or (is_folder(entry) and Path(entry).resolve() in above):
            continue
        yield prefix + entry.name, entry
        if is_folder(entry) and not re.match(RECYCLE_BIN, f"{entry.name}/"):
            yield from walk(Path(entry), f"{prefix}{entry.name}/", above)
