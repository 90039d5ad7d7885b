"""What `recil serve` costs beside `Predictor` and `mlflow models serve`, and how soon it learns."""

import base64
import os
import shutil
import socket
import subprocess
import time
from collections import defaultdict
from itertools import cycle, islice
from statistics import fmean

import psutil
import pytest
import requests
from PIL import Image

import recil
from benchmarks.commands import run_recil
from benchmarks.ratios import FIGURES
from recil.runs.folder import Run
from tests.support.commands import BIN
from tests.support.serving import Client, encoded, serving, until

ROUNDS = 4  # after one more, which warms up
ROUND_PHOTOS = 100
REQUESTS = 20_000
IDLE_S = 15
TAUGHT_PHOTOS = 10


@pytest.fixture(scope="module")
def new_parts(real_photos):
    """The folders of four classes that `run` has not learned."""
    return sorted((real_photos / "train").iterdir())[::16][:4]


@pytest.fixture(scope="module")
def run(real_photos, new_parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("station")
    names = {part.name for part in new_parts}
    shutil.copytree(real_photos / "train", folder / "data", ignore=lambda *_: names)
    options = ["--meter", "none", "--inference-seconds", 0]
    run_recil("learn", folder / "data", *options, "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def jpegs(real_photos):
    """The contents of validation photos, evenly spread over the classes."""
    paths = sorted(real_photos.glob("val/*/*"))
    step = len(paths) // ROUND_PHOTOS
    return [path.read_bytes() for path in paths[::step][:ROUND_PHOTOS]]


def process_tree(process):
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def cpu_s(process):
    times = [member.cpu_times() for member in process_tree(process)]
    return sum(cpu_time.user + cpu_time.system for cpu_time in times)


def memory_mb(process):
    return sum(member.memory_info().rss for member in process_tree(process)) / 1e6


def ms_per_photo(clock, predict, photos):
    started_s = clock()
    for photo in photos:
        predict(photo)
    return 1000 * (clock() - started_s) / len(photos)


def idle_percent(process):
    started_s = cpu_s(process)
    time.sleep(IDLE_S)
    return 100 * (cpu_s(process) - started_s) / IDLE_S


def test_a_request(run, jpegs, real_photos):
    predictor = recil.Predictor(run)
    paths = sorted(real_photos.glob("val/*/*"))[::100]
    large_jpegs = [encoded(Image.open(path).resize((1600, 1200)), "JPEG") for path in paths]

    with serving(run) as station:
        callers = {
            "Predictor": (time.process_time, predictor.predict),
            "serve": (lambda: cpu_s(station.process), station.ask),
        }
        for kind, photos in (("real", jpegs), ("2 MP", large_jpegs * 2)):
            times_ms = defaultdict(list)
            for _ in range(ROUNDS + 1):
                for name, (clock, predict) in callers.items():
                    times_ms[name].append(ms_per_photo(clock, predict, photos))
            for name, rounds_ms in times_ms.items():
                FIGURES[f"{kind} photo, {name}"] = (fmean(rounds_ms[1:]), "CPU ms")
        FIGURES["idle, serve"] = (idle_percent(station.process), "% of a core")


def test_mlflow_models_serve(run, jpegs):
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    run_id = Run.open(run).results.mlflow["run_id"]
    command = [BIN / "mlflow", "models", "serve", "-m", f"runs:/{run_id}/model", "-p", str(port)]
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    process = subprocess.Popen([*command, "--env-manager", "local"], env=environment)
    client = Client(f"http://127.0.0.1:{port}")

    def is_up():
        try:
            return client.get("/ping").ok
        except requests.ConnectionError:
            return False

    def predict(photo):
        records = [{"photo": base64.b64encode(photo).decode()}]
        client.json("/invocations", "POST", json={"dataframe_records": records})

    try:
        until(is_up, pause_s=1)
        rounds_ms = [
            ms_per_photo(lambda: cpu_s(process), predict, jpegs) for _ in range(ROUNDS + 1)
        ]
        FIGURES["real photo, mlflow models serve"] = (fmean(rounds_ms[1:]), "CPU ms")
        FIGURES["memory, mlflow models serve"] = (memory_mb(process), "MB")
        FIGURES["idle, mlflow models serve"] = (idle_percent(process), "% of a core")
    finally:
        for member in process_tree(process):
            member.kill()
        process.wait()


def test_teaching(run, new_parts):
    """From the button to the first right answer. The page prepares an update as Teach opens."""
    learned_photos = list(run.parent.glob("data/*/*"))
    FIGURES["photos learned before teaching"] = (len(learned_photos), "photos")

    with serving(run) as station:
        for index, part in enumerate(new_parts):
            photos = [path.read_bytes() for path in sorted(part.iterdir())]
            if index == 0:
                name = f"teaching {part.name}, unprepared"
            else:
                name = f"teaching {part.name}"
                station.post("/update/prepare")
                time.sleep(10)

            started_s = time.perf_counter()
            station.teach(part.name, photos[:TAUGHT_PHOTOS])
            assert station.finish("/update")["state"] == "deployed"
            assert any(
                station.ask(photo)["top"][0]["class"] == part.name
                for photo in photos[TAUGHT_PHOTOS:]
            )
            FIGURES[name] = (time.perf_counter() - started_s, "s")

            until(lambda: len(process_tree(station.process)) == 1)  # the update's process has ended
        FIGURES["memory after teaching, serve"] = (memory_mb(station.process), "MB")


def test_memory(run, jpegs):
    with serving(run) as station:
        for number, photo in enumerate(islice(cycle(jpegs), REQUESTS), 1):
            station.ask(photo)
            if number in (1000, REQUESTS):
                station.json("/review")
                FIGURES[f"serve after {number:,} requests"] = (memory_mb(station.process), "MB")
