"""Remembers which of a camera's files have their record, so that none gets two after a restart."""

import hashlib
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import NamedTuple, Self

from recil.errors import RecilError
from recil.station.answer_log import AnswerLog, WatchedFile
from recil.station.folder_scanner import FileState

_MAX_GONE_FILES = 10_000  # a file that is gone may turn up under another name
_LATEST_FILES = 20


class AnsweredFile(NamedTuple):
    state: FileState
    digest: str | None  # None for a file that was there before the first start
    zero_tail_bytes: int = 0

    @classmethod
    def of(cls, state: FileState, content: bytes) -> Self:
        zero_tail_bytes = len(content) - len(content.rstrip(b"\0"))
        return cls(state, hashlib.sha256(content).hexdigest()[:16], zero_tail_bytes)

    def repeats(self, earlier: "AnsweredFile") -> bool:
        """The same bytes are another photo only if they were written again, at a later time."""
        if earlier.digest:
            is_rewritten = self.state.modified_ns > earlier.state.modified_ns
            return self.digest == earlier.digest and not is_rewritten
        has_same_time = self.state.modified_ns == earlier.state.modified_ns
        return has_same_time and self.state.size == earlier.state.size


class AnsweredFiles:
    """A copy in memory of what the log knows about one folder."""

    def __init__(self, folder: Path, answers: AnswerLog) -> None:
        self._folder = folder
        self._answers = answers
        # Files that were last changed before the time in this note count as answered. It is 0 once
        # the log lists them all, and missing if the folder has never been watched.
        self._note = f"watched until, in {folder}"
        self._files: dict[str, AnsweredFile] = {}
        self._by_identity: dict[tuple[int, int, int], AnsweredFile] = {}
        self._saved_opening = 0
        self._zero_tails_bytes = deque[int](maxlen=_LATEST_FILES)

    @property
    def usual_zero_tail_bytes(self) -> int:
        """In how many zeros the latest files have usually ended."""
        return median_low(self._zero_tails_bytes or [0])

    def load(self, present: Mapping[str, FileState]) -> int:
        """Read the log, and return how many of the `present` files are passed over as old.

        That is all of them, if the log has never seen this folder.
        """
        until_ns = self._answers.note(self._note)
        known = {}
        with suppress(RecilError):
            for file, (state, *details) in self._answers.watched_files(str(self._folder)).items():
                known[file] = AnsweredFile(FileState(*state), *details)

        old = [file for file in present if until_ns is None or present[file].changed_ns <= until_ns]
        old.sort(key=lambda file: present[file])
        known |= {file: AnsweredFile(present[file], None) for file in old}
        for file in old[-_LATEST_FILES:]:  # a camera may go on to reuse these names
            with suppress(OSError):
                known[file] = AnsweredFile.of(present[file], (self._folder / file).read_bytes())

        for file in sorted(known, key=lambda file: known[file].state):
            self.add(file, known[file])
        if until_ns == 0:
            self._saved_opening = self._answers.file.openings
        self.keep_stored(present)
        return len(old) if until_ns is None else 0

    def __contains__(self, file: str) -> bool:
        return file in self._files

    def is_unchanged(self, file: str, state: FileState) -> bool:
        return file in self._files and self._files[file].state == state

    def has(self, file: str, found: AnsweredFile) -> bool:
        """Return whether a photo has its record, also if it was moved, or its details were set."""
        candidates = [self._files.get(file), self._by_identity.get(found.state.identity)]
        return any(found.repeats(earlier) for earlier in candidates if earlier)

    def add(self, file: str, answered: AnsweredFile) -> WatchedFile:
        """Remember a file in memory, and return what the log must store."""
        self._forget(file)
        self._files[file] = answered
        self._by_identity[answered.state.identity] = answered
        if answered.digest:
            self._zero_tails_bytes.append(answered.zero_tail_bytes)
        return WatchedFile(str(self._folder), file, answered)

    def keep_stored(self, present: Collection[str]) -> None:
        """Forget files that are long gone, and give all the others to a log that is new."""
        folder = str(self._folder)
        changes = []
        # An empty folder may be a share that is not mounted.
        if present and len(self._files) > len(present) + 2 * _MAX_GONE_FILES:
            gone = [file for file in self._files if file not in present]
            for file in gone[:-_MAX_GONE_FILES]:
                self._forget(file)
                changes.append(WatchedFile(folder, file, None))

        opening = self._answers.file.openings
        if opening != self._saved_opening:
            changes += [WatchedFile(folder, *item) for item in self._files.items()]
        elif not changes:
            return
        with suppress(RecilError):  # the station has an alarm for its disk
            self._answers.set_watched(changes)
            self._answers.set_note(self._note, 0)
            self._saved_opening = opening

    def _forget(self, file: str) -> None:
        earlier = self._files.pop(file, None)
        if earlier and self._by_identity.get(earlier.state.identity) is earlier:
            del self._by_identity[earlier.state.identity]
