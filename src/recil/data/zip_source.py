"""Reads photos from a zip archive."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from recil.data.source import Source
from recil.errors import InputError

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
        try:
            self._archive = ZipFile(path, metadata_encoding=encoding.replace("auto", "utf-8"))
        except UnicodeDecodeError as error:
            if encoding != "auto":
                raise InputError(
                    f"The name {error.object!r} in {path} is not in {encoding}.",
                    f"Give --zip-encoding another, such as {', '.join(_LIKELY_ENCODINGS)}.",
                ) from None
            self._archive, encoding = ZipFile(path), "cp437"
            self.warnings = [_encoding_warning(path, error.object)]
        members = self._archive.infolist()
        _require_within_limits(path, members)
        self._members = {_member_name(member, encoding): member for member in members}

    def files(self) -> list[str]:
        return list(self._members)

    def fingerprint(self, file: str) -> str:
        return f"{file} {self._members[file].file_size} {self._members[file].CRC}"

    def last_change_s(self, files: Sequence[str]) -> float:
        return 0  # a zip that is still being written cannot be opened

    def read(self, file: str) -> bytes:
        return self._archive.read(self._members[file])


def _encoding_warning(path: Path, name: bytes) -> str:
    folder = name.rpartition(b"/")[0]
    example = name if folder.isascii() else folder
    readings = {one: example.decode(one, "replace") for one in ("cp437", *_LIKELY_ENCODINGS)}
    used, *others = (f"{one} ({text})" for one, text in readings.items() if "\ufffd" not in text)
    return (
        f"{path.name} does not state the encoding of its names, so they are read as {used}. "
        f"If that is garbled, give --zip-encoding, such as {', '.join(others)}."
    )


def _member_name(member: ZipInfo, encoding: str) -> str:
    name, is_marked = member.orig_filename, member.flag_bits & _UTF8_FLAG
    if encoding == "cp437" and member.create_system == _MADE_ON_UNIX and not is_marked:
        name = name.encode("cp437").decode("utf-8", "surrogateescape")  # Unix never uses cp437
    return name.replace("\\", "/")  # as some Windows tools write it


def _require_within_limits(path: Path, members: list[ZipInfo]) -> None:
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
