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
# Either of these files marks a folder that recil has written.
OUTPUT_LISTING = ".recil-output"
RUN_LOCK = ".recil-lock"


def is_output_marker(path: str) -> bool:
    return path.rpartition("/")[2] in (OUTPUT_LISTING, RUN_LOCK)


def is_system_name(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Return whether the entry is a folder, or links to one. A broken link is not."""
    if entry.is_symlink():
        return os.path.isdir(entry)  # noqa: PTH112 (unlike `Path.is_dir`, it never raises)
    return entry.is_dir()


def walk(
    folder: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each file and folder with its relative path. Follow links, unless they form a cycle.

    A recycle bin is yielded, but not entered. Of a subfolder that recil has written, only the
    marker file is yielded.
    """
    ancestors = (*ancestors, folder.resolve())
    with os.scandir(folder) as listing:
        entries = list(listing)

    markers = [entry for entry in entries if is_output_marker(entry.name)]
    if prefix and markers:
        yield prefix + markers[0].name, markers[0]
        return

    for entry in entries:
        if is_system_name(entry.name):
            continue
        if not is_folder(entry):
            yield prefix + entry.name, entry
        elif Path(entry).resolve() not in ancestors:
            yield prefix + entry.name, entry
            if not re.match(RECYCLE_BIN, f"{entry.name}/"):
                yield from walk(Path(entry), f"{prefix}{entry.name}/", ancestors)
