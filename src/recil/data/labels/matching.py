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
    if re.match(r"[a-z][a-z0-9]+://[^\[\]]*$|/data/(upload|local-files)/|/storage-data/", cell):
        address = urlsplit(cell)
        query = parse_qs(address.query)
        cell = (query.get("d") or query.get("filepath") or [unquote(address.path)])[0]
    return "/".join(part for part in re.split(r"[/\\]", as_text(cell)) if part not in ("", "."))


def name_before_upload(cell: str, file: str) -> str | None:
    """Return the name that the photo had before Label Studio took it in, if it did."""
    name = PurePosixPath(as_text(file)).name
    return _UPLOAD_PREFIX.sub("", name) if re.search("/data/upload/|/storage-data/", cell) else None


class PhotoFinder:
    def __init__(self, files: Iterable[str]) -> None:
        self._by_path = {as_text(file): file for file in files}
        self._by_ending, self._by_loose_name = defaultdict(list), defaultdict(list)
        for path, file in self._by_path.items():
            for ending in _endings(path.casefold()):
                self._by_ending[ending].append(file)
                self._by_ending[ending.rpartition(".")[0]].append(file)  # for an id
            self._by_loose_name[name := _loose_name(path)].append(file)
            self._by_loose_name[name.rpartition(".")[0]].append(file)
        self._folded = {path.casefold(): file for path, file in self._by_path.items()}
        self._folders = {part for path in self._folded for part in path.split("/")[:-1]}
        self._parents = {
            file[: slash.end()]
            for file in self._by_path.values()
            for slash in re.finditer("/", file)
        }

    def find(self, cell: str, table_folder: str = "") -> list[str]:
        """Return the photos that the cell may mean. Paths count from the table's folder first."""
        path = path_in(cell)
        for whole in (as_text(table_folder) + path, path):
            if file := self._by_path.get(whole) or self._folded.get(whole.casefold()):
                return [file]
        if files := self._by_ending.get(path.casefold()):
            return self._beside(table_folder, files)
        endings = (self._folded.get(ending) for ending in _endings(path.casefold()))
        return [file] if (file := next(filter(None, endings), None)) else []

    def find_loosely(self, cell: str, table_folder: str, has_other_folders: bool) -> list[str]:
        """Return the photos with the cell's file name, in any folder or as an upload renames it.

        Unless the table `has_other_folders` than the data, only an upload can have moved.
        """
        name = PurePosixPath(path_in(cell)).name
        files = self._beside(table_folder, self._by_loose_name.get(_loose_name(name), []))
        return files if has_other_folders or _UPLOAD_PREFIX.match(name) else []

    def has_folder_of(self, cell: str) -> bool:
        return PurePosixPath(path_in(cell)).parent.name.casefold() in self._folders

    def _beside(self, table_folder: str, files: list[str]) -> list[str]:
        """Keep the files in the table's folder, if that has any photos."""
        if table_folder not in self._parents:
            return files
        return [one for one in files if one.startswith(table_folder)]

    def are_most_named_in(self, json_text: str) -> bool:
        named = {
            file for text in re.findall(r'"([^"]+\.\w+)"', json_text) for file in self.find(text)
        }
        return 2 * len(named) > len(self._by_path)

    def looks_like_a_photo(self, cell: str) -> bool:
        return bool(cell) and (is_photo(path_in(cell)) or bool(self.find(cell)))


def _endings(path: str) -> list[str]:
    """Return a/b/c, b/c and c for a/b/c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _loose_name(path: str) -> str:
    """Return a file's name as an upload leaves it: without signs, and with `_` for a space."""
    name = _UPLOAD_PREFIX.sub("", path.rpartition("/")[2])
    return re.sub(r"[^\w.-]", "", re.sub(r"\s", "_", name)).casefold()
