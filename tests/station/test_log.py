"""The station's log: its cap, its ids, and what happens to it when its file fails."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import recil
from recil.station.answer_log import AnswerLog, Entry, now_as_text
from recil.station.record import EMPTY_RECORD
from tests.support.serving import until

FOLDER = Path("run")
FILE = FOLDER / "station/log.sqlite3"


@pytest.fixture(autouse=True)
def run_folder():
    FOLDER.mkdir()
    (FOLDER / "results.json").touch()


def opened(cap_mb=10):
    time.sleep(0.05)  # no station answers a photo in under a millisecond, as these tests do
    return closing(AnswerLog(FOLDER, cap_mb))


def add(answers, keep_reason=None, photo=b"x", is_sure=True):
    row = EMPTY_RECORD | {"task": 0, "answer": "bolt", "time": now_as_text()}
    answers.add(Entry(row, is_sure, keep_reason, [photo]))
    return row["id"]


def stored_ids(answers):
    return [row["id"] for batch in answers.all_after(0) for row in batch]


@pytest.mark.parametrize(
    ("photo_bytes", "photos"), [(300, 3000), (30_000, 150), (400_000, 150), (3_000_000, 150)]
)
def test_the_log_stays_under_its_cap_and_keeps_the_latest(photo_bytes, photos):
    cap_bytes = 2e6
    ids = []
    largest_bytes = 0
    with opened(cap_mb=2) as answers:
        for _ in range(photos):
            ids.append(add(answers, "refused", bytes(photo_bytes)))
            size_bytes = sum(path.stat().st_size for path in FILE.parent.glob("log*"))
            largest_bytes = max(largest_bytes, size_bytes)

        # A photo that fits passes through the write-ahead log, so it is briefly on the disk twice.
        photo_fits = photo_bytes < cap_bytes
        allowance_bytes = photo_bytes if photo_fits else 0
        assert largest_bytes < cap_bytes + allowance_bytes
        assert not answers.photos(ids[0])
        assert bool(answers.photos(ids[-1])) == photo_fits
        assert stored_ids(answers) == ids[-800:]


def test_only_answers_that_the_model_was_sure_of_are_numbered_and_are_evidence():
    with opened() as answers:
        add(answers)
        answers.decide(add(answers, "doubted", is_sure=False), "nut")
        answers.decide(add(answers), "nut")
    with opened() as answers:
        add(answers, "spot_check")
        corrected, check = answers.sure_answers(10)
    assert corrected.number == 2
    assert corrected.decision == "nut"
    assert check.number == 3
    assert check.has_photo


def test_no_id_repeats_after_the_log_is_deleted_or_restored():
    with opened() as answers:
        ids = [add(answers)]
    shutil.copy(FILE, "backup")
    with opened() as answers:
        ids += [add(answers) for _ in range(3)]
    shutil.copy("backup", FILE)
    with opened() as answers:
        ids.append(add(answers))
    FILE.unlink()
    with opened() as answers:
        ids.append(add(answers))
    assert ids == sorted(set(ids))


@pytest.mark.parametrize("intact_bytes", [0, 4096, 8192])
def test_a_damaged_log_is_kept_and_a_new_one_begins(intact_bytes):
    with opened() as answers:
        add(answers)
    content = FILE.read_bytes()
    damaged = content[:intact_bytes] + b"\xff" * (len(content) - intact_bytes)
    FILE.write_bytes(damaged)

    with opened() as answers:
        answers.note("normal")
        new_id = add(answers)
        answers.save()
        assert answers.fault is None
        assert answers.file.was_damaged
        assert new_id in stored_ids(answers)
    (kept,) = FILE.parent.glob("damaged-*.sqlite3")
    assert kept.read_bytes()[4096:].endswith(b"\xff" * 4096)


def test_it_goes_on_in_a_folder_that_has_replaced_its_own(monkeypatch):
    monkeypatch.setattr("recil.station.log_file._QUIET_BEFORE_OPENING_S", 0.3)
    with opened() as answers:
        ids = [add(answers)]
    shutil.copytree(FOLDER, "backup")

    with opened() as answers:
        shutil.rmtree(FOLDER)
        ids += [add(answers) for _ in range(10)]
        assert not FOLDER.exists()
        assert answers.fault
        Path("backup").rename(FOLDER)
        ids += [add(answers) for _ in range(10)]

        until(lambda: answers.save() or not answers.fault)
        with pytest.raises(recil.InputError, match="already served"):
            AnswerLog(FOLDER, 10)
    with closing(sqlite3.connect(FILE)) as db:
        assert [stored for (stored,) in db.execute("SELECT id FROM answers")] == ids


def test_the_spot_checks_of_format_2_are_kept_even_without_their_answers():
    FILE.parent.mkdir()
    with closing(sqlite3.connect(FILE)) as db:
        db.executescript("""
            CREATE TABLE answers (id INTEGER PRIMARY KEY AUTOINCREMENT, time_s REAL, task INTEGER,
                answer TEXT, is_automatic INTEGER, row TEXT);
            CREATE TABLE photos (answer_id INTEGER, reason TEXT, time_s REAL, content BLOB);
            CREATE TABLE spot_checks (answer_id INTEGER PRIMARY KEY, task INTEGER, answer TEXT,
                label TEXT);
            CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT);
            INSERT INTO answers VALUES (8, 5, 0, 'a', 1, '{}'), (9, 6, 0, 'b', 1, '{}');
            INSERT INTO spot_checks VALUES (3, 0, 'a', 'c'), (8, 0, 'a', 'a');
            INSERT INTO photos VALUES (9, 'spot_check', 6, x'00');
            PRAGMA user_version = 1;""")
    with opened() as answers:
        checks = answers.sure_answers(10)
        assert [check.decision for check in checks] == ["c", "a", None]
        assert all(check.is_check for check in checks)
        assert answers.record(3)["answer"] == "a"
