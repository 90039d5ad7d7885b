"""The station's log: a record of each part, people's decisions, and the photos that wait for one.

It stays under a size cap, so the oldest photos and records make room for new ones. While its file
cannot be written, the records wait in memory.
"""

import json
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from recil.errors import RecilError
from recil.station.log_file import PAGE_BYTES, LogFile
from recil.station.record import EMPTY_RECORD, Row

# Why a photo is kept. One that is `shown` needs no review, but the page may still label it.
KeepReason = Literal["spot_check", "refused", "doubted", "shown"]

_BYTES_PER_ANSWER = 500
_MAX_JOURNAL_PAGES = 1000
_MAX_UNSAVED = 20_000
_ANSWERS_PER_SIZE_CHECK = 16  # an answer with photos is always checked
_ROWS_PER_READ = 1000
_SELECT_ROWS = "SELECT id, row, decision, decided FROM answers"

# Shares of the size cap.
_ANSWERS_SHARE = 0.2
_DATABASE_SHARE = 0.85  # answers and photos together
_JOURNAL_SHARE = 0.05  # SQLite's write-ahead log


class WatchedFile(NamedTuple):
    """What a camera's file was like when it was answered."""

    folder: str
    file: str
    state: Sequence[Any] | None  # None once the file is gone


class Entry(NamedTuple):
    """A record, with all that is stored in the same transaction."""

    row: Row
    is_sure: bool  # whether the model would have answered it by itself
    keep_reason: KeepReason | None = None
    views: Sequence[bytes] = ()
    watched: WatchedFile | None = None


class WaitingAnswer(NamedTuple):
    """An answer whose photos wait for review."""

    id: int
    reason: KeepReason
    answer: str


class SureAnswer(NamedTuple):
    """An answer that the model was sure of, and that is decided or is a spot check."""

    number: int  # among all answers that it was sure of
    time_s: float
    task: int
    answer: str
    is_check: bool
    decision: str | None
    has_photo: bool
    is_taught: bool


class AnswerLog:
    """The log. It is thread-safe. Unless it says so, a method raises `RecilError` on a fault.

    Attributes:
        file: The SQLite file.
        fault: Why the latest records are not saved, or None if they are.
        revision: A number that changes whenever `sure_answers` does.
    """

    def __init__(self, run_folder: Path, cap_mb: float) -> None:
        journal_pages = min(_MAX_JOURNAL_PAGES, int(_JOURNAL_SHARE * 1e6 * cap_mb / PAGE_BYTES))
        self.file = LogFile(run_folder, journal_pages)
        self.fault: RecilError | None = None
        self.revision = 0
        self._max_pages = _DATABASE_SHARE * 1e6 * cap_mb / PAGE_BYTES
        self._max_answers = int(_ANSWERS_SHARE * 1e6 * cap_mb / _BYTES_PER_ANSWER)
        self._lock = threading.RLock()
        self._unsaved = deque[Entry](maxlen=_MAX_UNSAVED)
        self._counted_opening = 0
        self._stored_answers = 0
        self._sure_answers = 0
        # Ids start at the time in milliseconds, so that not even a new or restored log repeats one.
        self._last_id = time.time_ns() // 10**6
        self.save()

    def add(self, entry: Entry) -> None:
        """Give a record its id, and store it as soon as that is possible. This never raises."""
        with self._lock:
            self._last_id += 1
            entry.row["id"] = self._last_id
            self._unsaved.append(entry)
            self.save()
            if self._unsaved:
                self._unsaved[-1] = entry._replace(keep_reason=None, views=())

    def save(self) -> None:
        """Store the records that wait in memory, or else set `fault`. This never raises."""
        with self._lock:
            try:
                with self.file.transaction() as db:
                    if self._counted_opening != self.file.openings:
                        self._count(db)
                    for entry in self._unsaved:
                        self._insert(db, entry)
            except RecilError as error:
                self.fault = error
                self._counted_opening = 0
            else:
                self.fault = None
                self._unsaved.clear()

    def latest(self, count: int, after: int = 0) -> list[Row]:
        """Return the last `count` records with ids above `after`, the latest first. Never raise."""
        with self._lock:
            rows = [entry.row for entry in reversed(self._unsaved) if entry.row["id"] > after]
            with suppress(RecilError):
                rows += self._rows("WHERE id > ? ORDER BY id DESC LIMIT ?", after, count)
        return rows[:count]

    def all_after(self, after: int) -> Iterator[list[Row]]:
        """Yield the stored records with ids above `after` in batches, the oldest first."""
        while rows := self._rows("WHERE id > ? ORDER BY id LIMIT ?", after, _ROWS_PER_READ):
            yield rows
            after = rows[-1]["id"]

    def record(self, answer_id: int) -> Row | None:
        rows = self._rows("WHERE id = ?", answer_id)
        return rows[0] if rows else None

    def count_automatic(self, last: int) -> tuple[int, int]:
        """Return how many of the `last` answers were automatic, and how many there are in all."""
        query = """
            SELECT TOTAL(is_automatic), COUNT(*)
            FROM (SELECT is_automatic FROM answers ORDER BY id DESC LIMIT ?)"""
        automatic, total = self._select(query, last)[0]
        return int(automatic), total

    # Review

    def waiting(self, limit: int) -> list[WaitingAnswer]:
        """Return the latest model's oldest spot checks, and the latest other answers that wait."""
        query = """
            SELECT DISTINCT answer_id, reason, answer FROM photos JOIN answers ON id = answer_id
            WHERE reason IN (?, ?) ORDER BY {} LIMIT ?"""
        checks = self._select(query.format("task DESC, id"), "spot_check", None, limit // 2)
        others = self._select(query.format("id DESC"), "refused", "doubted", limit - len(checks))
        return [WaitingAnswer(*row) for row in checks + others]

    def count_waiting(self) -> int:
        query = "SELECT COUNT(DISTINCT answer_id) FROM photos WHERE reason != 'shown'"
        return self._select(query)[0][0]

    def photos(self, answer_id: int) -> list[bytes]:
        """Return the content of each view of an answer, if those are still kept."""
        query = "SELECT content FROM photos WHERE answer_id = ? ORDER BY rowid"
        return [content for (content,) in self._select(query, answer_id)]

    def decide(
        self, answer_id: int, decision: str | None, taught_names: Iterable[str] = ()
    ) -> None:
        """Store a person's decision, if there is one, and drop the answer's photos."""
        decided = now_as_text() if decision else None
        with self._lock, self.file.transaction() as db:
            query = "UPDATE answers SET decision = ?, decided = ? WHERE id = ?"
            db.execute(query, (decision, decided, answer_id))
            db.execute("DELETE FROM photos WHERE answer_id = ?", [answer_id])
            names = [(name, answer_id) for name in taught_names]
            db.executemany("INSERT OR REPLACE INTO taught VALUES (?, ?)", names)
            self.revision += 1

    def taught_names(self, answer_id: int) -> list[str]:
        """Return the names of the taught photos that a decision on this answer has made."""
        rows = self._select("SELECT name FROM taught WHERE answer_id = ?", answer_id)
        return [name for (name,) in rows]

    def answer_behind(self, taught_name: str) -> int | None:
        rows = self._select("SELECT answer_id FROM taught WHERE name = ?", taught_name)
        return rows[0][0] if rows else None

    def sure_answers(self, count: int) -> list[SureAnswer]:
        """Return the last `count` of them, the oldest first."""
        query = """
            SELECT sure_number, time_s, task, answer, is_check, decision,
                EXISTS (SELECT 1 FROM photos WHERE answer_id = id),
                EXISTS (SELECT 1 FROM taught WHERE answer_id = id)
            FROM answers INDEXED BY evidence
            WHERE sure_number IS NOT NULL AND (is_check OR decision IS NOT NULL)
            ORDER BY id DESC LIMIT ?"""
        return [SureAnswer(*row) for row in reversed(self._select(query, count))]

    # What else must survive a restart

    def note(self, name: str) -> Any:
        """Return the value that `set_note` has stored under `name`, or None. This never raises."""
        with suppress(RecilError):
            for (value,) in self._select("SELECT value FROM notes WHERE name = ?", name):
                return json.loads(value)
        return None

    def set_note(self, name: str, value: Any) -> None:
        with self.file.transaction() as db:
            db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    def watched_files(self, folder: str) -> Mapping[str, Sequence[Any]]:
        rows = self._select("SELECT file, state FROM watched WHERE folder = ?", folder)
        return {os.fsdecode(file): json.loads(state) for file, state in rows}

    def set_watched(self, files: Iterable[WatchedFile]) -> None:
        with self.file.transaction() as db:
            for file in files:
                _store_watched(db, file)

    def close(self) -> None:
        self.save()
        self.file.close()

    def _count(self, db: sqlite3.Connection) -> None:
        """Take up the numbers of a file that has just been opened."""
        self._stored_answers = db.execute("SELECT COUNT(*) FROM answers").fetchone()[0]
        last_id = db.execute("SELECT IFNULL(MAX(id), 0) FROM answers").fetchone()[0]
        self._last_id = max(self._last_id, last_id)
        query = (
            "SELECT sure_number FROM answers WHERE sure_number NOT NULL ORDER BY id DESC LIMIT 1"
        )
        (self._sure_answers,) = db.execute(query).fetchone() or (0,)
        self._counted_opening = self.file.openings
        self.revision += 1

    def _insert(self, db: sqlite3.Connection, entry: Entry) -> None:
        row = entry.row
        time_s = datetime.fromisoformat(row["time"]).timestamp()
        is_check = entry.keep_reason == "spot_check"
        self._sure_answers += entry.is_sure
        self._stored_answers += 1
        self.revision += is_check
        stored = {
            name: value for name, value in row.items() if EMPTY_RECORD.get(name, ...) != value
        }
        db.execute(
            "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL)",
            (
                row["id"],
                time_s,
                row["task"],
                row["answer"],
                not row["doubtful"],
                json.dumps(stored),
                self._sure_answers if entry.is_sure else None,
                is_check,
            ),
        )
        if entry.watched:
            _store_watched(db, entry.watched)
        self._drop_oldest_answers(db)

        if entry.keep_reason:
            if self._make_room(db, sum(map(len, entry.views)) / PAGE_BYTES):
                photos = [(row["id"], entry.keep_reason, time_s, view) for view in entry.views]
                db.executemany("INSERT INTO photos VALUES (?, ?, ?, ?)", photos)
        elif row["id"] % _ANSWERS_PER_SIZE_CHECK == 0:
            self._make_room(db, pages=0)

    def _drop_oldest_answers(self, db: sqlite3.Connection) -> None:
        surplus = self._stored_answers - self._max_answers
        if surplus <= 0:
            return
        query = "SELECT id FROM answers ORDER BY id LIMIT 1 OFFSET ?"
        first_kept_id = db.execute(query, [surplus]).fetchone()
        db.execute("DELETE FROM answers WHERE id < ?", first_kept_id)
        db.execute("DELETE FROM photos WHERE answer_id < ?", first_kept_id)
        db.execute("DELETE FROM taught WHERE answer_id < ?", first_kept_id)
        self._stored_answers -= surplus

    def _make_room(self, db: sqlite3.Connection, pages: float) -> bool:
        """Drop the oldest photos until `pages` more fit, and return whether they do."""
        if pages > (1 - _ANSWERS_SHARE) * self._max_pages:
            return False

        count_used_pages = (
            "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        )
        find_oldest = "SELECT answer_id, reason FROM photos ORDER BY answer_id LIMIT 1"
        while db.execute(count_used_pages).fetchone()[0] + pages > self._max_pages:
            oldest = db.execute(find_oldest).fetchone()
            if not oldest:
                return False
            answer_id, reason = oldest
            db.execute("DELETE FROM photos WHERE answer_id = ?", [answer_id])
            self.revision += reason == "spot_check"
        return True

    def _rows(self, condition: str, *parameters: object) -> list[Row]:
        stored = self._select(f"{_SELECT_ROWS} {condition}", *parameters)
        return [
            EMPTY_RECORD
            | json.loads(row)
            | {"id": answer_id, "decision": decision, "decided": decided}
            for answer_id, row, decision, decided in stored
        ]

    def _select(self, query: str, *parameters: object) -> list[Any]:
        with self.file.transaction() as db:
            return db.execute(query, parameters).fetchall()


def now_as_text() -> str:
    return datetime.now().astimezone().isoformat(timespec="milliseconds")


def _store_watched(db: sqlite3.Connection, watched: WatchedFile) -> None:
    key = (watched.folder, os.fsencode(watched.file))
    if watched.state is None:
        db.execute("DELETE FROM watched WHERE folder = ? AND file = ?", key)
    else:
        state = json.dumps(watched.state)
        db.execute("INSERT OR REPLACE INTO watched VALUES (?, ?, ?)", (*key, state))
