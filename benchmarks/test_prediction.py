"""The CPU time of a prediction, beside the first release, OpenVINO and plain PyTorch.

Speed does not depend on the weights' values, so they are random, and nothing is downloaded.
"""

import statistics
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import recil
from benchmarks.commands import python, recil_command
from benchmarks.protocol import write_plain_classes
from benchmarks.ratios import FIGURES
from recil.data.decoding import Framing, decode
from recil.host import in_parallel, usable_cores
from recil.models.onnx_runner import Model
from recil.publishing.served import Served

RESNET = {"backbone": "resnet18", "image_size": 224, "unknown": False}
MODELS = {
    "learn": {},
    "learn at 128 px": {"image_size": 128},
    "learn at 128 px, no unknown": {"image_size": 128, "unknown": False},
    "ResNet-18, fp32": RESNET,
    "ResNet-18, int8": {**RESNET, "deploy_precision": "int8"},
    "RanPAC, fp32": {**RESNET, "method": "ranpac"},
    "RanPAC, int8": {**RESNET, "method": "ranpac", "deploy_precision": "int8"},
}
ROUNDS, STATION_PHOTOS = 9, 30
IN_FIRST_RELEASE = """
import pathlib, sys, time
import numpy as np
from recil.inference.model import Model

session, pixels = Model(pathlib.Path(sys.argv[1]))._session, np.zeros((1, 224, 224, 3), np.uint8)
for timed in (10, 100):
    started_s = time.process_time()
    for _ in range(timed):
        session.run(None, {"pixels": pixels})
print(1000 * (time.process_time() - started_s) / timed)
"""


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return write_plain_classes(tmp_path_factory.mktemp("classes"), range(81), train=3, val=1)


@pytest.fixture(scope="module")
def model_file(classes, tmp_path_factory):
    @cache
    def learned(name):
        out = tmp_path_factory.mktemp("run")
        recil.learn(
            classes, pretrained=False, validation="split", meter="none", out=out, **MODELS[name]
        )
        return out / "model.onnx"

    return learned


def cpu_ms(work, count, pause_s=0):
    started_s = time.process_time()
    for _ in range(count):
        work()
        if pause_s:
            time.sleep(pause_s)
    return 1000 * (time.process_time() - started_s) / count


def plain_pytorch(name, size_px):
    network = timm.create_model(name, num_classes=81).eval()
    pixels = torch.zeros(1, size_px, size_px, 3, dtype=torch.uint8)
    return torch.inference_mode()(lambda: network(pixels.permute(0, 3, 1, 2) / 255).softmax(1))


def test_a_prediction(model_file, classes, first_release, tmp_path):
    works = {
        "learn, plain PyTorch": plain_pytorch("mobilenetv3_large_100", 192),
        "ResNet-18, fp32, plain PyTorch": plain_pytorch("resnet18", 224),
    }
    for name in MODELS:
        FIGURES[f"size of {name}"] = (model_file(name).stat().st_size / 1e6, "MB")
        for runtime, suffix in (("onnxruntime", ""), ("openvino", ", OpenVINO")):
            model = Model(model_file(name), runtime=runtime)
            pixels = np.random.default_rng(0).integers(
                0, 256, (model.size_px,) * 2 + (3,), np.uint8
            )
            works[name + suffix] = partial(model.judge, pixels)
    options = [
        "--method",
        "ranpac",
        "--pretrained",
        "false",
        "--meter",
        "none",
        "--out",
        tmp_path / "old",
    ]
    recil_command("run", "custom", "--data", classes, *options, environment=first_release)

    # They take turns, since the host's speed drifts.
    rounds = {name: [] for name in (*works, "RanPAC of 0ee7749")}
    for _ in range(ROUNDS):
        for name, work in works.items():
            cpu_ms(work, 3)
            rounds[name].append(cpu_ms(work, 20))
        old = python("-c", IN_FIRST_RELEASE, tmp_path / "old/model.onnx", environment=first_release)
        rounds["RanPAC of 0ee7749"].append(float(old.output))
    FIGURES.update({name: (statistics.median(ms), "CPU ms") for name, ms in rounds.items()})


@pytest.mark.parametrize("kind", ["small", "12 MP, 1 MB"])
@pytest.mark.parametrize("caller", ["recil.predict", "the MLflow model"])
def test_one_photo_a_second(model_file, photos, caller, kind):
    photo, file = photos(kind) / "00/00.jpg", model_file("learn")
    served, request = Served(Model(file)), pd.DataFrame({"photo": [photo.read_bytes()]})
    work = (
        partial(recil.predict, file.parent, photo)
        if caller == "recil.predict"
        else partial(served.predict, request)
    )
    work()
    busy, waiting = zip(
        *((cpu_ms(work, 30), cpu_ms(work, STATION_PHOTOS // 3, pause_s=1)) for _ in range(3)),
        strict=True,
    )
    FIGURES[f"{caller}, {kind}, back to back"] = (statistics.median(busy), "CPU ms")
    FIGURES[f"{caller}, {kind}, one a second"] = (statistics.median(waiting), "CPU ms")


@pytest.mark.parametrize("kind", ["12 MP, 1 MB", "12 MP, 4 MB"])
def test_predict_beside_decoding_alone(model_file, photos, kind):
    files, file = sorted(photos(kind).glob("*/*.jpg")) * 4, model_file("learn")

    def decoded(path: Path):
        with path.open("rb") as stream:
            return np.asarray(decode(stream, Framing(192, "pad")).square)

    works = {
        "decoding alone": lambda: list(in_parallel(decoded, files, usable_cores())),
        "predict": lambda: recil.predict(file, *files),
    }
    rates = {name: [] for name in works}
    for _ in range(ROUNDS):
        for name, work in works.items():
            started_s = time.perf_counter()
            rates[name].append(len(work()) / (time.perf_counter() - started_s))
    for name, own in rates.items():
        FIGURES[f"{name}, {kind}"] = (statistics.median(own), "images/s")
