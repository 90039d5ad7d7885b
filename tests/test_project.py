"""The MLflow project, started as people start it."""

import os
import re
import shlex
import shutil
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml
from mlflow import MlflowClient

from recil.container.needs import IMAGE
from tests.support.commands import CHECKOUT, call, parameters, plug_sim
from tests.support.photos import write_photos
from tests.support.quoting import AS_IT_IS, QUOTING, each_mlflow
from tests.support.runs import SMALL

each_route = pytest.mark.parametrize(
    "mlflow_run",
    [
        pytest.param([*AS_IT_IS, "run", CHECKOUT / "local", "--env-manager", "local"], id="local"),
        pytest.param([*AS_IT_IS, "run", CHECKOUT], marks=pytest.mark.container, id="container"),
        pytest.param([*QUOTING, "run", CHECKOUT], marks=pytest.mark.container, id="quoting"),
    ],
)


def started(mlflow_run, entry, given, **options):
    """Type the command. If it stops and names another, as it may once MLflow quotes, type that."""
    done = call(*mlflow_run, "-e", entry, *parameters(**given), **options)
    if QUOTING[-1] in mlflow_run:
        named = re.search(r"^Type: mlflow run \. (.*)", done.stderr, re.MULTILINE)
        assert done.returncode and named, done.stderr
        done = call(*mlflow_run, *shlex.split(named[1]), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def finished_runs(folder):
    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    return client, client.search_runs(["0"], "status = 'FINISHED'")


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


@pytest.mark.publishes
@each_route
def test_mlflow_run_against_the_simulated_plug(mlflow_run, photos, tmp_path, monkeypatch):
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
            done = started(mlflow_run, entry, {"meter": url, "device": "cpu", **given}, cwd=study)
    assert "stored at" in done.stderr

    client, (run, baseline) = finished_runs(study)
    assert 60 <= baseline.data.metrics["energy/baseline_w"] <= 180
    assert run.data.tags["recil.energy_source"] == "simulated"
    assert run.data.tags["recil.in_container"] == str("local" not in mlflow_run).lower()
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


@pytest.mark.publishes
@each_route
@pytest.mark.slow
def test_mlflow_run_sweeps_and_compares(mlflow_run, photos, tmp_path_factory, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    folder = tmp_path_factory.mktemp("elsewhere") / "a sweep"
    grid = {**SMALL, "data": photos, "increments": "3,3", "method": "finetune,joint"}
    for entry, given in (("sweep", {**grid, "out": folder}), ("compare", {"runs": folder})):
        started(mlflow_run, entry, given)

    client, (comparison, *cells, sweep) = finished_runs(Path.cwd())
    assert [cell.data.tags["mlflow.parentRunId"] for cell in cells] == [sweep.info.run_id] * 2
    assert comparison.data.tags["recil.finding"] == sweep.data.tags["recil.finding"]
    for run in (sweep, comparison):
        assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]


@pytest.mark.publishes
@pytest.mark.container
def test_a_plain_container_runs_on_what_the_user_mounts(photos, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    typed = parameters(**SMALL, data="/photos", increments="3,3")
    done = call(*QUOTING, "run", CHECKOUT, "-e", "custom", "-A", f"volume={photos}:/photos", *typed)
    assert done.returncode == 0, done.stderr
    client, (run,) = finished_runs(tmp_path)
    assert len(client.get_metric_history(run.info.run_id, "accuracy/top1")) == 2
    assert "model.onnx" in [file.path for file in client.list_artifacts(run.info.run_id)]
    assert client.search_logged_models(["0"]) == []  # its files would have stayed in the container


USER, PHOTO_GROUP = 4242, 4711
# Becomes that user, but keeps the right to read, since Python and the clone may lie in root's home.
# The container does not inherit that right.
AS_USER = (
    f"--reuid={USER} --regid={USER} --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
)


@pytest.mark.publishes
@pytest.mark.container
@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
@each_mlflow
def test_an_ordinary_user_with_photos_that_only_a_group_may_read(mlflow, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    groups = f"--groups={PHOTO_GROUP},{Path('/var/run/docker.sock').stat().st_gid}"
    with TemporaryDirectory() as own, TemporaryDirectory() as share:
        photos = write_photos(Path(share, "photos"), dict.fromkeys("ab", 10))
        os.chown(own, USER, USER)
        for path in (Path(share), *Path(share).rglob("*")):
            os.chown(path, 0, PHOTO_GROUP)
            path.chmod(0o750 if path.is_dir() else 0o640)
        for name, value in {"HOME": own, "USER": "user", "RECIL_HOME": f"{own}/home"}.items():
            monkeypatch.setenv(name, value)
        mlflow_run = [shutil.which("setpriv"), *AS_USER.split(), groups, *mlflow, "run", CHECKOUT]
        started(mlflow_run, "custom", {**SMALL, "data": photos, "increments": 2}, cwd=own)
        assert len(list(Path(own).glob("home/runs/*/model.onnx"))) == 1
        assert len(list(Path(own).glob("mlruns/0/*/artifacts/model.onnx"))) == 1
        assert {path.lstat().st_uid for path in Path(own).rglob("*")} == {USER}


@pytest.mark.container
def test_the_image_has_the_clients_of_other_stores():
    loads_drivers = "import boto3, sqlalchemy; sqlalchemy.create_engine('postgresql://127.0.0.1/x')"
    assert call("recil", "docker", "exec", "python", "-c", loads_drivers).returncode == 0


@pytest.mark.container
def test_recil_docker_passes_output_and_status_on(tmp_path):
    done = call("recil", "docker", "run", "exp4", "--data", "nowhere")
    assert done.returncode == 2
    assert f"{tmp_path}/nowhere does not exist" in done.stderr
    assert call("recil", "docker", "exec", "id", "-u").stdout == f"{os.getuid()}\n"
