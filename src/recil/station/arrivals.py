"""Queues the photos that arrive in a camera's folder, in their order, until each is complete.

A camera may write a file in several steps, and may reuse its name. So each change is read at once.
If it continues what was read before, it is the same photo, and otherwise the next.
"""

import threading
from bisect import insort
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from recil.data.class_order import natural_sort_key
from recil.station.folder_scanner import Change, FileState

SETTLE_S = 0.3  # how long a file must stay unchanged before it is answered
GIVE_UP_S = 30  # after so long, a file that is still incomplete is answered as it is
_MAX_HOLD_UP_S = 2  # for so long, an incomplete file holds up those behind it
_LATE_S = 3
_MAX_FILE_BYTES = 256 * 10**6
_MAX_QUEUED_BYTES = 256 * 10**6
_MAX_READ_AT_ONCE = 20
_HEADER_BYTES = 64  # a writer may fill these in last


@dataclass(eq=False)
class Arrival:
    """A photo that waits for its answer. Its times are on the monotonic clock."""

    file: str
    state: FileState
    content: bytes | None  # as first read, if there was room for that
    order: tuple[object, ...]
    first_seen_s: float
    changed_s: float
    late_after_s: float  # an answer after that is of no use to the machines
    was_unwatched: bool  # whether it came while the folder was not watched
    tried_s: float = 0  # when it was last found incomplete
    is_overtaken: bool = False
    is_gone: bool = False
    overwritten_s: float | None = None

    @property
    def is_final(self) -> bool:
        """Whether its file can no longer complete it."""
        return self.is_gone or self.overwritten_s is not None

    @property
    def was_overwritten_early(self) -> bool:
        """Whether it may have been a mere step in writing the file."""
        return self.overwritten_s is not None and self.overwritten_s - self.changed_s < SETTLE_S


class ArrivalQueue:
    """One thread adds the changes, and another takes the photos."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._arrivals: list[Arrival] = []
        self._by_file: dict[str, Arrival] = {}  # the latest of each
        self._queued_bytes = 0
        self._looked_s = 0.0

    def add(self, changes: Mapping[str, Change], looked_s: float, were_unwatched: bool) -> None:
        """Take in the changes that a look at the folder has found at `looked_s`."""
        with self._lock:
            vanished = {}
            for file in changes.keys() & self._by_file.keys():
                if changes[file].state is None:
                    arrival = self._by_file.pop(file)
                    arrival.is_gone = True
                    vanished[arrival.state.inode] = arrival

            present = {file: change.state for file, change in changes.items() if change.state}
            newest_first = sorted(present, key=lambda file: present[file], reverse=True)
            for index, file in enumerate(newest_first):
                state = present[file]
                # The rest of a backlog is read when its turn comes, since it no longer changes.
                is_read_now = (
                    index < _MAX_READ_AT_ONCE
                    and self._queued_bytes + state.size <= _MAX_QUEUED_BYTES
                )
                arrival = Arrival(
                    file=file,
                    state=state,
                    content=self.read(file) if is_read_now else None,
                    order=(state.changed_ns, state.modified_ns, natural_sort_key(file)),
                    first_seen_s=looked_s,
                    changed_s=looked_s,
                    late_after_s=changes[file].after_s + _LATE_S,
                    was_unwatched=were_unwatched,
                )
                self._insert(arrival, self._by_file.get(file) or vanished.get(state.inode))
            self._looked_s = looked_s

    def next(self) -> Arrival | None:
        """Return the photo to try now, if there is one. It stays in the queue."""
        with self._lock:
            now_s = self._looked_s
            for arrival in self._arrivals:
                if arrival.is_final or now_s - max(arrival.changed_s, arrival.tried_s) >= SETTLE_S:
                    return arrival
                if now_s - arrival.first_seen_s < _MAX_HOLD_UP_S:
                    break
        return None

    def remove(self, arrival: Arrival) -> bool:
        """Take a photo out, and return whether it was still there, and not continued meanwhile."""
        with self._lock:
            return self._remove(arrival)

    def note_answer(self, answered: Arrival) -> None:
        """Mark the photos that should have had their answers before this one."""
        with self._lock:
            for arrival in takewhile(lambda queued: queued.order < answered.order, self._arrivals):
                arrival.is_overtaken = True

    def read(self, file: str) -> bytes | None:
        try:
            with (self._folder / file).open("rb") as stream:
                return stream.read(_MAX_FILE_BYTES)
        except OSError:
            return None

    def _insert(self, arrival: Arrival, earlier: Arrival | None) -> None:
        if earlier and _continues(arrival, earlier) and self._remove(earlier):
            arrival.order = earlier.order
            arrival.first_seen_s = earlier.first_seen_s
            arrival.is_overtaken = earlier.is_overtaken
        elif earlier and earlier.file == arrival.file:
            earlier.overwritten_s = arrival.changed_s
        insort(self._arrivals, arrival, key=lambda queued: queued.order)
        self._by_file[arrival.file] = arrival
        self._queued_bytes += len(arrival.content or b"")

    def _remove(self, arrival: Arrival) -> bool:
        if arrival not in self._arrivals:
            return False
        self._arrivals.remove(arrival)
        self._queued_bytes -= len(arrival.content or b"")
        if self._by_file.get(arrival.file) is arrival:
            del self._by_file[arrival.file]
        return True


def _continues(arrival: Arrival, earlier: Arrival) -> bool:
    if earlier.content is None or arrival.content is None:
        before = earlier.state
        now = arrival.state
        has_grown = before.inode == now.inode and before.size < now.size
        return has_grown or before.identity == now.identity
    written = earlier.content.rstrip(b"\0")
    return arrival.content[_HEADER_BYTES:].startswith(written[_HEADER_BYTES:])
