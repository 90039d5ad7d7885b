import json
import os
from pathlib import Path

import pytest
from mlflow import MlflowClient

from recil.cli.docker import read_command_line
from recil.cli.main import overview
from recil.workflows.container.needs import IMAGE, plan_container
from tests.support.commands import CHECKOUT, call, parameters
from tests.support.runs import small_run


def container_for(words):
    return plan_container(read_command_line(overview, words), rootless_docker=False)


def mounts(*options):
    plan = container_for(["recil", "run", "exp4", *options])
    return {mount.target: "ro" if mount.read_only else "rw" for mount in plan.mounts}


@pytest.fixture
def elsewhere(tmp_path_factory):
    return tmp_path_factory.mktemp("elsewhere")


def test_what_the_settings_file_names_is_mounted(elsewhere):
    (elsewhere / "photos").mkdir()
    (elsewhere / "own.py").touch()
    (elsewhere / "run.yaml").write_text("data: photos\nout: runs/one\nmethod: own.py:Own\n")
    found = mounts("--config", str(elsewhere / "run.yaml"))
    assert {path.name: mode for path, mode in found.items() if elsewhere in path.parents} == {
        "run.yaml": "ro",
        "photos": "ro",
        "own.py": "ro",
        "one": "rw",
    }
    assert (elsewhere / "runs/one").is_dir()


def test_every_value_of_a_sweep_is_mounted(elsewhere):
    for name in "abc":
        (elsewhere / name).mkdir()
    (elsewhere / "own.py").touch()
    words = ["--data", f"{elsewhere}/a,{elsewhere}/b", "--grid", f"method={elsewhere}/own.py:X,der"]
    plan = container_for(["recil", "sweep", *words, "--grid", "seed=1,2"])
    targets = [mount.target for mount in plan.mounts if elsewhere in mount.target.parents]
    assert [target.name for target in targets] == ["a", "b", "own.py"]


def test_the_routine_gets_its_photos_and_may_write_to_its_run(elsewhere, photos):
    run = small_run(photos, [2], out=elsewhere / "run")
    (elsewhere / "new").mkdir()
    (elsewhere / "parts.csv").touch()

    def modes(*words):
        plan = container_for(["recil", *map(str, words)])
        own = [mount for mount in plan.mounts if elsewhere in mount.target.parents]
        return {mount.target.name: "ro" if mount.read_only else "rw" for mount in own}

    new, page = elsewhere / "new", elsewhere / "pages/new.html"
    assert modes("update", run.folder, "--data", new) == {"run": "rw", "new": "ro"}
    assert modes("predict", run.folder, "--top", 1, new) == {"run": "rw", "new": "ro"}
    assert modes("predict", run.folder / "model.onnx", new) == {"model.onnx": "ro", "new": "ro"}
    found = modes("inspect", new, "--metadata", elsewhere / "parts.csv", "--out", page)
    assert found == {"new": "ro", "parts.csv": "ro", "pages": "rw"}


def test_a_link_is_mounted_with_its_target(elsewhere, monkeypatch):
    (elsewhere / "disk").mkdir()
    (elsewhere / "link").symlink_to("disk")
    monkeypatch.setenv("RECIL_DATA", str(elsewhere / "link"))
    assert {elsewhere / "link", elsewhere / "disk"} <= mounts().keys()


def test_photos_beside_the_store_are_read_only(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    (tmp_path / "photos").mkdir()
    found = mounts("--data", "photos")
    assert (found[tmp_path], found[tmp_path / "photos"]) == ("rw", "ro")


def test_an_experiments_own_artifact_folder_is_mounted(elsewhere, monkeypatch):
    MlflowClient().create_experiment("far", (elsewhere / "far away").as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "far")
    assert mounts()[elsewhere / "far away"] == "rw"


def test_missing_data_is_not_made(elsewhere):
    assert elsewhere / "absent" not in mounts(f"--data={elsewhere}/absent")
    assert not (elsewhere / "absent").exists()


def test_the_gpu_is_passed_unless_cpu_was_asked_for(monkeypatch):
    monkeypatch.setattr("recil.workflows.container.needs.which", lambda program: program)
    assert container_for(["recil", "run", "exp4"]).with_gpus
    assert not container_for(["recil", "run", "exp4", "--device", "cpu"]).with_gpus


# Stands in for Docker's SDK, of which `mlflow run` needs only the image's name.
FAKE_SDK = f"""
from unittest.mock import Mock
from_env = Mock()
from_env().images.get.return_value = Mock(id="1", tags=["{IMAGE}:latest"])
"""
FAKE_CLIENT = """#!/usr/bin/env python3
import json, os, sys
if sys.argv[1] == "run":
    with open(os.environ["CALLS"], "a") as calls:
        print(json.dumps({"words": sys.argv[1:], "environment": dict(os.environ)}), file=calls)
"""


def test_mlflows_own_line_is_completed_and_run_once(tmp_path, elsewhere, monkeypatch):
    """The hook rests on how MLflow pastes its line together, so this runs the real `mlflow run`."""
    (elsewhere / "docker.py").write_text(FAKE_SDK)
    (elsewhere / "docker").write_text(FAKE_CLIENT)
    (elsewhere / "docker").chmod(0o755)
    data = elsewhere / "my photos, $(new) it's"
    data.mkdir()
    study = tmp_path / "a study"
    study.mkdir()
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    environment = {
        **os.environ,
        "PATH": f"{elsewhere}:{os.environ['PATH']}",
        "PYTHONPATH": str(elsewhere),
        "CALLS": str(tmp_path / "calls"),
        "RECIL_METER_PASSWORD": "hunter 2",
    }
    typed = ["run", CHECKOUT, "-e", "exp4", "-A", "cpus=1", *parameters(data=data)]
    done = call("mlflow", *typed, env=environment, cwd=study)
    assert done.returncode == 0, done.stderr

    (docker,) = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    words, line = docker["words"], " ".join(docker["words"])
    assert words[-6:] == [f"{IMAGE}:latest", "recil", "run", "exp4", "--data", str(data)]
    assert f'--mount=type=bind,"source={data}","target={data}",readonly=1' in words
    assert f"--mount=type=bind,source={study},target={study},readonly=0" in words
    for expected in (f"--user {os.getuid()}:", f"--workdir {study}", "--network host", "--cpus 1"):
        assert expected in line
    assert docker["environment"]["MLFLOW_TRACKING_URI"] == f"sqlite:///{study}/mlflow.db"
    assert "--env=RECIL_METER_PASSWORD" in words
    assert "hunter" not in line + done.stderr
    (artifacts,) = (word for word in words if word.startswith("--volume="))
    assert Path(artifacts.split(":")[1]).is_dir()


def test_folders_that_links_in_the_data_lead_to_are_mounted(elsewhere):
    for name in ("data/b", "disk/a", "camera"):
        (elsewhere / name).mkdir(parents=True)
    (elsewhere / "camera/1.jpg").touch()
    (elsewhere / "data/a").symlink_to("../disk/a")
    (elsewhere / "data/b/1.jpg").symlink_to(elsewhere / "camera/1.jpg")
    found = mounts("--data", str(elsewhere / "data"))
    assert (found[elsewhere / "disk/a"], found[elsewhere / "camera"]) == ("ro", "ro")


def test_resume_gets_the_runs_own_folder_data_and_store(
    photos, elsewhere, session_folder, monkeypatch
):
    run = small_run(photos, [2], out=elsewhere / "run")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    plan = container_for(["recil", "resume", "--device", "cpu", str(run.folder)])
    found = {mount.target: mount.read_only for mount in plan.mounts}
    assert (found[run.folder], found[session_folder], found[photos]) == (False, False, True)


def test_the_photos_that_learn_names_are_mounted(elsewhere):
    plan = container_for(["recil", "learn", str(elsewhere)])
    assert [mount.read_only for mount in plan.mounts if mount.target == elsewhere] == [True]


def test_a_bare_switch_does_not_hide_the_name_after_it(elsewhere):
    plan = container_for(["recil", "--quiet", "learn", "--dry-run", str(elsewhere)])
    assert elsewhere in [mount.target for mount in plan.mounts]


def test_the_launcher_imports_only_what_mlflow_brings(photos):
    """It runs on a host that may have nothing but MLflow."""
    program = f"""
import sys
from recil.cli.mlflow_hook import overview, plan_container, read_command_line
for words in (["sweep", "--seed", "1,2"], ["learn", {str(photos)!r}]):
    plan_container(read_command_line(overview, ["recil", *words]), False)
print(*sys.modules)
"""
    imported = set(call("python", "-c", program).stdout.split())
    assert "click" in imported
    assert not imported & {"rich", "torch", "filelock", "psutil", "onnxruntime", "pillow_heif"}


def test_another_programs_data_and_output_are_mounted(elsewhere, photos):
    plan = container_for(["python", "my.py", "--data", str(photos), f"--out={elsewhere}/a=b"])
    found = {mount.target: mount.read_only for mount in plan.mounts}
    assert (found[photos], found[elsewhere / "a=b"]) == (True, False)
