"""The examples, and the plug-in against the real Avalanche, whose environment has no MLflow."""

import csv
import os
import subprocess
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.support.commands import BIN, CHECKOUT

pytestmark = pytest.mark.examples

AVALANCHE_PYTHON = CHECKOUT / ".venv-avalanche/bin/python"
METHODS = {"my-replay", "avalanche-ewc", "pycil-joint", "icarl"}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "src"))
    monkeypatch.setenv("AVALANCHE_PYTHON", str(AVALANCHE_PYTHON))
    monkeypatch.setenv("WANDB_MODE", "disabled")


def test_the_plug_in():
    script = Path(__file__).with_name("avalanche_checks.py")
    printed = subprocess.check_output([AVALANCHE_PYTHON, script], text=True)
    assert printed.count("check_") == script.read_text().count("def check_")


def test_the_examples_stand_beside_a_built_in_method(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    subprocess.run(["bash", CHECKOUT / "examples/compare.sh"], stdin=subprocess.DEVNULL, check=True)

    with Path("report/summary.csv").open(encoding="utf-8-sig") as file:
        rows = {row["setting"]: row for row in csv.DictReader(file)}
    assert rows.keys() == METHODS
    assert [row["recommended"] for row in rows.values()].count("True") == 1
    for row in rows.values():
        assert row["energy_source"] == "simulated"
        assert float(row["co2_g"]) > 0
    assert float(rows["pycil-joint"]["accuracy_last"]) > 90

    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    runs = client.search_runs(["0"])
    assert {run.data.params["settings.method"] for run in runs} == METHODS
    for run in runs:
        for key in ("accuracy/top1", "energy/net_kwh", "time/train_s"):
            points = client.get_metric_history(run.info.run_id, key)
            assert [point.step for point in points] == [0, 1, 2, 3, 4]
