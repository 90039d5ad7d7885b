"""Answers each photo that a camera drops into a folder, once the file is complete.

A file counts as complete once it has not changed for a moment and can be decoded. The files stay
as they are. Those that arrive while the station is off are logged at its start, but not announced.
"""

import threading
import time
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import watchfiles

from recil.data.folder_walk import is_system_name, walk
from recil.data.layout import as_text, is_photo
from recil.errors import InputError, RecilError, reason_for
from recil.files import fingerprint
from recil.logs import log
from recil.runs.folder import Run
from recil.station.settings import MAX_REQUEST_MB
from recil.station.station import StationService

_SETTLE_S = 0.3  # how long a file must stay unchanged before it is read
_GIVE_UP_S = 30  # after so long, a file that cannot be decoded is reported
_LATE_S = 1  # a file that is older when the watching starts is not announced
_RETRY_S = 2
_TICK_MS = 100
_REMEMBERED_FILES = 10_000


class _FileState(NamedTuple):
    inode: int
    size: int
    modified_ns: int
    changed_ns: int  # also changes when the file is renamed, or gets a new owner or mode

    @property
    def content_key(self) -> tuple[int, int, int]:
        """Identifies the photo, wherever it is moved."""
        return self.inode, self.size, self.modified_ns


class _PendingFile(NamedTuple):
    state: _FileState
    unchanged_since_s: float  # on the monotonic clock


def check_watched_folder(folder: Path, run: Run) -> None:
    """Refuse a folder that is missing, or that overlaps with the run or with its data."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give --watch the camera's folder.")

    watched = folder.resolve()
    data_folder = Path(run.results.typed_settings.data)
    for other in (data_folder.resolve(), run.folder.resolve()):
        if other.is_relative_to(watched) or watched.is_relative_to(other):
            raise InputError(
                f"{folder} overlaps with {other}, so unlabelled and learned photos would mix.",
                "Give --watch a folder of its own.",
            )


class FolderWatcher:
    """Watches a folder and its subfolders on a thread, from its creation until `close`."""

    def __init__(self, folder: Path, station: StationService, workers: Executor) -> None:
        self._folder = folder
        self._station = station
        self._workers = workers
        self._pending: dict[Path, _PendingFile] = {}
        self._late_files: set[Path] = set()
        self._tried_contents: dict[tuple[int, int, int], None] = {}  # a set, the oldest first

        self._progress_note = f"watched until, in {folder}"
        self._answered_until_ns: int = station.answers.note(self._progress_note) or time.time_ns()
        self._save_progress()

        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._watch()
            except (OSError, RuntimeError) as error:
                self._station.report_fault(
                    "watch",
                    "The camera's folder cannot be read.",
                    RecilError(f"Cannot watch {self._folder}: {reason_for(error)}.", "Check it."),
                )
                self._stop.wait(_RETRY_S)

    def _watch(self) -> None:
        """Follow the folder until it is replaced, as by a new mount."""
        identity = self._folder_identity()
        ticks = watchfiles.watch(
            self._folder,
            watch_filter=None,
            debounce=_TICK_MS,
            step=_TICK_MS,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            stop_event=self._stop,
        )
        for tick, changes in enumerate(ticks):
            if tick == 0:  # only now, so that no file falls between the listing and the watching
                self._catch_up()
                self._station.clear_fault("watch")
            for change, path in changes:
                if change is not watchfiles.Change.modified or is_photo(path):
                    self._add_pending(Path(path))
            self._answer_complete_files()
            if self._folder_identity() != identity:
                return

    def _folder_identity(self) -> tuple[int, int]:
        status = self._folder.stat()
        return status.st_dev, status.st_ino

    def _catch_up(self) -> None:
        """Find the photos that have arrived while the folder was not watched."""
        self._add_pending(self._folder, changed_after_ns=self._answered_until_ns)
        late_before_ns = time.time_ns() - _LATE_S * 10**9
        self._late_files = {
            path
            for path, pending in self._pending.items()
            if pending.state.changed_ns < late_before_ns
        }

    def _add_pending(self, path: Path, changed_after_ns: int = 0) -> None:
        """Queue a photo, or all photos in a folder, the oldest first."""
        if any(is_system_name(part) for part in path.relative_to(self._folder).parts):
            return

        files = [Path(entry) for _, entry in walk(path)] if path.is_dir() else [path]
        states = {}
        for file in files:
            if is_photo(file.name) and file.is_file() and (state := _file_state(file)):
                states[file] = state

        for file in sorted(states, key=lambda file: states[file].changed_ns):
            state = states[file]
            if state.changed_ns > changed_after_ns and not self._has_tried(state):
                self._pending.setdefault(file, _PendingFile(state, time.monotonic()))

    def _answer_complete_files(self) -> None:
        for path, pending in list(self._pending.items()):
            if self._stop.is_set():
                return
            unchanged_s = time.monotonic() - pending.unchanged_since_s
            state = _file_state(path)
            if not state:
                del self._pending[path]
            elif state != pending.state:
                self._pending[path] = _PendingFile(state, time.monotonic())
            elif unchanged_s > _GIVE_UP_S:
                self._answer(path, state, is_last_try=True)
            elif unchanged_s > _SETTLE_S and not self._has_tried(state):
                self._answer(path, state, is_last_try=False)

    def _answer(self, path: Path, state: _FileState, is_last_try: bool) -> None:
        """Answer a file. If it cannot be decoded, it stays pending until its last try."""
        name = as_text(str(path.relative_to(self._folder)))
        content = b""
        with suppress(OSError), path.open("rb") as file:
            content = file.read(MAX_REQUEST_MB * 10**6)

        is_late = path in self._late_files
        row = self._workers.submit(self._station.answer, [content], name, is_late=is_late).result()
        self._mark_as_tried(state)
        if row["error"]:
            if not is_last_try:
                return
            log.warning(f"{path} cannot be read: {row['error']}")
            self._station.announce(row)

        del self._pending[path]
        self._late_files.discard(path)
        self._answered_until_ns = max(self._answered_until_ns, state.changed_ns)
        self._save_progress()

    def _has_tried(self, state: _FileState) -> bool:
        return state.content_key in self._tried_contents

    def _mark_as_tried(self, state: _FileState) -> None:
        self._tried_contents[state.content_key] = None
        if len(self._tried_contents) > _REMEMBERED_FILES:
            oldest = next(iter(self._tried_contents))
            del self._tried_contents[oldest]

    def _save_progress(self) -> None:
        with suppress(RecilError):  # the station has an alarm for its disk
            self._station.answers.set_note(self._progress_note, self._answered_until_ns)


def _file_state(path: Path) -> _FileState | None:
    numbers = fingerprint(path)
    return _FileState(*numbers) if numbers else None
