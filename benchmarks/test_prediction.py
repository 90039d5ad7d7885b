"""The CPU time of a prediction, beside the first release, OpenVINO and plain PyTorch.

Speed does not depend on the weights' values, so they are random, and nothing is downloaded.
"""

import statistics
import time
from collections import defaultdict
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import recil
from benchmarks.commands import run_python, run_recil
from benchmarks.protocol import write_plain_classes
from benchmarks.ratios import FIGURES
from recil.data.decoding import Framing, decode
from recil.host import in_parallel, usable_cores
from recil.models.onnx_runner import Model
from recil.publishing.served import ServedModel

RESNET = {"backbone": "resnet18", "image_size": 224, "unknown": False}
MODELS = {
    "learn": {},
    "learn, low effort": {"effort": "low"},
    "learn at 128 px": {"image_size": 128},
    "learn at 128 px, no unknown": {"image_size": 128, "unknown": False},
    "ResNet-18, fp32": RESNET,
    "ResNet-18, int8": {**RESNET, "deploy_precision": "int8"},
    "RanPAC, fp32": {**RESNET, "method": "ranpac"},
    "RanPAC, int8": {**RESNET, "method": "ranpac", "deploy_precision": "int8"},
}
ROUNDS = 9
PHOTOS_A_SECOND_APART = 10  # in each round
# This runs against the source of release 0ee7749, so it uses that release's names.
IN_FIRST_RELEASE = """
import pathlib, sys, time
import numpy as np
from recil.inference.model import Model

session = Model(pathlib.Path(sys.argv[1]))._session
pixels = np.zeros((1, 224, 224, 3), np.uint8)
for count in (10, 100):  # the first round warms up
    started_s = time.process_time()
    for _ in range(count):
        session.run(None, {"pixels": pixels})
print(1000 * (time.process_time() - started_s) / count)
"""


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return write_plain_classes(tmp_path_factory.mktemp("classes"), range(81), train=3, val=1)


@pytest.fixture(scope="module")
def model_file(classes, tmp_path_factory):
    """A function that returns the ONNX file for a key of `MODELS`, which it learns once."""

    @cache
    def learned(name):
        out = tmp_path_factory.mktemp("run")
        recil.learn(
            classes, pretrained=False, validation="split", meter="none", out=out, **MODELS[name]
        )
        return out / "model.onnx"

    return learned


def cpu_ms(work, count, pause_s=0):
    """Return the mean CPU time of `count` calls, each followed by a pause."""
    started_s = time.process_time()
    for _ in range(count):
        work()
        if pause_s:
            time.sleep(pause_s)
    return 1000 * (time.process_time() - started_s) / count


def plain_pytorch(name, size_px):
    network = timm.create_model(name, num_classes=81).eval()
    pixels = torch.zeros(1, size_px, size_px, 3, dtype=torch.uint8)

    @torch.inference_mode()
    def predict():
        return network(pixels.permute(0, 3, 1, 2) / 255).softmax(1)

    return predict


def test_a_prediction(model_file, classes, first_release, tmp_path):
    predictors = {
        "learn, plain PyTorch": plain_pytorch("mobilenetv3_large_100", 192),
        "ResNet-18, fp32, plain PyTorch": plain_pytorch("resnet18", 224),
    }
    for name in MODELS:
        FIGURES[f"size of {name}"] = (model_file(name).stat().st_size / 1e6, "MB")
        for runtime, suffix in (("onnxruntime", ""), ("openvino", ", OpenVINO")):
            model = Model(model_file(name), runtime=runtime)
            shape = (model.size_px, model.size_px, 3)
            pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
            predictors[name + suffix] = partial(model.judge, pixels)

    old_run = tmp_path / "old"
    options = ["--method", "ranpac", "--pretrained", "false", "--meter", "none", "--out", old_run]
    run_recil("run", "custom", "--data", classes, *options, environment=first_release)

    # The predictors take turns, since the host's speed drifts.
    times_ms = defaultdict(list)
    for _ in range(ROUNDS):
        for name, predict in predictors.items():
            cpu_ms(predict, count=3)  # warms up
            times_ms[name].append(cpu_ms(predict, count=20))
        old = run_python("-c", IN_FIRST_RELEASE, old_run / "model.onnx", environment=first_release)
        times_ms["RanPAC of 0ee7749"].append(float(old.output))
    for name, rounds_ms in times_ms.items():
        FIGURES[name] = (statistics.median(rounds_ms), "CPU ms")


@pytest.mark.parametrize("kind", ["small", "12 MP, 1 MB"])
@pytest.mark.parametrize("caller", ["recil.predict", "the MLflow model"])
def test_one_photo_a_second(model_file, photos, caller, kind):
    photo = photos(kind) / "00/00.jpg"
    onnx_file = model_file("learn")
    mlflow_model = ServedModel(Model(onnx_file))
    request = pd.DataFrame({"photo": [photo.read_bytes()]})
    if caller == "recil.predict":
        predict = partial(recil.predict, onnx_file.parent, photo)
    else:
        predict = partial(mlflow_model.predict, request)
    predict()  # warms up

    back_to_back_ms = []
    paused_ms = []
    for _ in range(3):
        back_to_back_ms.append(cpu_ms(predict, count=30))
        paused_ms.append(cpu_ms(predict, count=PHOTOS_A_SECOND_APART, pause_s=1))
    FIGURES[f"{caller}, {kind}, back to back"] = (statistics.median(back_to_back_ms), "CPU ms")
    FIGURES[f"{caller}, {kind}, one a second"] = (statistics.median(paused_ms), "CPU ms")


@pytest.mark.parametrize("kind", ["12 MP, 1 MB", "12 MP, 4 MB"])
def test_predict_beside_decoding_alone(model_file, photos, kind):
    files = sorted(photos(kind).glob("*/*.jpg")) * 4
    onnx_file = model_file("learn")

    def decode_file(path):
        with path.open("rb") as stream:
            return np.asarray(decode(stream, Framing(192, "pad")).square)

    workloads = {
        "decoding alone": lambda: list(in_parallel(decode_file, files, usable_cores())),
        "predict": lambda: recil.predict(onnx_file, *files),
    }
    images_per_s = defaultdict(list)
    for _ in range(ROUNDS):
        for name, work in workloads.items():
            started_s = time.perf_counter()
            image_count = len(work())
            images_per_s[name].append(image_count / (time.perf_counter() - started_s))
    for name, rates in images_per_s.items():
        FIGURES[f"{name}, {kind}"] = (statistics.median(rates), "images/s")
