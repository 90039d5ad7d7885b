"""Where photos come from: a folder, a zip archive or the demo generator."""

import io
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from recil.data import invar100
from recil.data.decoding import IMAGE_SUFFIXES, Decoded, decode
from recil.data.demo import DemoSource
from recil.data.layout import is_photo
from recil.support.errors import InputError
from recil.support.folder_walk import walk

# InVar-100 has 20,800 files of 1.5 MB, and 31 GB in all.
_MOST_ARCHIVE_FILES = 2_000_000
_MOST_FILE_BYTES = 2 * 10**9
_MOST_ARCHIVE_BYTES = 4 * 10**12
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
_MADE_ON_UNIX = 3


class Source(Protocol):
    """A collection of files, each named by its `/`-separated path inside the source."""

    name: str
    synthetic: bool

    def files(self) -> list[str]:
        """List all files. The list may include folders, which end in `/`."""

    def fingerprint(self, file: str) -> str:
        """Return text that changes whenever the file's content does, without reading the file."""

    def last_change_s(self, files: Sequence[str]) -> float:
        """Return the Unix time at which any of `files` was last added or changed."""

    def load(self, file: str, size_px: int) -> Decoded: ...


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
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is neither a folder nor a readable zip archive: {error}.",
            "Unpack it, and give --data the folder that holds the class folders.",
        ) from None


class FolderSource:
    synthetic = False

    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = root.name

    def files(self) -> list[str]:
        try:
            return [f"{name}/" if entry.is_dir() else name for name, entry in walk(self.root)]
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

    def load(self, file: str, size_px: int) -> Decoded:
        with (self.root / file).open("rb") as stream:
            return decode(stream, size_px)


class ZipSource:
    synthetic = False

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self._archive = zipfile.ZipFile(path)
        members = self._archive.infolist()
        _require_within_limits(path, members)
        self._members = {_member_name(member): member for member in members}

    def files(self) -> list[str]:
        return list(self._members)

    def fingerprint(self, file: str) -> str:
        return f"{file} {self._members[file].file_size} {self._members[file].CRC}"

    def last_change_s(self, files: Sequence[str]) -> float:
        return 0  # a zip that is still being written cannot be opened

    def load(self, file: str, size_px: int) -> Decoded:
        # Read it into memory: decoders seek, and a seek unpacks a zip member again from its start.
        return decode(io.BytesIO(self._archive.read(self._members[file])), size_px)


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")  # as some Windows tools write it
    # macOS and Linux store a name's bytes without the UTF-8 flag, so `zipfile` reads it as cp437.
    if member.create_system == _MADE_ON_UNIX and not member.flag_bits & _UTF8_FLAG:
        return name.encode("cp437", "replace").decode("utf-8", "surrogateescape")
    return name


def _require_within_limits(path: Path, members: list[zipfile.ZipInfo]) -> None:
    sizes = [member.file_size for member in members]
    for is_fault, fault in (
        (len(members) > _MOST_ARCHIVE_FILES, f"has over {_MOST_ARCHIVE_FILES:,} files"),
        (sum(sizes) > _MOST_ARCHIVE_BYTES, f"unpacks to over {_MOST_ARCHIVE_BYTES / 1e12:g} TB"),
        (
            max(sizes, default=0) > _MOST_FILE_BYTES,
            f"holds a file of over {_MOST_FILE_BYTES / 1e9:g} GB",
        ),
        (any(member.flag_bits & _ENCRYPTED_FLAG for member in members), "is encrypted"),
    ):
        if is_fault:
            raise InputError(
                f"The archive {path} {fault}.",
                "If that is expected, unpack it, and give --data the folder.",
            )


def find_photos(names: Sequence[str | Path]) -> list[Path]:
    """Return the named files, and the photos at any depth in the named folders."""
    photos = []
    for path in map(Path, names):
        if not path.exists():
            raise InputError(f"{path} does not exist.", "Name photos, or folders of them.")
        inside = sorted(filter(is_photo, FolderSource(path).files())) if path.is_dir() else [""]
        if not inside:
            raise InputError(f"{path} holds no photo.", f"Photos are {' '.join(IMAGE_SUFFIXES)}.")
        photos += [path / file for file in inside]
    return photos
