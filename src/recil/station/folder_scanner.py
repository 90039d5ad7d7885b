"""Finds the photos that have changed in a camera's folder, by looking and not by events.

That works the same on a network share. To stay cheap among many files, most looks cover only the
folders that have changed, and the newest and the oldest files.
"""

import os
import re
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from recil.data.folder_walk import RECYCLE_BIN, is_system_name
from recil.data.layout import is_photo

_LIVELY_FILES = 200
_FULL_SCAN_SHARE = 0.02  # of the time
_MIN_FULL_SCAN_PAUSE_S = 1
# A folder's time may be in whole seconds, so it can gain a file without changing.
_COARSE_TIME_S = 2.5


class FileState(NamedTuple):
    changed_ns: int  # also changes when the file is renamed, or gets a new owner or mode
    modified_ns: int
    size: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileState":
        return cls(status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino)

    @property
    def identity(self) -> tuple[int, int, int]:
        """What stays the same if the file is moved."""
        return self.inode, self.size, self.modified_ns


class Change(NamedTuple):
    state: FileState | None  # None if the file is gone
    after_s: float  # when it was last known not to have happened, on the monotonic clock


class _Listing(NamedTuple):
    state: FileState
    state_since_s: float
    photos: set[str]


class FolderScanner:
    """Remembers the state of each photo below a folder, by its path within that.

    Attributes:
        files: The photos, as they were at the last look, in the order of their changes.
        unreadable: Why each subfolder that cannot be listed cannot.
    """

    def __init__(self, folder: Path) -> None:
        self.files: dict[str, FileState] = {}
        self.unreadable: dict[str, OSError] = {}
        self._folder = folder
        self._listings: dict[str, _Listing] = {}  # by path, with a closing slash unless empty
        self._last_look_s = time.monotonic()
        self._last_full_scan_s = time.monotonic()
        self._full_scan_due_s = 0.0

    def changes(self) -> dict[str, Change]:
        """Return the photos that have changed since the last call.

        Raises:
            OSError: If the folder itself cannot be listed.
        """
        started_s = time.monotonic()
        is_full_scan = started_s >= self._full_scan_due_s
        # A camera that reuses names overwrites either its latest file or its oldest.
        likely = {*islice(self.files, _LIVELY_FILES), *islice(reversed(self.files), _LIVELY_FILES)}
        likely |= self._added_and_removed(is_full_scan)

        changes = {}
        for file in likely.union(self.files) if is_full_scan else likely:
            state = self._state_of(file)
            if state != self.files.get(file):
                last_look_s = self._last_look_s if file in likely else self._last_full_scan_s
                changes[file] = Change(state, last_look_s)
        self._remember(changes)

        self._last_look_s = started_s
        if is_full_scan:
            pause_s = (time.monotonic() - started_s) / _FULL_SCAN_SHARE
            self._full_scan_due_s = started_s + max(pause_s, _MIN_FULL_SCAN_PAUSE_S)
            self._last_full_scan_s = started_s
        return changes

    def _added_and_removed(self, is_full_scan: bool) -> set[str]:
        files = set()
        to_visit = sorted({"", *self._listings, *self.unreadable})
        for prefix in to_visit:  # it grows by the subfolders that are found
            earlier = self._listings.get(prefix)
            try:
                state = FileState.of((self._folder / prefix).stat())
                is_unchanged = earlier is not None and earlier.state == state
                since_s = earlier.state_since_s if earlier and is_unchanged else time.monotonic()
                if not is_full_scan and time.monotonic() - since_s > _COARSE_TIME_S:
                    continue
                photos, subfolders = self._list(prefix)
            except OSError as error:
                if not prefix:
                    raise
                files |= self._give_up_on(prefix, error)
                continue
            self.unreadable.pop(prefix, None)
            self._listings[prefix] = _Listing(state, since_s, photos)
            files |= photos.symmetric_difference(earlier.photos if earlier else ())
            if is_full_scan:  # a file's state may have been unreadable once
                files |= photos - self.files.keys()
            to_visit += subfolders - self._listings.keys() - self.unreadable.keys()
        return files

    def _list(self, prefix: str) -> tuple[set[str], set[str]]:
        known = self._listings[prefix].photos if prefix in self._listings else set()
        photos = set()
        subfolders = set()
        with os.scandir(self._folder / prefix) as entries:
            for entry in entries:
                path = prefix + entry.name
                if path in known:
                    photos.add(path)
                elif is_system_name(entry.name):
                    continue
                elif entry.is_dir():
                    if self._may_enter(f"{path}/"):
                        subfolders.add(f"{path}/")
                elif is_photo(entry.name):
                    photos.add(path)
        return photos, subfolders

    def _may_enter(self, prefix: str) -> bool:
        """Keep out of recycle bins, and of links to a folder above."""
        if prefix in self._listings:
            return True
        folder = self._folder / prefix
        is_cycle = any(parent.resolve() == folder.resolve() for parent in folder.parents)
        return not is_cycle and not re.match(RECYCLE_BIN, prefix)

    def _give_up_on(self, prefix: str, error: OSError) -> set[str]:
        """Note a subfolder that cannot be listed, and return its photos if it is gone."""
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            self.unreadable[prefix] = error
            return set()
        self.unreadable.pop(prefix, None)
        listing = self._listings.pop(prefix, None)
        return listing.photos if listing else set()

    def _state_of(self, file: str) -> FileState | None:
        try:
            return FileState.of(os.stat(f"{self._folder}/{file}"))  # noqa: PTH116 (Path is slow)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:  # a share may fail for a moment
            return self.files.get(file)

    def _remember(self, changes: dict[str, Change]) -> None:
        for file in sorted(changes, key=lambda file: changes[file].state or ()):
            self.files.pop(file, None)
            if state := changes[file].state:
                self.files[file] = state
