"""The CPU time of whole `recil update` commands at 5,000 photos, beside the first release's."""

import json
import shutil

import pytest

from benchmarks.commands import run_recil
from benchmarks.protocol import write_plain_classes
from benchmarks.ratios import FIGURES

CLASSES = 50  # of 80 training and 20 validation photos
RANDOM_AND_UNMETERED = ["--pretrained", "false", "--meter", "none"]
FIRST_COMMANDS = {
    "learn": ["learn"],
    "simplecil": ["run", "custom", "--method", "simplecil"],
    "ranpac": ["run", "custom", "--method", "ranpac"],
}
# A method, and the suffix of its figures' names, which is empty for the current source.
CASES = [
    ("learn", ""),
    ("simplecil", ""),
    ("ranpac", ""),
    ("simplecil", " of 0ee7749"),
    ("ranpac", " of 0ee7749"),
]


@pytest.mark.parametrize(("name", "release"), CASES)
def test_an_update(name, release, first_release, tmp_path):
    data = write_plain_classes(tmp_path / "data", range(CLASSES), train=80, val=20)
    run = tmp_path / "run"
    environment = first_release if release else None
    update_options = ["--settle-seconds", 0]
    if not release:
        update_options += ["--gate", "false"]  # the classes are plain colours

    def update():
        return run_recil("update", run, *update_options, environment=environment)

    options = ["--data", data, *RANDOM_AND_UNMETERED, "--out", run]
    run_recil(*FIRST_COMMANDS[name], *options, environment=environment)
    FIGURES[f"nothing new, {name}{release}"] = (update().cpu_s, "CPU s")

    if name == "ranpac":
        write_plain_classes(data, [CLASSES], train=5, val=1)
        update()
        metrics = json.loads((run / "results.json").read_text())["tasks"][-1]["metrics"]
        FIGURES[f"5 new photos, {name}{release}"] = (metrics["flops/train"] / 1e9, "GFLOP")

    write_plain_classes(data, [CLASSES + 1], train=16, val=4)
    FIGURES[f"20 new photos, {name}{release}"] = (update().cpu_s, "CPU s")
    shutil.rmtree(tmp_path)
