"""The photos that were labelled at a station. They lie in class folders inside the run's folder.

A run reads them beside the user's data, which recil never writes to. A taught photo takes the place
of one in the data with the same pixels, so a label can be corrected without moving that file.
"""

import glob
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
from recil.data.source import FolderSource, Source
from recil.errors import writing_to
from recil.files import move_file, write_file

# Starts a taught photo's name in splits and messages. It holds wherever the run is copied to.
_PREFIX = "RUN/taught/"
# What some file system refuses in a name, and what would hide a folder.
_UNSAFE = re.compile(r'[\x00-\x1f%/\\:*?"<>|]|^[.@#$_~]|[. ]$')
# CLASS/FILE, where neither is hidden, and neither leads to another folder.
_CLASS_AND_FILE = re.compile(r"[^./\0][^/\0]*/[^./\0][^/\0]*")


def is_taught(file: str) -> bool:
    return file.startswith(_PREFIX)


def folder_name(class_name: str) -> str:
    """Percent-encode what a folder's name cannot hold."""
    return _UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", class_name)


class TaughtPhotos:
    """The folder of a run's taught photos. Each is known by a name such as RUN/taught/a/1.jpg."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def photos(self) -> list[Photo]:
        photos = []
        for path in sorted(self.folder.glob("[!.]*/[!.]*")):
            if is_photo(path.name):
                class_name = as_text(unquote(path.parent.name))
                photos.append(Photo(self._name_of(path), class_name, context=None, split=None))
        return photos

    def files_named(self, names: Sequence[str]) -> list[str]:
        """Return the photos that have these file names, in whichever class they are now."""
        paths = [path for name in names for path in self.folder.glob(f"[!.]*/{glob.escape(name)}")]
        return [self._name_of(path) for path in paths]

    def path(self, file: str) -> Path:
        return self.folder / file.removeprefix(_PREFIX)

    def has(self, file: str) -> bool:
        """Return whether a name from outside is that of a taught photo."""
        if not _CLASS_AND_FILE.fullmatch(file.removeprefix(_PREFIX)):
            return False
        # Unlike `Path.is_file`, this does not raise for a name that is too long.
        return is_photo(file) and os.path.isfile(self.path(file))  # noqa: PTH113

    def put(self, class_name: str, content: bytes, taken: datetime) -> str:
        """Store a photo durably, or move it here from another class. Return its name."""
        digest = hashlib.sha256(content).hexdigest()[:16]
        with writing_to(self.folder):
            self.folder.mkdir(exist_ok=True)
            if earlier := next(self.folder.glob(f"[!.]*/[!.]*_{digest}.*"), None):
                return self.move(self._name_of(earlier), class_name)
        name = f"{taken:%Y-%m-%dT%H-%M-%S}_{digest}{suffix_of(content)}"
        path = self.folder / folder_name(class_name) / name
        write_file(path, content)
        return self._name_of(path)

    def move(self, file: str, class_name: str) -> str:
        """Give a photo another class, and return its new name."""
        new_path = move_file(self.path(file), self.folder / folder_name(class_name))
        return self._name_of(new_path)

    def _name_of(self, path: Path) -> str:
        return f"{_PREFIX}{path.parent.name}/{path.name}"


class SourceWithTaught(Source):
    """Reads a run's taught photos as well as its data. It lists only the data's files."""

    def __init__(self, data: Source, taught: TaughtPhotos) -> None:
        self._data = data
        self._taught = taught
        self._taught_source = FolderSource(taught.folder)
        self.name = data.name
        self.synthetic = data.synthetic
        self.warnings = data.warnings

    def files(self) -> list[str]:
        return self._data.files()

    def taught_photos(self) -> list[Photo]:
        return self._taught.photos()

    def fingerprint(self, file: str) -> str:
        return self._source_of(file).fingerprint(file.removeprefix(_PREFIX))

    def read(self, file: str) -> bytes:
        return self._source_of(file).read(file.removeprefix(_PREFIX))

    def decode(self, file: str, content: bytes, framing: Framing) -> Decoded:
        return self._source_of(file).decode(file, content, framing)

    def last_change_s(self, files: Sequence[str]) -> float:
        """Leave out the taught photos, since each of them appears whole."""
        data_files = [file for file in files if not is_taught(file)]
        return self._data.last_change_s(data_files) if data_files else 0

    def _source_of(self, file: str) -> Source:
        return self._taught_source if is_taught(file) else self._data
