"""Where photos come from: a folder, a zip archive or the demo generator."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Protocol

import numpy as np
from PIL import Image, ImageOps

from recil.data import invar100
from recil.data.demo import DemoSource
from recil.errors import InputError


class Source(Protocol):
    """Files by their path inside the source, with `/` between its parts."""

    name: str
    synthetic: bool

    def files(self) -> list[str]: ...

    def fingerprint(self, file: str) -> str:
        """Text that changes whenever the file's content does, and costs no reading of it."""

    def load(self, file: str, size_px: int) -> Image.Image:
        """The photo as an RGB square."""


def open_source(data: str) -> Source:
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
        return ZipSource(path)
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is neither a folder nor a readable zip archive: {error}.",
            "Unpack it, and give --data the folder that holds the class folders.",
        ) from None


def decode(file: IO[bytes], size_px: int) -> Image.Image:
    """Upright, RGB, and squeezed to a square, as the paper resizes."""
    with Image.open(file) as stored:
        photo = ImageOps.exif_transpose(stored)
    if photo.mode.startswith("I;16"):  # `convert` would clip it to white
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    return photo.convert("RGB").resize((size_px, size_px), Image.Resampling.BILINEAR)


class FolderSource:
    synthetic = False

    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = root.name

    def files(self) -> list[str]:
        try:
            return [path.relative_to(self.root).as_posix() for path in _walk(self.root, ())]
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename}: {error.strerror}.",
                "Give yourself the right to read it, or move it out of the data.",
            ) from None

    def fingerprint(self, file: str) -> str:
        path = self.root / file
        status = path.stat()
        return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def load(self, file: str, size_px: int) -> Image.Image:
        with (self.root / file).open("rb") as stream:
            return decode(stream, size_px)


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """All files under `folder`, through links, unless they lead back up."""
    real = folder.resolve()
    if real in above:
        return
    for entry in os.scandir(folder):
        if entry.is_dir():
            yield from _walk(Path(entry), (*above, real))
        else:
            yield Path(entry)


class ZipSource:
    synthetic = False

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self._archive = zipfile.ZipFile(path)
        # Some Windows tools write backslashes.
        members = {info.filename.replace("\\", "/"): info for info in self._archive.infolist()}
        self._members = {file: info for file, info in members.items() if not file.endswith("/")}

    def files(self) -> list[str]:
        return list(self._members)

    def fingerprint(self, file: str) -> str:
        return f"{file} {self._members[file].file_size} {self._members[file].CRC}"

    def load(self, file: str, size_px: int) -> Image.Image:
        with self._archive.open(self._members[file]) as stream:
            return decode(stream, size_px)
