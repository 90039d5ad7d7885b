"""Finds the photo that a table's cell names, although the table was made on another machine."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from recil.data.layout import as_text, is_photo

# Label Studio puts this before the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def path_in(cell: str) -> str:
    """Return the path that a cell gives, which may be an address or come from Windows."""
    if re.match(r"[a-z][a-z0-9]+://[^\[\]]*$|/data/(upload|local-files)/", cell):
        address = urlsplit(cell)
        cell = parse_qs(address.query).get("d", [unquote(address.path)])[0]
    return "/".join(part for part in re.split(r"[/\\]", as_text(cell)) if part not in ("", "."))


def name_before_upload(cell: str, file: str) -> str | None:
    """Return the name that the photo had before Label Studio took it in, if it did."""
    name = PurePosixPath(as_text(file)).name
    return _UPLOAD_PREFIX.sub("", name) if "/data/upload/" in cell else None


class PhotoFinder:
    def __init__(self, files: Iterable[str]) -> None:
        self._by_path = {as_text(file): file for file in files}
        self._by_ending, self._by_loose_name = defaultdict(list), defaultdict(list)
        for path, file in self._by_path.items():
            for ending in _endings(path.casefold()):
                self._by_ending[ending].append(file)
                self._by_ending[ending.rpartition(".")[0]].append(file)  # for an id
            self._by_loose_name[_loose_name(path)].append(file)
        self._folded = {path.casefold(): file for path, file in self._by_path.items()}
        self._folders = {part for path in self._folded for part in path.split("/")[:-1]}

    def find(self, cell: str, table_folder: str = "") -> list[str]:
        """Return the photos that the cell may mean. Paths count from the table's folder first."""
        path = path_in(cell)
        for whole in (as_text(table_folder) + path, path):
            if file := self._by_path.get(whole) or self._folded.get(whole.casefold()):
                return [file]
        if files := self._by_ending.get(path.casefold()):
            return [one for one in files if one.startswith(table_folder)] or files
        endings = (self._folded.get(ending) for ending in _endings(path.casefold()))
        return [file] if (file := next(filter(None, endings), None)) else []

    def find_loosely(self, cell: str) -> list[str]:
        """Return the photos with the cell's file name, if they lie in folders of other names."""
        path = path_in(cell)
        *folders, _ = path.casefold().split("/")
        is_upload = _UPLOAD_PREFIX.match(PurePosixPath(path).name)
        if not is_photo(path) or (folders and folders[-1] in self._folders and not is_upload):
            return []  # its folder is here, so the photo is missing
        return self._by_loose_name.get(_loose_name(path), [])

    def looks_like_a_photo(self, cell: str) -> bool:
        return bool(cell) and (is_photo(path_in(cell)) or bool(self.find(cell)))


def _endings(path: str) -> list[str]:
    """Return a/b/c, b/c and c for a/b/c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _loose_name(path: str) -> str:
    """Return a file's name as an upload leaves it: without spaces and signs."""
    return re.sub(r"[^\w.-]|_", "", _UPLOAD_PREFIX.sub("", path.rpartition("/")[2])).casefold()
