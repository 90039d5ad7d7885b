"""The photos that were labelled at a station. They lie in class folders inside the run's folder.

A run reads them beside the user's data, which recil never writes to. A taught photo takes the place
of one in the data with the same pixels, so a label can be corrected without moving that file.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

from recil.data.decoding import Decoded, Framing, suffix_of
from recil.data.layout import as_text, is_photo
from recil.data.photo import Photo
from recil.data.source import Source
from recil.data.sources import FolderSource
from recil.errors import writing_to
from recil.files import move_file, write_file

# Starts a taught photo's name in splits and messages. It holds wherever the run is copied to.
_PREFIX = "RUN/taught/"
# What some file system refuses in a name, and what would hide a folder.
_UNSAFE = re.compile(r'[\x00-\x1f%/\\:*?"<>|]|^[.@#$_~]|[. ]$')


def is_taught(file: str) -> bool:
    return file.startswith(_PREFIX)


def folder_name(class_name: str) -> str:
    return _UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", class_name)


class TaughtPhotos:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def photos(self) -> list[Photo]:
        paths = sorted(self.folder.glob("[!.]*/[!.]*"))
        return [
            Photo(self._file(path), as_text(unquote(path.parent.name)), None, None)
            for path in paths
            if is_photo(path.name)
        ]

    def path(self, file: str) -> Path:
        return self.folder / file.removeprefix(_PREFIX)

    def has(self, file: str) -> bool:
        """Return whether a name from outside is that of a taught photo."""
        is_plain = re.fullmatch(r"[^./\0][^/\0]*/[^./\0][^/\0]*", file.removeprefix(_PREFIX))
        return bool(is_plain) and is_photo(file) and os.path.isfile(self.path(file))  # noqa: PTH113

    def put(self, class_name: str, content: bytes, taken: datetime) -> str:
        """Store a photo durably, or move it here from another class. Return its name."""
        digest, folder = hashlib.sha256(content).hexdigest()[:16], self.folder
        with writing_to(folder):
            folder.mkdir(exist_ok=True)
            if earlier := next(folder.glob(f"[!.]*/[!.]*_{digest}.*"), None):
                return self.move(self._file(earlier), class_name)
        name = f"{taken:%Y-%m-%dT%H-%M-%S}_{digest}{suffix_of(content)}"
        write_file(path := folder / folder_name(class_name) / name, content)
        return self._file(path)

    def move(self, file: str, class_name: str) -> str:
        return self._file(move_file(self.path(file), self.folder / folder_name(class_name)))

    def _file(self, path: Path) -> str:
        return f"{_PREFIX}{path.parent.name}/{path.name}"


class WithTaught(Source):
    """Reads a run's taught photos as well as its data. It lists only the data's files."""

    def __init__(self, data: Source, taught: TaughtPhotos) -> None:
        self._data, self._taught, self._folder = data, taught, FolderSource(taught.folder)
        self.name, self.synthetic, self.warnings = data.name, data.synthetic, data.warnings

    def files(self) -> list[str]:
        return self._data.files()

    def taught_photos(self) -> list[Photo]:
        return self._taught.photos()

    def fingerprint(self, file: str) -> str:
        return self._holder(file).fingerprint(file.removeprefix(_PREFIX))

    def read(self, file: str) -> bytes:
        return self._holder(file).read(file.removeprefix(_PREFIX))

    def decode(self, file: str, content: bytes, framing: Framing) -> Decoded:
        return self._holder(file).decode(file, content, framing)

    def last_change_s(self, files: Sequence[str]) -> float:
        """Leave out the taught photos, since each of them appears whole."""
        own = [file for file in files if not is_taught(file)]
        return self._data.last_change_s(own) if own else 0

    def _holder(self, file: str) -> Source:
        return self._folder if is_taught(file) else self._data
