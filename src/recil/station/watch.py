"""Answers each photo that a camera drops into a folder, once the file is whole.

The files stay as they are. Those that arrive while the station is off are logged at its start, and
are not announced.
"""

import threading
import time
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path

import watchfiles

from recil.data.folder_walk import is_system_name, walk
from recil.data.layout import as_text, is_photo
from recil.errors import InputError, RecilError, reason_for
from recil.files import fingerprint
from recil.logs import log
from recil.runs.folder import Run
from recil.station.settings import MOST_REQUEST_MB
from recil.station.station import Station

# A file counts as whole once it has not changed for this long, and can be decoded.
QUIET_S = 0.3
GIVE_UP_S = 30
_TICK_MS = 100
_RETRY_S, _LATE_S = 2, 1


def check_watched_folder(folder: Path, run: Run) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give --watch the camera's folder.")
    for own in (Path(run.results.typed_settings.data).resolve(), run.folder.resolve()):
        if own.is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(own):
            raise InputError(
                f"{folder} overlaps with {own}, so unlabelled and learned photos would mix.",
                "Give --watch a folder of its own.",
            )


class Watcher:
    def __init__(self, folder: Path, station: Station, workers: Executor) -> None:
        self._folder, self._station, self._workers = folder, station, workers
        self._note = f"watched until, in {folder}"
        self._until_ns: int = station.answers.note(self._note) or time.time_ns()
        self._pending: dict[Path, tuple[tuple[int, ...], float]] = {}  # its state, and since when
        self._tried: dict[tuple[int, ...], None] = {}  # by inode, so a moved file is not new
        self._late: set[Path] = set()
        self._stop = threading.Event()
        self._remember()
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
                fault = RecilError(
                    f"Cannot watch {self._folder}: {reason_for(error)}.", "Check it."
                )
                self._station.report("watch", "The camera's folder cannot be read.", fault)
                self._stop.wait(_RETRY_S)

    def _watch(self) -> None:
        """Follow the folder until it is replaced, as by a new mount."""
        identity, is_new = self._identity(), True
        for changes in watchfiles.watch(
            self._folder,
            watch_filter=None,
            debounce=_TICK_MS,
            step=_TICK_MS,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            stop_event=self._stop,
        ):
            if is_new:  # only now, so that no file falls between the listing and the watching
                self._notice(self._folder, self._until_ns)
                late_ns = time.time_ns() - _LATE_S * 10**9
                self._late = {path for path, (one, _) in self._pending.items() if one[-1] < late_ns}
                self._station.faults.pop("watch", None)
                is_new = False
            for change, name in changes:
                if change is not watchfiles.Change.modified or is_photo(name):
                    self._notice(Path(name))
            self._answer_whole_files()
            if self._identity() != identity:
                return

    def _identity(self) -> tuple[int, int]:
        status = self._folder.stat()
        return status.st_dev, status.st_ino

    def _notice(self, path: Path, changed_after_ns: int = 0) -> None:
        if any(map(is_system_name, path.relative_to(self._folder).parts)):
            return
        inside = [Path(entry) for _, entry in walk(path)] if path.is_dir() else [path]
        states = {one: fingerprint(one) for one in inside if is_photo(one.name) and one.is_file()}
        for one in sorted(states, key=lambda one: states[one][-1:]):
            is_new = states[one][-1:] > (changed_after_ns,)
            if is_new and states[one][:-1] not in self._tried:
                self._pending.setdefault(one, (states[one], time.monotonic()))

    def _answer_whole_files(self) -> None:
        for path, (then, since_s) in [*self._pending.items()]:
            quiet_s = time.monotonic() - since_s
            if self._stop.is_set():
                return
            if not (state := fingerprint(path)):
                del self._pending[path]
            elif state != then:
                self._pending[path] = state, time.monotonic()
            elif quiet_s > GIVE_UP_S or (quiet_s > QUIET_S and state[:-1] not in self._tried):
                self._answer(path, state, gives_up=quiet_s > GIVE_UP_S)

    def _answer(self, path: Path, state: tuple[int, ...], gives_up: bool) -> None:
        name, content = as_text(str(path.relative_to(self._folder))), b""
        with suppress(OSError), path.open("rb") as file:
            content = file.read(MOST_REQUEST_MB * 10**6)
        is_late = path in self._late
        row = self._workers.submit(self._station.answer, [content], name, is_late=is_late).result()
        self._tried[state[:-1]] = None  # a new owner or mode is no new photo
        if len(self._tried) > 10_000:
            del self._tried[next(iter(self._tried))]
        if row["error"] and not gives_up:
            return
        if row["error"]:
            log.warning(f"{path} cannot be read: {row['error']}")
            self._station.announce(row)
        del self._pending[path]
        self._late.discard(path)
        self._until_ns = max(self._until_ns, state[-1])
        self._remember()

    def _remember(self) -> None:
        with suppress(RecilError):  # the station has an alarm for its disk
            self._station.answers.set_note(self._note, self._until_ns)
