"""The SQLite file of the station's log: its tables, its lock, and what happens if it fails.

A damaged file is moved aside, and a new one takes its place. If the run's folder is replaced, as
from a backup, the log goes on in the new folder.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

from recil.errors import InputError, RecilError, reason_for, writing_to
from recil.files import fingerprint
from recil.locks import LockHeldError, holding
from recil.logs import log
from recil.runs.folder import RESULTS, STATION, TAUGHT

PAGE_BYTES = 4096

# Each step takes a file to the next `user_version`. A new file goes through all of them.
_SCHEMA_STEPS = (
    """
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
    """,
    """
    -- If the model was sure, the answer's number among all such answers.
    ALTER TABLE answers ADD sure_number INTEGER;
    ALTER TABLE answers ADD is_check INTEGER DEFAULT 0;
    ALTER TABLE answers ADD decision TEXT;
    ALTER TABLE answers ADD decided TEXT;
    CREATE INDEX evidence ON answers (id)
        WHERE sure_number IS NOT NULL AND (is_check OR decision IS NOT NULL);
    -- The names, without their folder, of the taught photos that a decision has made.
    CREATE TABLE taught (name TEXT PRIMARY KEY, answer_id INTEGER);
    CREATE INDEX taught_by_answer ON taught (answer_id);
    CREATE TABLE watched (folder TEXT, file BLOB, state TEXT, PRIMARY KEY (folder, file));

    INSERT OR IGNORE INTO answers (id, time_s, task, answer, is_automatic, row)
        SELECT answer_id, 0, task, answer, 1, json_object('answer', answer, 'task', task)
        FROM spot_checks;
    UPDATE answers SET is_check = 1, decision = (SELECT label FROM spot_checks WHERE answer_id = id)
        WHERE id IN (SELECT answer_id FROM spot_checks)
        OR id IN (SELECT answer_id FROM photos WHERE reason = 'spot_check');
    UPDATE answers SET sure_number = id WHERE is_check AND is_automatic;
    DROP TABLE spot_checks;
    """,
)
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# How long a replaced folder must have stayed as it is, since it may still be being copied.
_QUIET_BEFORE_LOCKING_S = 0.2
_QUIET_BEFORE_OPENING_S = 2


class LogFile:
    """The open file. It is thread-safe, and keeps a second station out of the run's folder.

    Attributes:
        openings: How often a file has been opened. Each may be another than the one before.
        was_damaged: Whether a damaged file has been moved aside.
    """

    def __init__(self, run_folder: Path, journal_pages: int) -> None:
        self.openings = 0
        self.was_damaged = False
        self._run_folder = run_folder
        self._path = run_folder / STATION / "log.sqlite3"
        self._journal_pages = journal_pages
        self._thread_lock = threading.RLock()
        self._folder_lock: ExitStack | None = None
        self._db: sqlite3.Connection | None = None
        self._inode: tuple[int, ...] = ()
        self._replaced_state: object = None  # None unless the folder has just been replaced
        self._quiet_since_s = 0.0
        self._lock_folder()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection, and commit. Raise `RecilError` if the file cannot be used now."""
        with self._thread_lock:
            try:
                with self._connection() as db:
                    yield db
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE_CODES:
                    self._move_aside()
                raise self._unusable(reason_for(error)) from None

    def close(self) -> None:
        with self._thread_lock:
            self._disconnect()
            if self._folder_lock:
                self._folder_lock.close()
                self._folder_lock = None

    def _connection(self) -> sqlite3.Connection:
        if self._db and fingerprint(self._path)[:1] != self._inode:
            self.close()
            self._replaced_state = ()
        if self._replaced_state is not None:
            self._wait_for_new_folder()
        if self._db is None:
            self._db = self._open()
            self._inode = fingerprint(self._path)[:1]
            self.openings += 1
        return self._db

    def _wait_for_new_folder(self) -> None:
        """Raise `RecilError` until the new folder is whole."""
        state = [fingerprint(self._run_folder), fingerprint(self._path)]
        if state != self._replaced_state or not (self._run_folder / RESULTS).exists():
            self._replaced_state = state
            self._quiet_since_s = time.monotonic()
        quiet_s = time.monotonic() - self._quiet_since_s
        if quiet_s > _QUIET_BEFORE_LOCKING_S and not self._folder_lock:
            self._lock_folder()
        if quiet_s < _QUIET_BEFORE_OPENING_S:
            raise self._unusable("the run's folder is being replaced")
        self._replaced_state = None

    def _lock_folder(self) -> None:
        folder = self._run_folder
        lock = ExitStack()
        try:
            with writing_to(folder):
                (folder / STATION).mkdir(exist_ok=True)
                (folder / TAUGHT).mkdir(exist_ok=True)
                lock.enter_context(holding(folder / STATION / ".lock", "recil serve"))
        except LockHeldError as holder:
            raise InputError(
                f"{folder} is already served by {holder}.",
                "Stop that, or serve a copy of the folder.",
            ) from None
        self._folder_lock = lock

    def _open(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, check_same_thread=False)
        with ExitStack() as on_failure:
            on_failure.callback(db.close)
            db.executescript(f"""
                PRAGMA page_size = {PAGE_BYTES};
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                PRAGMA journal_size_limit = 0;
                PRAGMA wal_autocheckpoint = {self._journal_pages};""")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            for reached, step in enumerate(_SCHEMA_STEPS[version:], version + 1):
                db.executescript(f"BEGIN; {step} PRAGMA user_version = {reached}; COMMIT;")
            on_failure.pop_all()
        return db

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _move_aside(self) -> None:
        self._disconnect()
        kept_name = f"damaged-{datetime.now():%Y%m%d-%H%M%S}.sqlite3"
        with writing_to(self._path.parent):
            for path in self._path.parent.glob(f"{self._path.name}*"):
                path.rename(path.with_name(path.name.replace(self._path.name, kept_name)))
        log.warning(f"{self._path} is damaged. It is kept as {kept_name}, and a new log begins")
        self.was_damaged = True

    def _unusable(self, reason: str) -> RecilError:
        return RecilError(
            f"The log {self._path} cannot be used: {reason}.",
            "Check its disk, and make room on it.",
        )
