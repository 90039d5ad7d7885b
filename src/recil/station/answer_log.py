"""The station's log: its answers, and the photos that wait for review, in one SQLite file.

The file stays under a size cap, so the oldest photos and answers make room for new ones. A photo
leaves the log once it is labelled.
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

# An answer as JSON, in the form that /predict returns.
AnswerRow = dict[str, Any]
# Why a photo is kept. One that is `shown` needs no review, but the page may still label it.
KeepReason = Literal["spot_check", "refused", "doubted", "shown"]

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
_BYTES_PER_ANSWER = 400
_MAX_JOURNAL_PAGES = 1000
_ANSWERS_PER_SIZE_CHECK = 16  # an answer with photos is always checked

# Shares of the size cap.
_ANSWERS_SHARE = 0.2
_DATABASE_SHARE = 0.85  # answers and photos together
_JOURNAL_SHARE = 0.05  # SQLite's write-ahead log


class WaitingAnswer(NamedTuple):
    """An answer whose photos wait for review."""

    id: int
    reason: KeepReason
    answer: str


class ReviewedCheck(NamedTuple):
    """A spot check: what the model of `task` answered, and the label that a person gave."""

    task: int
    answer: str
    label: str


class AnswerLog:
    """The log. It is thread-safe, and each method raises `RecilError` if the disk fails."""

    def __init__(self, path: Path | Literal[":memory:"], cap_mb: float) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._max_pages = _DATABASE_SHARE * 1e6 * cap_mb / _PAGE_BYTES
        self._max_answers = int(_ANSWERS_SHARE * 1e6 * cap_mb / _BYTES_PER_ANSWER)
        journal_pages = min(_MAX_JOURNAL_PAGES, int(_JOURNAL_SHARE * 1e6 * cap_mb / _PAGE_BYTES))

        with self._translating_errors():
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript(f"PRAGMA page_size = {_PAGE_BYTES}; {_SCHEMA}")
            self._db.execute(f"PRAGMA wal_autocheckpoint = {journal_pages}")

    def add(
        self, row: AnswerRow, is_automatic: bool, reason: KeepReason | None, views: Sequence[bytes]
    ) -> int:
        """Log an answer, and return its id. Its photos are kept if there is a `reason`."""
        time_s = time.time()
        with self._transaction() as db:
            answer_id = db.execute(
                "INSERT INTO answers VALUES (NULL, ?, ?, ?, ?, ?)",
                (time_s, row["task"], row["answer"], is_automatic, json.dumps(row)),
            ).lastrowid
            assert answer_id

            last_expired_id = answer_id - self._max_answers
            if last_expired_id > 0:
                db.execute("DELETE FROM answers WHERE id <= ?", [last_expired_id])
                db.execute("DELETE FROM photos WHERE answer_id <= ?", [last_expired_id])

            if reason:
                photo_pages = sum(len(view) for view in views) / _PAGE_BYTES
                if self._make_room(db, photo_pages):
                    photos = [(answer_id, reason, time_s, view) for view in views]
                    db.executemany("INSERT INTO photos VALUES (?, ?, ?, ?)", photos)
            elif answer_id % _ANSWERS_PER_SIZE_CHECK == 0:
                self._make_room(db, pages=0)
        return answer_id

    def latest(self, count: int, after: int = 0) -> list[AnswerRow]:
        """Return the last `count` answers whose ids are above `after`, the latest first."""
        query = "SELECT id, row FROM answers WHERE id > ? ORDER BY id DESC LIMIT ?"
        rows = self._select(query, after, count)
        return [json.loads(row) | {"id": answer_id} for answer_id, row in rows]

    def count_automatic(self, last: int) -> tuple[int, int]:
        """Return how many of the `last` answers were automatic, and how many there are in all."""
        query = """
            SELECT TOTAL(is_automatic), COUNT(*)
            FROM (SELECT is_automatic FROM answers ORDER BY id DESC LIMIT ?)"""
        automatic, total = self._select(query, last)[0]
        return int(automatic), total

    def waiting(self, limit: int) -> list[WaitingAnswer]:
        """Return the latest answers that wait for review. At most half are spot checks."""
        query = """
            SELECT DISTINCT answer_id, reason, answer FROM photos JOIN answers ON id = answer_id
            WHERE reason IN (?, ?) ORDER BY answer_id DESC LIMIT ?"""
        checks = self._select(query, "spot_check", None, limit // 2)
        others = self._select(query, "refused", "doubted", limit - len(checks))
        return [WaitingAnswer(*row) for row in checks + others]

    def count_waiting(self) -> int:
        query = "SELECT COUNT(DISTINCT answer_id) FROM photos WHERE reason != 'shown'"
        return self._select(query)[0][0]

    def photos(self, answer_id: int) -> list[tuple[float, bytes]]:
        """Return the Unix time and the content of each view of an answer that is still kept."""
        query = "SELECT time_s, content FROM photos WHERE answer_id = ? ORDER BY rowid"
        return self._select(query, answer_id)

    def close_review(self, answer_id: int, label: str | None) -> None:
        """Drop an answer's photos. For a spot check, record `label` as the true class."""
        with self._transaction() as db:
            if label:
                db.execute(
                    """INSERT OR REPLACE INTO spot_checks
                    SELECT id, task, answer, ? FROM answers JOIN photos ON id = answer_id
                    WHERE id = ? AND reason = 'spot_check'""",
                    (label, answer_id),
                )
            db.execute("DELETE FROM photos WHERE answer_id = ?", [answer_id])

    def drop_photos_unless_spot_check(self, answer_id: int) -> None:
        with self._transaction() as db:
            query = "DELETE FROM photos WHERE answer_id = ? AND reason != 'spot_check'"
            db.execute(query, [answer_id])

    def spot_checks(self, count: int) -> list[ReviewedCheck]:
        """Return the last `count` spot checks that were reviewed, the latest first."""
        query = "SELECT task, answer, label FROM spot_checks ORDER BY answer_id DESC LIMIT ?"
        return [ReviewedCheck(*row) for row in self._select(query, count)]

    def note(self, name: str) -> Any:
        """Return the value that `set_note` has stored under `name`, or None."""
        rows = self._select("SELECT value FROM notes WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_note(self, name: str, value: Any) -> None:
        """Store a JSON value that must survive a restart of the station."""
        with self._transaction() as db:
            db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _make_room(self, db: sqlite3.Connection, pages: float) -> bool:
        """Drop the oldest photos until `pages` more fit, and return whether they do."""
        if pages > (1 - _ANSWERS_SHARE) * self._max_pages:
            return False

        count_used_pages = (
            "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        )
        drop_oldest = "DELETE FROM photos WHERE answer_id = (SELECT MIN(answer_id) FROM photos)"
        while db.execute(count_used_pages).fetchone()[0] + pages > self._max_pages:
            dropped_photos = db.execute(drop_oldest).rowcount
            if not dropped_photos:
                return False
        return True

    def _select(self, query: str, *parameters: object) -> list[Any]:
        with self._transaction() as db:
            return db.execute(query, parameters).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translating_errors(), self._db:
            yield self._db

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise RecilError(
                f"The log {self._path} cannot be used: {error}.",
                "Make room on its disk. If it is damaged, move it away, and start again.",
            ) from None
