"""The MLflow project, started as people start it."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml
from mlflow import MlflowClient

from recil.container.launcher import IMAGE
from recil.runs.folder import Run
from tests.support.commands import BIN, CHECKOUT, call, parameters, plug_sim
from tests.support.photos import write_photos
from tests.support.quoting import AS_IT_IS, QUOTING, each_mlflow
from tests.support.runs import SMALL

CHEAP = {**SMALL, "method": "finetune"}
METERED = {"profile": "quick", "baseline_seconds": 1, "inference_seconds": 1, "device": "cpu"}
# A user who is not root, if root runs the tests.
USER = os.getuid() or 4242
PHOTO_GROUP = 4711


def read_yaml(name):
    return yaml.safe_load((CHECKOUT / name).read_text())


def test_conda_yaml_is_in_step_with_pyproject():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert read_yaml("conda.yaml")["dependencies"][-1]["pip"] == project["dependencies"]


def test_both_projects_have_the_same_entry_points():
    def commands(file, prefix):
        entries = read_yaml(file)["entry_points"]
        return {name: entry["command"].partition(prefix)[2] for name, entry in entries.items()}

    assert commands("MLproject", "recil ") == commands("local/MLproject", "$PPID ")
    assert commands("MLproject", "recil ")["exp4"] == "run exp4"


def test_the_image_has_one_name():
    assert read_yaml("MLproject")["docker_env"]["image"] == IMAGE
    assert f"IMAGE := {IMAGE}\n" in (CHECKOUT / "Makefile").read_text()


def test_mlproject_means_the_same_to_an_mlflow_that_quotes_its_words():
    environment = read_yaml("MLproject")["docker_env"]
    for word in (*environment["volumes"], *environment["environment"]):
        assert shlex.quote(word) == word


@pytest.fixture
def user_folder(monkeypatch):
    """The current folder and the home of the user, with no MLflow store yet."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.delenv("RECIL_HOME")
    with TemporaryDirectory() as name:
        folder = Path(name)
        monkeypatch.chdir(folder)
        for variable, value in {"HOME": name, "PWD": name, "USER": "user"}.items():
            monkeypatch.setenv(variable, value)
        yield folder


def copy_project(folder):
    shutil.copytree(CHECKOUT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(CHECKOUT / "MLproject", folder)


def give_to_user(folder):
    for path in (folder, *folder.rglob("*")):
        os.chown(path, USER, -1)


def as_user(*command):
    """Return the command as the user would start it."""
    if os.getuid() == USER:
        return list(command)
    docker_group = Path("/var/run/docker.sock").stat().st_gid
    identity = [f"--reuid={USER}", f"--regid={USER}", f"--groups={PHOTO_GROUP},{docker_group}"]
    # Python and the clone may lie in root's home. The container does not inherit this right.
    may_read = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return [shutil.which("setpriv"), *identity, *may_read, *command]


def run_project(mlflow_run, entry_point, *flags, **given):
    done = call(*mlflow_run, "-e", entry_point, *parameters(**given), *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def run_as_told(mlflow_run, entry_point, **given):
    """Type a command that must stop, and then the one that it prints. Return that one's words."""
    stopped = call(*mlflow_run, "-e", entry_point, *parameters(**given))
    assert stopped.returncode != 0
    told = re.search(r"^Type: mlflow run (?:\.|PROJECT) (.*)", stopped.stderr, re.MULTILINE)
    assert told, stopped.stderr
    done = call(*mlflow_run, *shlex.split(told[1]))
    assert done.returncode == 0, done.stdout + done.stderr
    return told[1]


def finished_runs(folder):
    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    return client, client.search_runs(["0"], "status = 'FINISHED'")


def owners(folder):
    return {path.lstat().st_uid for path in folder.rglob("*")}


def assert_metered_run(folder, in_container):
    """Check the baseline and the run of three tasks that the folder's store has."""
    client, (run, baseline) = finished_runs(folder)
    assert 60 <= baseline.data.metrics["energy/baseline_w"] <= 180
    assert run.data.tags["recil.energy_source"] == "simulated"
    assert run.data.tags["recil.in_container"] == str(in_container).lower()
    assert run.data.tags["recil.host"] == os.uname().nodename
    for key in ("accuracy/top1", "energy/net_kwh", "time/train_s", "flops/train", "model/onnx_mb"):
        steps = [point.step for point in client.get_metric_history(run.info.run_id, key)]
        assert steps == [0, 1, 2]
    copy = Path(client.download_artifacts(run.info.run_id, "results.json"))
    original = Path(run.data.tags["recil.folder"]) / "results.json"
    assert copy.read_bytes() == original.read_bytes()
    (model,) = client.search_logged_models(["0"])[:1]
    assert Path(model.artifact_location.removeprefix("file://"), "MLmodel").is_file()


def assert_sweep_and_comparison(folder):
    client, (comparison, *cells, sweep) = finished_runs(folder)
    assert [cell.data.tags["mlflow.parentRunId"] for cell in cells] == [sweep.info.run_id] * 2
    assert comparison.data.tags["recil.finding"] == sweep.data.tags["recil.finding"]
    for run in (sweep, comparison):
        assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize(
    "mlflow_run",
    [
        pytest.param([*AS_IT_IS, "run", CHECKOUT / "local", "--env-manager", "local"], id="local"),
        pytest.param(
            [*QUOTING, "run", CHECKOUT, "--backend", "recil"],
            marks=pytest.mark.container,
            id="backend",
        ),
    ],
)
def test_a_run_from_any_folder_with_photos_from_anywhere(mlflow_run, photos, tmp_path, monkeypatch):
    """With the default store, relative paths, and the data named only in the settings file."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    Path("run.yaml").write_text(yaml.safe_dump({"data": str(photos), **METERED}))
    Path("a study").mkdir()
    monkeypatch.chdir("a study")
    with plug_sim() as url:
        run_project(mlflow_run, "baseline", meter=url, device="cpu", baseline_seconds=1)
        options = {"config": "../run.yaml", "increments": "3,2,1", "epoch_scale": 0.02}
        done = run_project(mlflow_run, "custom", meter=url, **options)
    assert "stored at" in done.stderr
    assert_metered_run(Path.cwd(), in_container="--backend" in mlflow_run)
    assert owners(tmp_path) == {os.getuid()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "mlflow_run",
    [
        pytest.param([*AS_IT_IS, "run", CHECKOUT / "local", "--env-manager", "local"], id="local"),
        pytest.param(
            [*AS_IT_IS, "run", CHECKOUT, "--backend", "recil"],
            marks=pytest.mark.container,
            id="backend",
        ),
    ],
)
def test_a_sweep_and_its_comparison(mlflow_run, photos, tmp_path_factory, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    folder = tmp_path_factory.mktemp("elsewhere") / "a sweep"
    grid = {**SMALL, "data": photos, "increments": "3,3", "method": "finetune,joint"}
    run_project(mlflow_run, "sweep", out=folder, **grid)
    run_project(mlflow_run, "compare", runs=folder)
    assert_sweep_and_comparison(Path.cwd())


@pytest.mark.container
@each_mlflow
def test_a_user_meters_photos_in_the_clone(mlflow, user_folder):
    copy_project(user_folder)
    write_photos(Path("my photos"), dict.fromkeys("abcdef", 10))
    give_to_user(user_folder)
    mlflow_run = as_user(*mlflow, "run", ".")
    with plug_sim() as url:
        told = run_as_told(mlflow_run, "baseline", meter=url, baseline_seconds=1)
        options = {"data": "my photos", "increments": "3,2,1", "epoch_scale": 0.02, **METERED}
        done = run_project(mlflow_run, "custom", "-A", "network=host", meter=url, **options)

    assert told.endswith("-A network=host")
    assert "stored at" in done.stderr  # so the second container knew the first one's baseline
    assert_metered_run(user_folder, in_container=True)
    (results_file,) = user_folder.glob(".recil/runs/*/results.json")
    results = Run.open(results_file.parent).results
    assert results.settings["data"] == str(user_folder / "my photos")
    assert results.mlflow["tracking_uri"] == f"sqlite:///{user_folder}/mlflow.db"
    assert owners(user_folder) == {USER}


@pytest.mark.container
def test_a_user_sweeps_compares_and_updates_in_the_clone(user_folder):
    copy_project(user_folder)
    write_photos(Path("photos"), dict.fromkeys("abcd", 10))
    give_to_user(user_folder)
    mlflow_run = as_user(*AS_IT_IS, "run", ".")
    grid = {**SMALL, "data": "photos", "increments": "2,2", "method": "finetune,joint"}
    run_project(mlflow_run, "sweep", out="sweep", **grid)
    run_project(mlflow_run, "compare", runs="sweep")
    assert_sweep_and_comparison(user_folder)

    (cell,) = Path("sweep").glob("finetune-*")
    run_project(mlflow_run, "update", run=cell, joint_update="now", gate="false")
    assert len(Run.open(cell).results.tasks) == 3
    assert owners(user_folder) == {USER}


@pytest.fixture
def git_url(tmp_path):
    """The project on a git server. MLflow would take a file:// URL for a folder."""
    repository = tmp_path / "recil.git"
    copy_project(repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "The project"]):
        subprocess.run(["git", *words], cwd=repository, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--listen=127.0.0.1", f"--port={port}", f"--base-path={tmp_path}", "--export-all"]
    # Its own program, since `git daemon` would leave that running when it is terminated.
    programs = subprocess.check_output(["git", "--exec-path"], text=True).strip()
    command = [Path(programs, "git-daemon"), "--verbose", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        server.stderr.readline()  # it is listening
        yield f"git://127.0.0.1:{port}/recil.git"
        server.terminate()


@pytest.mark.container
def test_from_a_git_url_the_results_reach_mlflow(user_folder, git_url):
    photos = write_photos(Path("photos"), dict.fromkeys("ab", 10))
    give_to_user(user_folder)
    mlflow_run = as_user(*AS_IT_IS, "run", git_url)

    done = run_project(mlflow_run, "custom", increments="2,2", **CHEAP)

    assert "the container lacks your folder" in done.stderr
    client, (run,) = finished_runs(user_folder)
    assert len(client.get_metric_history(run.info.run_id, "accuracy/top1")) == 2
    assert "model.onnx" in [file.path for file in client.list_artifacts(run.info.run_id)]
    assert client.search_logged_models(["0"]) == []  # its files would have stayed in the container

    # The backend has the user's folder, and gives back what Docker has made there as root.
    told = run_as_told(mlflow_run, "custom", data=photos, increments=2, **CHEAP)
    assert told.endswith("--backend recil")
    assert owners(user_folder) == {USER}


@pytest.mark.container
def test_mlflows_container_runs_on_what_the_user_mounts(photos, user_folder):
    copy_project(user_folder)
    give_to_user(user_folder)
    mounted = shutil.copytree(photos, user_folder / "unseen" / "photos")
    flags = ["-A", f"volume={mounted}:/photos"]
    run_project(as_user(*QUOTING, "run", "."), "custom", *flags, data="/photos", **CHEAP)
    _, (run,) = finished_runs(user_folder)
    assert run.data.metrics["data/classes"] == 6


@pytest.mark.container
@pytest.mark.skipif(os.getuid() != 0, reason="only root can give photos to a group")
def test_the_backend_takes_photos_that_only_a_group_may_read(user_folder):
    copy_project(user_folder)
    give_to_user(user_folder)
    with TemporaryDirectory() as share:
        photos = write_photos(Path(share, "photos"), dict.fromkeys("ab", 10))
        for path in (Path(share), *Path(share).rglob("*")):
            os.chown(path, 0, PHOTO_GROUP)
            path.chmod(0o750 if path.is_dir() else 0o640)
        run_as_told(as_user(*AS_IT_IS, "run", "."), "custom", data=photos, increments=2, **CHEAP)
    assert len(list(user_folder.glob(".recil/runs/*/model.onnx"))) == 1
    assert len(list(user_folder.glob("mlruns/0/*/artifacts/model.onnx"))) == 1
    assert owners(user_folder) == {USER}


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


@pytest.mark.container
def test_the_container_runs_the_hosts_code():
    where = "import recil; print(recil.__file__)"
    printed = call("recil", "docker", "exec", "python", "-c", where).stdout
    assert printed == "/host-code/recil/__init__.py\n"


@pytest.mark.container
def test_ctrl_c_lets_the_run_in_the_container_save_itself(photos):
    options = {**CHEAP, "data": photos, "increments": "1...", "epoch_scale": 0.5, "out": "run"}
    command = [BIN / "recil", "docker", "run", "custom"]
    command += [f"--{name}={value}" for name, value in options.items()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("Task  0")
        process.send_signal(signal.SIGINT)
        process.stdout.read()
    assert process.returncode == 130
    assert Run.open(Path("run")).results.status == "interrupted"
