"""Sources of photos: their interface, a folder and a zip archive."""

import io
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from recil.data.decoding import Decoded, Framing, decode
from recil.data.folder_walk import is_folder, walk
from recil.data.photo import Photo
from recil.errors import InputError

# InVar-100 has 20,800 files of 1.5 MB, and 31 GB in all.
_MOST_ARCHIVE_FILES = 2_000_000
_MOST_FILE_BYTES = 2 * 10**9
_MOST_ARCHIVE_BYTES = 4 * 10**12
# Fields of a zip archive's directory
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
_MADE_ON_UNIX = 3
# What Windows uses in western Europe, Japan, China and Russia.
_LIKELY_ENCODINGS = ("cp850", "cp932", "cp936", "cp866")


class Source(ABC):
    """A collection of files, each named by its `/`-separated path inside the source."""

    name: str
    synthetic = False
    warnings: Sequence[str] = ()

    @abstractmethod
    def files(self) -> list[str]:
        """List all files. The list may include folders, which end in `/`."""

    def taught_photos(self) -> list[Photo]:
        """Return the photos that were labelled at a station. Only a run's source has any."""
        return []

    @abstractmethod
    def fingerprint(self, file: str) -> str:
        """Return text that changes whenever the file's content does, without reading the file."""

    @abstractmethod
    def last_change_s(self, files: Sequence[str]) -> float:
        """Return the Unix time at which any of `files` was last added or changed."""

    @abstractmethod
    def read(self, file: str) -> bytes:
        """Return the file's content."""

    def decode(self, file: str, content: bytes, framing: Framing) -> Decoded:
        """Decode what `read` has returned."""
        return decode(io.BytesIO(content), framing)

    def load(self, file: str, framing: Framing) -> Decoded:
        return self.decode(file, self.read(file), framing)


class NoSource(Source):
    """Stands for the photos of a stored run, if they are absent or only their names are needed."""

    name = ""

    def files(self) -> list[str]:
        return []

    def fingerprint(self, file: str) -> str:
        raise FileNotFoundError(file)

    def last_change_s(self, files: Sequence[str]) -> float:
        return 0

    def read(self, file: str) -> bytes:
        raise FileNotFoundError(file)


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
        paths = {self.root / file for file in files}
        folders = {path.parent for path in paths}
        try:
            return max(path.lstat().st_ctime for path in paths | folders)
        except FileNotFoundError:  # it was removed after being listed
            return time.time()

    def read(self, file: str) -> bytes:
        path = self.root / file
        if path.is_fifo():  # reading it would wait for ever
            raise OSError("not a file")
        return path.read_bytes()


class ZipSource(Source):
    def __init__(self, path: Path, encoding: str = "auto") -> None:
        """Open an archive. `encoding` is that of the names that it does not mark as UTF-8."""
        self.name = path.stem
        first_choice = "utf-8" if encoding == "auto" else encoding
        try:
            self._archive = ZipFile(path, metadata_encoding=first_choice)
        except UnicodeDecodeError as error:
            if encoding != "auto":
                raise InputError(
                    f"The name {error.object!r} in {path} is not in {encoding}.",
                    f"Give --zip-encoding another, such as {', '.join(_LIKELY_ENCODINGS)}.",
                ) from None
            encoding = "cp437"  # the format's default
            self._archive = ZipFile(path)
            self.warnings = [_encoding_warning(path, error.object)]
        members = self._archive.infolist()
        _require_within_limits(path, members)
        self._members = {_member_name(member, encoding): member for member in members}

    def files(self) -> list[str]:
        return list(self._members)

    def fingerprint(self, file: str) -> str:
        member = self._members[file]
        return f"{file} {member.file_size} {member.CRC}"

    def last_change_s(self, files: Sequence[str]) -> float:
        return 0  # a zip that is still being written cannot be opened

    def read(self, file: str) -> bytes:
        return self._archive.read(self._members[file])


def _encoding_warning(path: Path, name: bytes) -> str:
    """Show how a name that is not UTF-8 reads in each likely encoding."""
    folder = name.rpartition(b"/")[0]
    example = name if folder.isascii() else folder
    readings = []
    for encoding in ("cp437", *_LIKELY_ENCODINGS):
        text = example.decode(encoding, "replace")
        if "\N{REPLACEMENT CHARACTER}" not in text:
            readings.append(f"{encoding} ({text})")
    used, *others = readings
    return (
        f"{path.name} does not state the encoding of its names, so they are read as {used}. "
        f"If that is garbled, give --zip-encoding, such as {', '.join(others)}."
    )


def _member_name(member: ZipInfo, encoding: str) -> str:
    name = member.orig_filename
    is_marked_utf8 = member.flag_bits & _UTF8_FLAG
    if encoding == "cp437" and member.create_system == _MADE_ON_UNIX and not is_marked_utf8:
        name = name.encode("cp437").decode("utf-8", "surrogateescape")  # Unix never uses cp437
    return name.replace("\\", "/")  # as some Windows tools write it


def _require_within_limits(path: Path, members: list[ZipInfo]) -> None:
    sizes = [member.file_size for member in members]
    if len(members) > _MOST_ARCHIVE_FILES:
        fault = f"has over {_MOST_ARCHIVE_FILES:,} files"
    elif sum(sizes) > _MOST_ARCHIVE_BYTES:
        fault = f"unpacks to over {_MOST_ARCHIVE_BYTES / 1e12:g} TB"
    elif max(sizes, default=0) > _MOST_FILE_BYTES:
        fault = f"holds a file of over {_MOST_FILE_BYTES / 1e9:g} GB"
    elif any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        fault = "is encrypted"
    else:
        return
    raise InputError(
        f"The archive {path} {fault}.",
        "If that is expected, unpack it, and give --data the folder.",
    )
