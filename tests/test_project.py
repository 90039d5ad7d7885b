"""The MLflow project, started as people start it."""

import os
import tomllib
from pathlib import Path

import pytest
import yaml
from mlflow import MlflowClient

from recil.workflows.container.needs import IMAGE
from tests.support.commands import CHECKOUT, call, parameters, plug_sim
from tests.support.runs import SMALL

IN_A_CONTAINER = pytest.param([CHECKOUT], marks=pytest.mark.container, id="container")
ON_THE_HOST = pytest.param([CHECKOUT / "local", "--env-manager", "local"], id="local")


def read(name):
    return yaml.safe_load((CHECKOUT / name).read_text())


def test_conda_yaml_is_in_step_with_pyproject():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert read("conda.yaml")["dependencies"][-1]["pip"] == project["dependencies"]


def test_both_projects_have_the_same_entry_points():
    def commands(file, prefix):
        entries = read(file)["entry_points"]
        return {name: entry["command"].partition(prefix)[2] for name, entry in entries.items()}

    assert commands("MLproject", "recil ") == commands("local/MLproject", "$PPID ")
    assert commands("MLproject", "recil ")["exp4"] == "run exp4"


def test_the_image_has_one_name():
    assert read("MLproject")["docker_env"]["image"] == IMAGE
    assert f"IMAGE := {IMAGE}\n" in (CHECKOUT / "Makefile").read_text()


@pytest.mark.parametrize("project", [ON_THE_HOST, IN_A_CONTAINER])
def test_mlflow_run_against_the_simulated_plug(project, photos, tmp_path, monkeypatch):
    """With the default store, relative paths, and the data named only in the settings file."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    study = tmp_path / "a study"
    study.mkdir()
    (tmp_path / "run.yaml").write_text(
        f"data: {photos}\nprofile: quick\nbaseline_seconds: 1\ninference_seconds: 1\n"
    )
    with plug_sim() as url:
        for entry, given in (
            ("baseline", {"baseline_seconds": 1}),
            ("custom", {"config": "../run.yaml", "increments": "3,2,1", "epoch_scale": 0.02}),
        ):
            typed = [*project, "-e", entry, *parameters(meter=url, device="cpu", **given)]
            done = call("mlflow", "run", *typed, cwd=study)
            assert done.returncode == 0, done.stdout + done.stderr
    assert "stored at" in done.stderr

    client = MlflowClient(f"sqlite:///{study}/mlflow.db")
    run, baseline = client.search_runs(["0"])
    assert 60 <= baseline.data.metrics["energy/baseline_w"] <= 180
    assert run.info.status == "FINISHED"
    assert run.data.tags["recil.energy_source"] == "simulated"
    assert run.data.tags["recil.in_container"] == str(project == [CHECKOUT]).lower()
    for key in ("accuracy/top1", "energy/net_kwh", "time/train_s", "flops/train", "model/onnx_mb"):
        assert [point.step for point in client.get_metric_history(run.info.run_id, key)] == [
            0,
            1,
            2,
        ]
    copy = Path(client.download_artifacts(run.info.run_id, "results.json"))
    original = Path(run.data.tags["recil.folder"]) / "results.json"
    assert copy.read_bytes() == original.read_bytes()
    assert {path.lstat().st_uid for path in tmp_path.rglob("*")} == {os.getuid()}


@pytest.mark.parametrize("project", [ON_THE_HOST, IN_A_CONTAINER])
@pytest.mark.slow
def test_mlflow_run_sweeps_and_compares(project, photos, tmp_path_factory, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    folder = tmp_path_factory.mktemp("elsewhere") / "a sweep"
    grid = {**SMALL, "data": photos, "increments": "3,3", "method": "finetune,joint"}
    for entry, given in (("sweep", {**grid, "out": folder}), ("compare", {"runs": folder})):
        done = call("mlflow", "run", *project, "-e", entry, *parameters(**given))
        assert done.returncode == 0, done.stdout + done.stderr

    client = MlflowClient("sqlite:///" + str(Path("mlflow.db").absolute()))
    comparison, *cells, sweep = client.search_runs(["0"])
    assert [cell.data.tags["mlflow.parentRunId"] for cell in cells] == [sweep.info.run_id] * 2
    assert comparison.data.tags["recil.finding"] == sweep.data.tags["recil.finding"]
    for run in (sweep, comparison):
        assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]


@pytest.mark.container
def test_recil_docker_passes_output_and_status_on(tmp_path):
    done = call("recil", "docker", "run", "exp4", "--data", "nowhere")
    assert done.returncode == 2
    assert f"{tmp_path}/nowhere does not exist" in done.stderr
    assert call("recil", "docker", "exec", "id", "-u").stdout == f"{os.getuid()}\n"
