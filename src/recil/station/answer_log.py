"""The station's answers in SQLite, with the photos that wait for a person, under a cap on disk.

The oldest photos and answers make room for new ones. A labelled photo is no longer in the log.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from recil.errors import RecilError

# A photo that is `shown` stays only so that the page can label it.
Reason = Literal["spot_check", "refused", "doubted", "shown"]

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 0;
CREATE TABLE IF NOT EXISTS answers (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time_s REAL, task INTEGER, answer TEXT,
    is_automatic INTEGER, row TEXT
);
CREATE TABLE IF NOT EXISTS photos (answer_id INTEGER, reason TEXT, time_s REAL, content BLOB);
CREATE INDEX IF NOT EXISTS photos_by_answer ON photos (answer_id, reason);
CREATE TABLE IF NOT EXISTS spot_checks (
    answer_id INTEGER PRIMARY KEY, task INTEGER, answer TEXT, label TEXT
);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = 1;
"""
_PAGE_BYTES = 4096
# The shares of the cap for the answers, for all content, and for SQLite's write-ahead log.
_ANSWERS_SHARE, _CONTENT_SHARE, _JOURNAL_SHARE = 0.2, 0.85, 0.05
_ANSWER_BYTES = 400


class Waiting(NamedTuple):
    id: int
    reason: Reason
    answer: str


class AnswerLog:
    """Threads may share it. Each method raises `RecilError` if the disk fails."""

    def __init__(self, path: Path | Literal[":memory:"], cap_mb: float) -> None:
        self._path, self._lock = path, threading.Lock()
        self._most_pages = _CONTENT_SHARE * 1e6 * cap_mb / _PAGE_BYTES
        self._most_answers = int(_ANSWERS_SHARE * 1e6 * cap_mb / _ANSWER_BYTES)
        journal_pages = min(1000, int(_JOURNAL_SHARE * 1e6 * cap_mb / _PAGE_BYTES))
        with self._explaining():
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript(f"PRAGMA page_size = {_PAGE_BYTES}; {_SCHEMA}")
            self._db.execute(f"PRAGMA wal_autocheckpoint = {journal_pages}")

    def add(
        self, row: dict[str, Any], is_automatic: bool, reason: Reason | None, views: Sequence[bytes]
    ) -> int:
        """Log an answer, with its photos if there is a `reason`, and return its id."""
        time_s = time.time()
        with self._transaction() as db:
            values = time_s, row["task"], row["answer"], is_automatic, json.dumps(row)
            number = db.execute(
                "INSERT INTO answers VALUES (NULL, ?, ?, ?, ?, ?)", values
            ).lastrowid
            assert number
            if (last_dropped := number - self._most_answers) > 0:
                db.execute("DELETE FROM answers WHERE id <= ?", [last_dropped])
                db.execute("DELETE FROM photos WHERE answer_id <= ?", [last_dropped])
            size_pages = sum(map(len, views)) / _PAGE_BYTES if reason else 0
            if (reason or number % 16 == 0) and self._make_room(db, size_pages) and reason:
                photos = [(number, reason, time_s, view) for view in views]
                db.executemany("INSERT INTO photos VALUES (?, ?, ?, ?)", photos)
        return number

    def latest(self, count: int, after: int = 0) -> list[dict[str, Any]]:
        query = "SELECT id, row FROM answers WHERE id > ? ORDER BY id DESC LIMIT ?"
        return [json.loads(row) | {"id": id} for id, row in self._rows(query, after, count)]

    def automated(self, count: int) -> tuple[int, int]:
        """Return how many of the last `count` answers were automatic, and how many there are."""
        last = "SELECT is_automatic FROM answers ORDER BY id DESC LIMIT ?"
        ((automatic, answers),) = self._rows(
            f"SELECT TOTAL(is_automatic), COUNT(*) FROM ({last})", count
        )
        return int(automatic), answers

    def waiting(self, most: int) -> list[Waiting]:
        """Return the latest answers that a person should see. Spot checks have half the places."""
        query = """
            SELECT DISTINCT answer_id, reason, answer FROM photos JOIN answers ON id = answer_id
            WHERE reason IN (?, ?) ORDER BY answer_id DESC LIMIT ?"""
        checks = self._rows(query, "spot_check", None, most // 2)
        others = self._rows(query, "refused", "doubted", most - len(checks))
        return [Waiting(*row) for row in (*checks, *others)]

    def count_waiting(self) -> int:
        query = "SELECT COUNT(DISTINCT answer_id) FROM photos WHERE reason != 'shown'"
        return self._rows(query)[0][0]

    def photos(self, answer_id: int) -> list[tuple[float, bytes]]:
        """Return the Unix time and the content of each view, or none once they have left."""
        query = "SELECT time_s, content FROM photos WHERE answer_id = ? ORDER BY rowid"
        return self._rows(query, answer_id)

    def close_review(self, answer_id: int, label: str | None) -> None:
        """Drop an answer's photos. If it was a spot check, the label counts as its truth."""
        with self._transaction() as db:
            if label:
                db.execute(
                    """INSERT OR REPLACE INTO spot_checks
                    SELECT id, task, answer, ? FROM answers JOIN photos ON id = answer_id
                    WHERE id = ? AND reason = 'spot_check'""",
                    (label, answer_id),
                )
            db.execute("DELETE FROM photos WHERE answer_id = ?", [answer_id])

    def drop_unless_spot_check(self, answer_id: int) -> None:
        with self._transaction() as db:
            query = "DELETE FROM photos WHERE answer_id = ? AND reason != 'spot_check'"
            db.execute(query, [answer_id])

    def spot_checks(self, count: int) -> list[tuple[int, str, str]]:
        """Return the task, the answer and the label of the last ones, the latest first."""
        query = "SELECT task, answer, label FROM spot_checks ORDER BY answer_id DESC LIMIT ?"
        return self._rows(query, count)

    def note(self, name: str) -> Any:
        rows = self._rows("SELECT value FROM notes WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_note(self, name: str, value: Any) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _make_room(self, db: sqlite3.Connection, pages: float) -> bool:
        """Drop the oldest photos until `pages` more fit, and return whether they do."""
        if pages > (1 - _ANSWERS_SHARE) * self._most_pages:
            return False
        used = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        oldest = "DELETE FROM photos WHERE answer_id = (SELECT MIN(answer_id) FROM photos)"
        while db.execute(used).fetchone()[0] + pages > self._most_pages:
            if not db.execute(oldest).rowcount:
                return False
        return True

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._transaction() as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explaining(), self._db:
            yield self._db

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise RecilError(
                f"The log {self._path} cannot be used: {error}.",
                "Make room on its disk. If it is damaged, move it away, and start again.",
            ) from None
