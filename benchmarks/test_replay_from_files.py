"""Replay in recil and in Avalanche, from the same JPEG files, decoding included."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.learner import ENGINES, Learner, ingest
from benchmarks.protocol import BATCH_SIZE, EPOCHS, IMAGE_COUNTS, LR, SIZE_PX
from benchmarks.ratios import FIGURES
from recil.host import usable_cores

KINDS = ["small", "12 MP, 1 MB"]
FAST_ENGINES = [engine for engine in ENGINES if engine != "reference"]
HERE = Path(__file__).parent


@pytest.mark.parametrize("engine", FAST_ENGINES)
@pytest.mark.parametrize("kind", KINDS)
def test_recil(kind, engine, photos, tmp_path, rate):
    learner = Learner("replay", engine)
    folder = photos(kind)
    rate(f"replay from files, {kind}, {engine}", lambda: learner.learn(ingest(folder, tmp_path)))


@pytest.mark.parametrize("workers", [0, min(usable_cores(), 8)])
@pytest.mark.parametrize("kind", KINDS)
def test_avalanche(kind, workers, photos):
    """The script times itself, to leave out its start. The faster number of workers counts."""
    protocol = {"size_px": SIZE_PX, "batch_size": BATCH_SIZE, "epochs": EPOCHS, "lr": LR}
    arguments = json.dumps({"folder": str(photos(kind)), "workers": workers, **protocol})
    printed = subprocess.check_output(
        [HERE.parent / ".venv-avalanche/bin/python", HERE / "avalanche_replay.py", arguments],
        env={**os.environ, "WANDB_MODE": "disabled"},
    )
    timed = json.loads(printed.splitlines()[-1])
    assert timed["images"] == EPOCHS * sum(IMAGE_COUNTS)

    name = f"Avalanche's replay, {kind}"
    figure = (timed["images"] / timed["seconds"], "images/s")
    FIGURES[name] = max(figure, FIGURES.get(name, figure))
