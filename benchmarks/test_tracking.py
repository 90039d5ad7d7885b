"""What tracking costs, beside CodeCarbon."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.ratios import FIGURES
from tests.support.commands import CHECKOUT, plug_sim

SCRIPT = Path(__file__).with_name("tracking_overhead.py")
PYTHON = CHECKOUT / ".venv-avalanche/bin/python"  # which has both


@pytest.mark.parametrize(
    ("tracker", "meter"), [("recil", "plug"), ("recil", "estimate"), ("codecarbon", "estimate")]
)
def test_the_overhead(tracker, meter, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT / "src")}
    with plug_sim() as url:
        command = [PYTHON, SCRIPT, tracker, url if meter == "plug" else meter]
        printed = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)
    for name, value in json.loads(printed.splitlines()[-1]).items():
        figure, _, unit = name.rpartition(", ")
        FIGURES[f"{tracker}, {meter}: {figure}"] = (value, unit)
