"""What the launcher asks of Docker. tests/test_project.py runs real containers."""

import os
from pathlib import Path
from unittest.mock import MagicMock

import mlflow.projects
import pytest
from docker.errors import ImageNotFound
from mlflow import MlflowClient
from mlflow.exceptions import ExecutionException

from recil.cli.main import main
from recil.container.launcher import IMAGE, container_options
from recil.container.plan import ContainerPlan
from tests.support.commands import CHECKOUT

DOCKER = {"ServerVersion": "27.1", "SecurityOptions": ["name=seccomp,profile=builtin"]}
PODMAN = {"ServerVersion": "5.2", "SecurityOptions": ["name=rootless"], "BuildahVersion": "1.37"}
WITH_GPUS = ContainerPlan([], {}, Path("/work"), with_gpus=True, artifact_folders=[])


@pytest.fixture
def engine(monkeypatch):
    """A stand-in for the SDK's client, whose containers print two lines and succeed."""
    client = MagicMock()
    client.info.return_value = DOCKER
    container = client.containers.create.return_value
    container.attach.return_value = [(b"a result\n", None), (None, b"a warning\n")]
    container.wait.return_value = {"StatusCode": 0}
    monkeypatch.setattr("docker.from_env", lambda: client)
    monkeypatch.setattr("recil.cli.exit_status._interrupt_once_on", lambda *signals: None)
    return client


def run_with_backend(parameters=None, docker_args=None):
    mlflow.projects.run(
        str(CHECKOUT), "exp4", parameters=parameters, docker_args=docker_args, backend="recil"
    )


def last_run():
    return MlflowClient().search_runs(["0"], max_results=1)[0]


def test_the_backend_gives_the_container_what_the_run_needs(
    engine, tmp_path, tmp_path_factory, session_folder, monkeypatch, capfd
):
    data = tmp_path_factory.mktemp("elsewhere") / "my photos, $(new) it's"
    data.mkdir()
    monkeypatch.setenv("RECIL_METER_PASSWORD", "hunter 2")

    run_with_backend({"data": str(data)}, {"cpus": "1.5", "volume": "/a:/b"})

    (image, command), options = engine.containers.create.call_args
    assert image == IMAGE
    assert command == ["recil", "run", "exp4", "--data", str(data)]
    read_only = {mount["Source"]: mount["ReadOnly"] for mount in options["mounts"]}
    assert read_only[str(data)]
    assert read_only[str(CHECKOUT / "src/recil")]
    assert not read_only[str(session_folder)]  # it has the store and its artifacts
    assert options["user"] == f"{os.getuid()}:{os.getgid()}"
    assert options["working_dir"] == str(tmp_path)
    assert options["network_mode"] == "host"
    assert options["nano_cpus"] == 1_500_000_000
    assert options["volumes"] == ["/a:/b"]
    assert options["security_opt"] == ["label=disable"]  # or SELinux hides the mounts

    run = last_run()
    variables = options["environment"]
    assert variables["MLFLOW_TRACKING_URI"] == f"sqlite:///{session_folder}/mlflow.db"
    assert variables["MLFLOW_RUN_ID"] == run.info.run_id
    assert variables["RECIL_METER_PASSWORD"] == "hunter 2"
    assert "hunter" not in capfd.readouterr().err
    assert run.info.status == "FINISHED"
    assert list(run.data.params) == ["data"]


def test_the_backend_passes_a_failure_on(engine):
    engine.containers.create.return_value.wait.return_value = {"StatusCode": 2}
    with pytest.raises(ExecutionException, match="failed"):
        run_with_backend()
    assert last_run().info.status == "FAILED"
    engine.containers.create.return_value.remove.assert_called_once()


def test_a_flag_that_the_backend_lacks_is_refused(engine, capfd):
    with pytest.raises(ExecutionException):
        run_with_backend(docker_args={"privileged": True})
    assert "does not take -A privileged" in capfd.readouterr().err
    engine.containers.create.assert_not_called()


def test_recil_docker_makes_the_output_folder_and_keeps_the_streams_apart(engine, capfd):
    assert main(["docker", "run", "exp4", "--out", "runs/first"]) == 0
    assert Path("runs/first").is_dir()  # or Docker would make it as root
    printed = capfd.readouterr()
    assert printed.out == "a result\n"
    assert printed.err == "a warning\n"


def test_a_missing_image_is_not_pulled(engine, capsys):
    engine.images.get.side_effect = ImageNotFound("no such image")
    assert main(["docker", "run", "exp4"]) == 2
    assert "recil docker build" in capsys.readouterr().err
    engine.containers.create.assert_not_called()


def test_docker_gets_all_gpus_and_the_users_groups(monkeypatch):
    monkeypatch.setattr(os, "getgroups", lambda: [27, 4711])
    options = container_options(WITH_GPUS, DOCKER)
    assert options["group_add"] == ["27", "4711"]
    assert options["device_requests"][0]["Count"] == -1


def test_rootless_podman_maps_root_to_the_user():
    options = container_options(WITH_GPUS, PODMAN)
    assert options["user"] == "0:0"
    assert options["group_add"] == ["keep-groups"]
    assert options["device_requests"][0]["DeviceIDs"] == ["nvidia.com/gpu=all"]
