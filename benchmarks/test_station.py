"""What `recil serve` costs beside `Predictor` and `mlflow models serve`, and how soon it learns."""

import base64
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from itertools import cycle, islice

import psutil
import pytest
import requests
from PIL import Image

import recil
from benchmarks.commands import recil_command
from benchmarks.ratios import FIGURES
from recil.runs.folder import Run
from tests.support.commands import BIN
from tests.support.serving import Client, encoded, serving, until

ROUNDS, ROUND_PHOTOS, REQUESTS, IDLE_S, TAUGHT_PHOTOS = 4, 100, 20_000, 15, 10


@pytest.fixture(scope="module")
def new_parts(real_photos):
    return sorted((real_photos / "train").iterdir())[::16][:4]


@pytest.fixture(scope="module")
def learned(real_photos, new_parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("station")
    names = {part.name for part in new_parts}
    shutil.copytree(real_photos / "train", folder / "data", ignore=lambda *_: names)
    options = "--meter", "none", "--inference-seconds", 0
    recil_command("learn", folder / "data", *options, "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def asked(real_photos):
    paths = sorted(real_photos.glob("val/*/*"))
    return [path.read_bytes() for path in paths[:: len(paths) // ROUND_PHOTOS][:ROUND_PHOTOS]]


def family(process):
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def cpu_s(process):
    return sum(sum(one.cpu_times()[:2]) for one in family(process))


def memory_mb(process):
    return sum(one.memory_info().rss for one in family(process)) / 1e6


def ms_each(clock, call, photos):
    started_s = clock()
    for photo in photos:
        call(photo)
    return 1000 * (clock() - started_s) / len(photos)


def idle_percent(process):
    started_s = cpu_s(process)
    time.sleep(IDLE_S)
    return 100 * (cpu_s(process) - started_s) / IDLE_S


def test_a_request(learned, asked, real_photos):
    predictor, paths = recil.Predictor(learned), sorted(real_photos.glob("val/*/*"))[::100]
    large = [encoded(Image.open(path).resize((1600, 1200)), "JPEG") for path in paths]
    with serving(learned) as station:
        for kind, photos in (("real", asked), ("2 MP", large * 2)):
            callers = {
                "Predictor": (time.process_time, predictor.predict),
                "serve": (lambda: cpu_s(station.process), station.ask),
            }
            rounds = [
                [ms_each(*own, photos) for own in callers.values()] for _ in range(ROUNDS + 1)
            ]
            for name, times in zip(callers, zip(*rounds[1:], strict=True), strict=True):
                FIGURES[f"{kind} photo, {name}"] = (sum(times) / ROUNDS, "CPU ms")
        FIGURES["idle, serve"] = (idle_percent(station.process), "% of a core")


def test_mlflow_models_serve(learned, asked):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    link = Run.open(learned).results.mlflow["run_id"]
    words = [BIN / "mlflow", "models", "serve", "-m", f"runs:/{link}/model", "-p", str(port)]
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    process = subprocess.Popen([*words, "--env-manager", "local"], env=environment)
    client = Client(f"http://127.0.0.1:{port}")

    def is_up():
        with suppress(requests.ConnectionError):
            return client.get("/ping").ok

    def ask(photo):
        records = [{"photo": base64.b64encode(photo).decode()}]
        client.json("/invocations", "POST", json={"dataframe_records": records})

    try:
        until(is_up, pause_s=1)
        _, *times = (ms_each(lambda: cpu_s(process), ask, asked) for _ in range(ROUNDS + 1))
        FIGURES["real photo, mlflow models serve"] = (sum(times) / ROUNDS, "CPU ms")
        FIGURES["memory, mlflow models serve"] = (memory_mb(process), "MB")
        FIGURES["idle, mlflow models serve"] = (idle_percent(process), "% of a core")
    finally:
        for one in family(process):
            one.kill()
        process.wait()


def test_teaching(learned, new_parts):
    """From the button to the first right answer. The page prepares an update as Teach opens."""
    FIGURES["photos learned before teaching"] = (len([*learned.parent.glob("data/*/*")]), "photos")
    with serving(learned) as station:
        for number, part in enumerate(new_parts):
            photos = [path.read_bytes() for path in sorted(part.iterdir())]
            if is_prepared := number > 0:
                station.post("/update/prepare")
                time.sleep(10)
            started_s = time.perf_counter()
            station.teach(part.name, photos[:TAUGHT_PHOTOS])
            assert station.finish("/update")["state"] == "deployed"
            assert any(station.ask(one)["answer"] == part.name for one in photos[TAUGHT_PHOTOS:])
            name = f"teaching {part.name}{'' if is_prepared else ', unprepared'}"
            FIGURES[name] = (time.perf_counter() - started_s, "s")
            until(lambda: len(family(station.process)) == 1)


def test_memory(learned, asked):
    with serving(learned) as station:
        for number, photo in enumerate(islice(cycle(asked), REQUESTS), 1):
            station.ask(photo)
            if number in (1000, REQUESTS):
                station.json("/review")
                FIGURES[f"serve after {number:,} requests"] = (memory_mb(station.process), "MB")
