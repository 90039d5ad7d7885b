"""Where photos come from: a folder, a zip archive or the demo generator."""

import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

from recil.data import invar100
from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.demo import DemoSource
from recil.data.folder_walk import is_folder, walk
from recil.data.layout import NO_PHOTO, Layout, is_photo, without_leftovers
from recil.data.source import Source
from recil.data.zip_source import ZipSource
from recil.errors import InputError
from recil.logs import log


def open_source(data: str, zip_encoding: str = "auto") -> Source:
    if data == "demo":
        return DemoSource()
    path = invar100.INVAR100.path if data == "invar100" else Path(data)
    if path.is_dir():
        return FolderSource(path)
    if not path.exists():
        raise InputError(
            f"The data {path} does not exist.",
            "Give --data a folder or zip with one folder of photos per class, or `demo`.",
        )
    try:
        return ZipSource(path, zip_encoding)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is neither a folder nor a readable zip archive: {error}.",
            "Unpack it, and give --data the folder that holds the class folders.",
        ) from None


class FolderSource(Source):
    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = root.name

    def files(self) -> list[str]:
        try:
            return [f"{name}/" if is_folder(entry) else name for name, entry in walk(self.root)]
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename}: {error.strerror}.",
                "Make it readable, or move it out of the data.",
            ) from None

    def fingerprint(self, file: str) -> str:
        path = self.root / file
        status = path.stat()
        return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def last_change_s(self, files: Sequence[str]) -> float:
        """Return the latest `ctime` of the files and of their folders, which reveal new files.

        `mtime` would not do, since a copy may keep the original's.
        """
        paths = {path for file in files for path in (self.root / file, (self.root / file).parent)}
        try:
            return max(path.lstat().st_ctime for path in paths)
        except FileNotFoundError:  # it was removed after being listed
            return time.time()

    def read(self, file: str) -> bytes:
        if (path := self.root / file).is_fifo():  # reading it would wait for ever
            raise OSError("not a file")
        return path.read_bytes()


def find_photos(names: Sequence[str | Path]) -> list[Path]:
    """Return the named files, and the photos at any depth in the named folders."""
    photos = []
    for path in map(Path, names):
        if not path.exists():
            raise InputError(f"{path} does not exist.", "Name photos, or folders of them.")
        if not path.is_dir():
            photos.append(path)
            continue
        files, left_out = without_leftovers(FolderSource(path).files())
        others = [file for file in sorted(files) if not (is_photo(file) or file.endswith("/"))]
        for warning in Layout(left_out=left_out | ({NO_PHOTO: others} if others else {})).warnings:
            log.warning(f"in {path}, {warning}")
        if not (inside := sorted(filter(is_photo, files))):
            raise InputError(f"{path} holds no photo.", f"Photos are {' '.join(IMAGE_SUFFIXES)}.")
        photos += [path / file for file in inside]
    return photos
