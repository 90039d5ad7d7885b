"""Lists a folder of photos, skipping the files that operating systems and tools leave in it."""

import os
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


def is_system_name(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Return whether the entry is a folder, or links to one. A broken link is not."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def walk(
    folder: Path, prefix: str = "", above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each file and folder with its relative path. Follow links, unless they form a cycle."""
    above = (*above, folder.resolve())
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_system_name(entry.name) or (is_folder(entry) and Path(entry).resolve() in above):
                continue
            yield prefix + entry.name, entry
            if is_folder(entry):
                yield from walk(Path(entry), f"{prefix}{entry.name}/", above)
