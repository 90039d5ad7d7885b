"""--watch gives each photo one record, in order, or raises an alarm."""

import io
import os
import random
import shutil
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

from recil.station.answer_log import AnswerLog
from recil.station.settings import ServeSettings
from recil.station.station import StationService
from recil.station.watch import FolderWatcher
from tests.support.serving import encoded, serving, shots, until
from tests.support.station import COLOUR_OF

CAMERA = Path("camera")
SETTLED_S = 0.7


@pytest.fixture(autouse=True)
def camera(monkeypatch):
    """Make the folder, and let no photo be late or overtaken because the machine is busy."""
    CAMERA.mkdir()
    monkeypatch.setattr("recil.station.arrivals._LATE_S", 60)
    monkeypatch.setattr("recil.station.arrivals._MAX_HOLD_UP_S", 60)


def photo(name, number=0, file_format="PNG"):
    (png,) = shots(COLOUR_OF[name], 1, first=number)
    return encoded(Image.open(io.BytesIO(png)), file_format)


@contextmanager
def watching(run):
    with (
        closing(AnswerLog(run, cap_mb=100)) as answers,
        closing(StationService(run, ServeSettings(), answers, workers=1)) as station,
        closing(FolderWatcher(CAMERA.absolute(), station)),
    ):
        yield station


def records(station, count=0):
    """Return all records, the oldest first, once there are `count` and no further one follows."""
    until(lambda: len(station.answers.latest(1000)) >= count, seconds=30)
    time.sleep(SETTLED_S)
    return station.answers.latest(1000)[::-1]


def best_classes(rows):
    return "".join(row["top"][0]["class"] for row in rows)


def files(rows):
    return [row["file"] for row in rows]


def test_each_new_file_is_answered_once_and_only_when_whole(run):
    (CAMERA / "old.png").write_bytes(photo("a"))
    with watching(run) as station:
        (CAMERA / "slow.png").write_bytes(photo("b")[:300])
        time.sleep(0.05)  # a file's time is only exact to a few milliseconds
        (CAMERA / "day").mkdir()
        (CAMERA / "day/.draft.png").write_bytes(photo("a", 1))
        (CAMERA / "day/quick.png").write_bytes(photo("a", 2))
        time.sleep(SETTLED_S)
        (CAMERA / "slow.png").write_bytes(photo("b"))
        assert files(records(station, 2)) == ["slow.png", "day/quick.png"]

        (CAMERA / "day").rename(CAMERA / "monday")
        os.utime(CAMERA / "slow.png", (0, 0))
        (CAMERA / "old.png").rename(CAMERA / "older.png")
        assert best_classes(records(station)) == "ba"
        assert station.alarms() == {}

    (CAMERA / "while-off.png").write_bytes(photo("c"))
    with watching(run) as station:
        rows = records(station, 3)
        assert best_classes(rows) == "bac"
        assert [row["late"] for row in rows] == [False, False, True]
        assert station.latest_answer is None

        shutil.rmtree(CAMERA)
        until(lambda: list(station.alarms()) == ["watch"])


@pytest.mark.parametrize("file_format", ["BMP", "TIFF", "JPEG"])
def test_a_file_whose_size_is_set_first_waits_for_its_content(run, file_format):
    content = photo("b", file_format=file_format)
    with watching(run) as station:
        with (CAMERA / f"part.{file_format.lower()}").open("wb", buffering=0) as file:
            file.truncate(len(content))
            file.write(content[: 3 * len(content) // 4])
            assert records(station) == []
            file.write(content[3 * len(content) // 4 :])
        (row,) = records(station, 1)
    assert row["answer"] == "b"
    assert row["reason"] != "incomplete"


def with_black_edge(number):
    pixels = np.array(Image.open(io.BytesIO(photo("a", number))))
    pixels[:4] = 0
    return encoded(Image.fromarray(pixels), "BMP")


def test_a_camera_whose_files_all_end_in_zeros_is_doubted_only_once(run, monkeypatch):
    monkeypatch.setattr("recil.station.watch.GIVE_UP_S", 0.5)
    with watching(run) as station:
        for number in range(2):
            (CAMERA / f"{number}.bmp").write_bytes(with_black_edge(number))
            rows = records(station, number + 1)
    assert [row["reason"] == "incomplete" for row in rows] == [True, False]


def test_a_file_that_is_being_written_at_the_start_gets_one_record(run):
    with watching(run):
        pass
    (CAMERA / "part.png").touch()
    with watching(run) as station:
        (CAMERA / "part.png").write_bytes(photo("b"))
        assert best_classes(records(station, 1)) == "b"


def test_one_file_that_stays_incomplete_does_not_excuse_the_next(run, monkeypatch):
    monkeypatch.setattr("recil.station.watch.GIVE_UP_S", 0.5)
    with watching(run) as station:
        (CAMERA / "0.bmp").write_bytes(photo("a", 0, "BMP"))
        for number in (1, 2):
            (CAMERA / f"{number}.bmp").write_bytes(photo("a", number, "BMP")[:500] + bytes(994))
        rows = records(station, 3)
    assert [row["reason"] == "incomplete" for row in rows] == [False, True, True]


def test_a_photo_that_is_overtaken_is_late_and_raises_an_alarm(run, monkeypatch):
    monkeypatch.setattr("recil.station.arrivals._MAX_HOLD_UP_S", 0.4)
    with watching(run) as station:
        (CAMERA / "1.png").write_bytes(photo("a")[:300])
        (CAMERA / "2.png").write_bytes(photo("b"))
        records(station, 1)
        (CAMERA / "1.png").write_bytes(photo("a"))
        assert [row["late"] for row in records(station, 2)] == [False, True]
        assert "too late" in station.alarms()["missed"]


def test_a_photo_that_has_waited_too_long_is_late_and_raises_an_alarm(run, monkeypatch):
    monkeypatch.setattr("recil.station.arrivals._LATE_S", 0.1)
    with watching(run) as station:
        (CAMERA / "1.png").write_bytes(photo("a"))
        assert records(station, 1)[0]["late"] is True
        assert "too late" in station.alarms()["missed"]


def test_a_ring_of_names_is_followed_without_a_full_scan(run, monkeypatch):
    monkeypatch.setattr("recil.station.folder_scanner._MIN_FULL_SCAN_PAUSE_S", 1000)
    monkeypatch.setattr("recil.station.folder_scanner._LIVELY_FILES", 1)
    for number in range(5):
        (CAMERA / f"{number}.png").write_bytes(photo("a", number))
        time.sleep(0.02)
    with watching(run) as station:
        for number in range(3):
            (CAMERA / f"{number}.png").write_bytes(photo("b", number))
        assert files(records(station, 3)) == ["0.png", "1.png", "2.png"]


def test_a_failure_of_the_model_raises_an_alarm_and_does_not_end_the_watching(run):
    with watching(run) as station:
        with patch.object(station, "look", side_effect=MemoryError):
            (CAMERA / "1.png").write_bytes(photo("a"))
            assert "MemoryError" in until(station.alarms)["missed"]
        (CAMERA / "2.png").write_bytes(photo("b"))
        assert files(records(station, 1)) == ["2.png"]


def test_files_with_one_time_of_modification_even_in_the_future_are_all_answered(run):
    tomorrow_s = time.time() + 86400

    def drop(name, number):
        Path("draft").write_bytes(photo(name, number, "BMP"))
        os.utime("draft", (tomorrow_s, tomorrow_s))
        Path("draft").rename(CAMERA / f"{number}.bmp")

    with watching(run) as station:
        for number, name in enumerate("abcabc"):
            drop(name, number)
        assert best_classes(records(station, 6)) == "abcabc"
    (CAMERA / "today.png").write_bytes(photo("a", 9))
    with watching(run) as station:
        assert files(records(station, 7))[6:] == ["today.png"]


def test_an_unreadable_subfolder_raises_an_alarm_and_stops_no_other(run, monkeypatch):
    scandir = os.scandir

    def refusing(path):
        if Path(path).name in ("private", "lost+found"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    (CAMERA / "lost+found").mkdir()
    monkeypatch.setattr("os.scandir", refusing)
    with watching(run) as station:
        assert station.alarms() == {}
        (CAMERA / "private").mkdir()
        (CAMERA / "part.png").write_bytes(photo("a"))
        assert files(records(station, 1)) == ["part.png"]
        assert "private cannot be read: Permission denied" in station.alarms()["watch"]


def test_an_unreadable_file_gets_a_doubtful_record_and_an_alarm(run, monkeypatch):
    monkeypatch.setattr("recil.station.watch.GIVE_UP_S", 0.5)
    with watching(run) as station:
        (CAMERA / "cut.png").write_bytes(photo("a")[:300])
        (row,) = records(station, 1)
        assert row["doubtful"] is True
        assert row["reason"] == "unreadable"
        assert "cut.png has no answer" in station.alarms()["missed"]
        station.accept("missed")
        assert station.alarms() == {}


def test_a_name_that_was_reused_while_the_station_was_off_raises_an_alarm(run):
    (CAMERA / "last.png").write_bytes(photo("a"))
    with watching(run):
        pass
    (CAMERA / "last.png").write_bytes(photo("b"))
    with watching(run) as station:
        assert best_classes(records(station, 1)) == "b"
        assert "photos may be missed" in station.alarms()["missed"]


def test_a_name_that_is_reused_too_quickly_raises_an_alarm(run):
    with watching(run) as station:
        for number in range(30):
            (CAMERA / "last.png").write_bytes(photo("a", number))
            time.sleep(0.03)
        assert until(lambda: station.alarms().get("missed"), seconds=30)


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize("file_format", ["PNG", "BMP"])
def test_a_name_that_is_reused_every_700_ms_gives_each_photo_its_answer(run, file_format):
    names = "abcabcabca"
    with watching(run) as station:
        for number, name in enumerate(names):
            (CAMERA / f"last.{file_format.lower()}").write_bytes(photo(name, number, file_format))
            time.sleep(0.7)
        assert best_classes(records(station, 10)) == names
        assert station.alarms() == {}


@pytest.mark.slow
def test_2000_photos_with_ten_stops_and_kills_give_2000_records_in_order(run):
    rng = random.Random(1)
    names = [f"{rng.getrandbits(48):x}.png" for _ in range(2000)]

    def take_photos():
        for number, name in enumerate(names):
            (CAMERA / name).write_bytes(photo("abc"[number % 3], number))
            time.sleep(0.015)

    camera = threading.Thread(target=take_photos)
    for stop in range(10):
        with serving(run, "--watch", CAMERA) as station:
            if stop == 0:
                camera.start()
            time.sleep(rng.uniform(0.3, 1.5))
            if stop % 2:
                station.process.kill()

    with serving(run, "--watch", CAMERA) as station:
        camera.join()
        until(lambda: station.json("/answers")[0]["file"] == names[-1])
        rows = station.exported()
    assert files(rows) == names
    assert [row["best_class"] for row in rows] == ["abc"[number % 3] for number in range(2000)]
