"""The CPU time of whole `recil update` commands at 5,000 photos, beside the first release's."""

import json
import shutil

import pytest

from benchmarks.commands import recil_command
from benchmarks.protocol import write_plain_classes
from benchmarks.ratios import FIGURES

CLASSES = 50  # of 80 training and 20 validation photos
RANDOM = ["--pretrained", "false", "--meter", "none"]
STARTS = {
    "learn": ["learn"],
    "simplecil": ["run", "custom", "--method", "simplecil"],
    "ranpac": ["run", "custom", "--method", "ranpac"],
}
CASES = [(name, "") for name in STARTS] + [
    (name, " of 0ee7749") for name in ("simplecil", "ranpac")
]


@pytest.mark.parametrize(("name", "release"), CASES)
def test_an_update(name, release, first_release, tmp_path):
    data, run = write_plain_classes(tmp_path / "data", range(CLASSES), 80, 20), tmp_path / "run"
    environment = first_release if release else None

    gate = [] if release else ["--gate", "false"]  # the classes are plain colours

    def update():
        return recil_command(
            "update", run, "--settle-seconds", 0, *gate, environment=environment
        ).cpu_s

    recil_command(*STARTS[name], "--data", data, *RANDOM, "--out", run, environment=environment)
    FIGURES[f"nothing new, {name}{release}"] = (update(), "CPU s")
    if name == "ranpac":
        write_plain_classes(data, [CLASSES], train=5, val=1)
        update()
        metrics = json.loads((run / "results.json").read_text())["tasks"][-1]["metrics"]
        FIGURES[f"5 new photos, {name}{release}"] = (metrics["flops/train"] / 1e9, "GFLOP")
    write_plain_classes(data, [CLASSES + 1], train=16, val=4)
    FIGURES[f"20 new photos, {name}{release}"] = (update(), "CPU s")
    shutil.rmtree(tmp_path)
