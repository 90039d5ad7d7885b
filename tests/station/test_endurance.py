"""The station under load, kills and a full disk."""

import random
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
import requests

from tests.support.commands import BIN
from tests.support.serving import Client, serving, shots
from tests.support.station import COLOUR_OF

RED, GREEN, YELLOW = (COLOUR_OF[name] for name in "abd")


def taught_in(run):
    return {path.read_bytes(): path.parent.name for path in run.glob("taught/*/[!.]*")}


@pytest.mark.slow
def test_no_request_is_lost_during_ten_updates_and_three_rollbacks(run):
    photo, is_over = shots(RED, 1)[0], threading.Event()

    def ask_on(url):
        rows = []
        with Client(url) as client:
            while not is_over.wait(0.03):
                rows.append(client.ask(photo))
        return rows

    with serving(run) as station, ThreadPoolExecutor(8) as clients:
        results = [clients.submit(ask_on, station.url) for _ in range(8)]
        try:
            for task in range(1, 11):
                station.teach("b", shots(GREEN, 2, first=task))
                assert station.finish("/update")["state"] == "deployed"
                assert station.ask(photo)["task"] == task
                if task % 3 == 0:
                    assert station.finish("/rollback", to=task - 2)["state"] == "deployed"
                    assert station.ask(photo)["task"] == task - 2
        finally:
            is_over.set()
        rows = [row for one in results for row in one.result()]
    assert {row["top"][0]["class"] for row in rows} == {"a"}
    assert {row["task"] for row in rows} == {*range(11)}
    assert len({row["id"] for row in rows}) == len(rows)


@pytest.mark.slow
def test_no_confirmed_label_is_lost_in_ten_kills(run):
    dice, confirmed, seeds = random.Random(1), {}, count()
    for _ in range(10):
        with serving(run) as station, suppress(requests.RequestException):
            station.json("/health")
            threading.Timer(dice.uniform(0.1, 0.4), station.process.kill).start()
            while True:
                (photo,) = shots(YELLOW, 1, first=next(seeds))
                station.label([station.ask(photo, keep=True)["id"]], "d")
                confirmed[photo] = "d"
    assert len(confirmed) > 10
    assert taught_in(run).items() >= confirmed.items()
    with serving(run) as station:
        assert station.finish("/update")["state"] == "deployed"


@pytest.mark.station
def test_with_a_full_disk_it_answers_and_confirms_only_what_it_has_stored(run):
    (disk := Path("disk").absolute()).mkdir()
    mount = f"mount -t tmpfs -o size=8m none disk && cp -a {shlex.quote(str(run))} disk/run"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} && exec "$@"', "-"]
    with serving(disk / "run", command=[*command, BIN / "recil"]) as station:
        inside = Path(f"/proc/{station.process.pid}/root{disk}")
        photos = shots(YELLOW, 12)
        ids = [station.ask(photo)["id"] for photo in photos]
        station.label(ids[:6], "d")
        with suppress(OSError):
            (inside / "filler").write_bytes(bytes(10**7))

        rows = [station.ask(photo) for photo in shots(RED, 5)]
        assert [(row["top"][0]["class"], row["id"]) for row in rows] == [("a", None)] * 5
        assert station.json("/health")["alarms"] == ["disk"]
        labels = {"photos": [*map(str, ids[6:])], "class": "d"}
        assert station.post("/labels", json=labels).status_code == 507
        failed = station.finish("/update")
        assert (failed["state"], "Make room" in failed["for_engineer"][1]) == ("failed", True)
        assert taught_in(inside / "run") == dict.fromkeys(photos[:6], "d")

        (inside / "filler").unlink()
        station.label(ids[6:], "d")
        assert taught_in(inside / "run") == dict.fromkeys(photos, "d")
        assert station.finish("/update")["state"] == "deployed"
        assert station.ask(photos[0])["top"][0]["class"] == "d"
        assert station.json("/health")["alarms"] == []
