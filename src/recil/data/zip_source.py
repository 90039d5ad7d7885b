"""Reads photos from a zip archive."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from recil.data.source import Source
from recil.support.errors import InputError

# InVar-100 has 20,800 files of 1.5 MB, and 31 GB in all.
_MOST_ARCHIVE_FILES = 2_000_000
_MOST_FILE_BYTES = 2 * 10**9
_MOST_ARCHIVE_BYTES = 4 * 10**12
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
_MADE_ON_UNIX = 3
# What Windows uses in western Europe, Japan, China and Russia.
_LIKELY_ENCODINGS = ("cp850", "cp932", "cp936", "cp866")


class ZipSource(Source):
    def __init__(self, path: Path, encoding: str = "auto") -> None:
        """Open an archive. `encoding` is that of the names that it does not mark as UTF-8."""
        self.name = path.stem
        self._archive = zipfile.ZipFile(path)
        members = self._archive.infolist()
        _require_within_limits(path, members)
        unmarked = [name for name in map(_unmarked_name, members) if name and not name.isascii()]
        if encoding == "auto":
            encoding, self.warnings = _likeliest_encoding(path, unmarked)
        self._members = {_member_name(path, member, encoding): member for member in members}

    def files(self) -> list[str]:
        return list(self._members)

    def fingerprint(self, file: str) -> str:
        return f"{file} {self._members[file].file_size} {self._members[file].CRC}"

    def last_change_s(self, files: Sequence[str]) -> float:
        return 0  # a zip that is still being written cannot be opened

    def read(self, file: str) -> bytes:
        return self._archive.read(self._members[file])


def _unmarked_name(member: zipfile.ZipInfo) -> bytes | None:
    """Return the bytes of a name whose encoding the archive does not state."""
    # `zipfile` has read them as cp437, which has a character for every byte.
    return None if member.flag_bits & _UTF8_FLAG else member.orig_filename.encode("cp437")


def _likeliest_encoding(path: Path, names: Sequence[bytes]) -> tuple[str, list[str]]:
    """Return UTF-8 if the names are valid in it. Otherwise return zip's default, and a warning."""
    with suppress(UnicodeError):
        b"/".join(names).decode()
        return "utf-8", []
    folder = min(names, key=len).rpartition(b"/")[0]
    example = min(names, key=len) if folder.isascii() else folder
    readings = {one: example.decode(one, "replace") for one in ("cp437", *_LIKELY_ENCODINGS)}
    others = [f"{one} ({text})" for one, text in readings.items() if "\ufffd" not in text]
    return "cp437", [
        f"{path.name} does not state the encoding of its names, so they are read as {others[0]}. "
        f"If that is garbled, give --zip-encoding, such as {', '.join(others[1:])}."
    ]


def _member_name(path: Path, member: zipfile.ZipInfo, encoding: str) -> str:
    name = member.filename
    if content := _unmarked_name(member):
        if encoding == "cp437" and member.create_system == _MADE_ON_UNIX:  # which never uses it
            name = content.decode("utf-8", "surrogateescape")
        else:
            try:
                name = content.decode(encoding)
            except UnicodeError:
                raise InputError(
                    f"The name {content!r} in {path} is not in {encoding}.",
                    f"Give --zip-encoding another, such as {', '.join(_LIKELY_ENCODINGS)}.",
                ) from None
    return name.replace("\\", "/")  # as some Windows tools write it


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
