"""The station under load, kills and a full disk."""

import itertools
import random
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from tests.support.commands import BIN
from tests.support.serving import Client, serving, shots
from tests.support.station import COLOUR_OF

RED = COLOUR_OF["a"]
GREEN = COLOUR_OF["b"]
YELLOW = COLOUR_OF["d"]


def taught_photos(run):
    """Return the class of each taught photo, by its content."""
    return {path.read_bytes(): path.parent.name for path in run.glob("taught/*/[!.]*")}


@pytest.mark.slow
def test_no_request_is_lost_during_ten_updates_and_three_rollbacks(run):
    (photo,) = shots(RED, 1)
    stop = threading.Event()

    def ask_until_stopped(url):
        rows = []
        with Client(url) as client:
            while not stop.wait(0.03):
                rows.append(client.ask(photo))
        return rows

    with serving(run) as station, ThreadPoolExecutor(8) as threads:
        cameras = [threads.submit(ask_until_stopped, station.url) for _ in range(8)]
        try:
            for task in range(1, 11):
                station.teach("b", shots(GREEN, 2, first=task))
                assert station.finish("/update")["state"] == "deployed"
                assert station.ask(photo)["task"] == task
                if task % 3 == 0:
                    assert station.finish("/rollback", to=task - 2)["state"] == "deployed"
                    assert station.ask(photo)["task"] == task - 2
        finally:
            stop.set()
        rows = [row for camera in cameras for row in camera.result()]

    assert {row["top"][0]["class"] for row in rows} == {"a"}
    assert {row["task"] for row in rows} == set(range(11))
    assert len({row["id"] for row in rows}) == len(rows)


@pytest.mark.slow
def test_no_confirmed_label_is_lost_in_ten_kills(run):
    rng = random.Random(1)
    seeds = itertools.count()
    confirmed = {}
    for _ in range(10):
        with serving(run) as station, suppress(requests.RequestException):
            station.json("/health")
            threading.Timer(rng.uniform(0.1, 0.4), station.process.kill).start()
            while True:
                (photo,) = shots(YELLOW, 1, first=next(seeds))
                answer = station.ask(photo, keep=True)
                station.label([answer["id"]], "d")
                confirmed[photo] = "d"

    assert len(confirmed) > 10
    assert taught_photos(run).items() >= confirmed.items()
    with serving(run) as station:
        assert station.finish("/update")["state"] == "deployed"


def command_with_small_disk(run):
    """Return a command for recil that first copies the run to an 8 MB disk, which only it sees."""
    mount = f"mount -t tmpfs -o size=8m none disk && cp -a {shlex.quote(str(run))} disk/run"
    in_namespace = ["unshare", "--map-root-user", "--mount"]
    return [*in_namespace, "sh", "-c", f'{mount} && exec "$@"', "-", BIN / "recil"]


@pytest.mark.station
def test_with_a_full_disk_it_answers_and_confirms_only_what_it_has_stored(run):
    mount_point = Path("disk").absolute()
    mount_point.mkdir()
    with serving(mount_point / "run", command=command_with_small_disk(run)) as station:
        disk = Path(f"/proc/{station.process.pid}/root{mount_point}")
        photos = shots(YELLOW, 12)
        ids = [station.ask(photo)["id"] for photo in photos]
        station.label(ids[:6], "d")

        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(10**7))
        for photo in shots(RED, 5):
            row = station.ask(photo)
            assert row["top"][0]["class"] == "a"
        assert "disk" in station.json("/health")["alarms"]
        labels = {"photos": [str(answer_id) for answer_id in ids[6:]], "class": "d"}
        assert station.post("/labels", json=labels).status_code == 507
        outcome = station.finish("/update")
        assert outcome["state"] == "failed"
        assert "Make room" in outcome["for_engineer"][1]
        assert taught_photos(disk / "run") == dict.fromkeys(photos[:6], "d")

        (disk / "filler").unlink()
        station.label(ids[6:], "d")
        assert taught_photos(disk / "run") == dict.fromkeys(photos, "d")
        assert station.finish("/update")["state"] == "deployed"
        assert station.ask(photos[0])["top"][0]["class"] == "d"
        assert station.json("/health")["alarms"] == []
        assert len(station.exported()) == 12 + 5 + 1
