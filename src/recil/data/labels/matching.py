"""Finds the photo that a table's cell names, although the table was made on another machine."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from recil.data.layout import as_text, is_photo

# Label Studio puts this before the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
# A URL, or one of Label Studio's addresses on its own server.
_ADDRESS = re.compile(r"[a-z][a-z0-9]+://[^\[\]]*$|/data/(upload|local-files)/|/storage-data/")


def path_in(cell: str) -> str:
    """Return the path that a cell gives, which may be an address or come from Windows."""
    if _ADDRESS.match(cell):
        address = urlsplit(cell)
        query = parse_qs(address.query)
        paths_in_query = query.get("d") or query.get("filepath")
        cell = paths_in_query[0] if paths_in_query else unquote(address.path)
    parts = re.split(r"[/\\]", as_text(cell))
    return "/".join(part for part in parts if part not in ("", "."))


def name_before_upload(cell: str, file: str) -> str | None:
    """Return the name that the photo had before Label Studio took it in, if it did."""
    if not re.search("/data/upload/|/storage-data/", cell):
        return None
    return _UPLOAD_PREFIX.sub("", PurePosixPath(as_text(file)).name)


class PhotoFinder:
    """An index of the data's photos, by the ways in which a table may name them."""

    def __init__(self, files: Iterable[str]) -> None:
        self._by_path = {as_text(file): file for file in files}
        self._by_folded_path = {path.casefold(): file for path, file in self._by_path.items()}

        # These two also hold each key without its suffix, since a table may give just an id.
        self._by_ending = defaultdict(list)
        self._by_loose_name = defaultdict(list)
        for path, file in self._by_path.items():
            for ending in _endings(path.casefold()):
                self._by_ending[ending].append(file)
                self._by_ending[ending.rpartition(".")[0]].append(file)
            loose_name = _loose_name(path)
            self._by_loose_name[loose_name].append(file)
            self._by_loose_name[loose_name.rpartition(".")[0]].append(file)

        self._folder_names = {
            folder for path in self._by_folded_path for folder in path.split("/")[:-1]
        }
        self._folder_paths = set()  # each with a closing slash
        for file in self._by_path.values():
            for slash in re.finditer("/", file):
                self._folder_paths.add(file[: slash.end()])

    def find(self, cell: str, table_folder: str = "") -> list[str]:
        """Return the photos that the cell may mean. Paths count from the table's folder first."""
        path = path_in(cell)
        for whole_path in (as_text(table_folder) + path, path):
            file = self._by_path.get(whole_path) or self._by_folded_path.get(whole_path.casefold())
            if file:
                return [file]
        # The cell may give only the end of the photo's path.
        if files := self._by_ending.get(path.casefold()):
            return self._within(table_folder, files)
        # Or it may start with the folders that lay above the data.
        for ending in _endings(path.casefold()):
            if ending in self._by_folded_path:
                return [self._by_folded_path[ending]]
        return []

    def find_loosely(self, cell: str, table_folder: str, has_other_folders: bool) -> list[str]:
        """Return the photos with the cell's file name, in any folder or as an upload renames it.

        Unless the table `has_other_folders` than the data, only an upload can have moved.
        """
        name = PurePosixPath(path_in(cell)).name
        if not has_other_folders and not _UPLOAD_PREFIX.match(name):
            return []
        return self._within(table_folder, self._by_loose_name.get(_loose_name(name), []))

    def has_folder_of(self, cell: str) -> bool:
        """Return whether the data has a folder with the name of the one that the cell gives."""
        return PurePosixPath(path_in(cell)).parent.name.casefold() in self._folder_names

    def are_most_named_in(self, json_text: str) -> bool:
        """Return whether the strings in a JSON text name over half of the photos.

        A key may do so without the photo's suffix.
        """
        named = set()
        for text, colon in re.findall(r'"((?:[^"\\]|\\.)*)"(:?)', json_text):
            if is_photo(text) or (colon and not text.isdecimal()):
                named.update(self.find(text))
        return len(named) > len(self._by_path) / 2

    def looks_like_a_photo(self, cell: str) -> bool:
        if not cell:
            return False
        return is_photo(path_in(cell)) or bool(self.find(cell))

    def _within(self, table_folder: str, files: list[str]) -> list[str]:
        """Keep the files in the table's folder, if that has any photos."""
        if table_folder not in self._folder_paths:
            return files
        return [file for file in files if file.startswith(table_folder)]


def _endings(path: str) -> list[str]:
    """Return a/b/c, b/c and c for a/b/c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _loose_name(path: str) -> str:
    """Return a file's name as an upload leaves it: without signs, and with `_` for a space."""
    name = _UPLOAD_PREFIX.sub("", path.rpartition("/")[2])
    return re.sub(r"[^\w.-]", "", re.sub(r"\s", "_", name)).casefold()
