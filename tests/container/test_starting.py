"""The real `mlflow run`, with a stand-in for Docker that notes what it is asked."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

from recil.cli.docker import read_command_line
from recil.cli.main import overview
from recil.container import plain
from recil.container.needs import IMAGE
from recil.errors import InputError
from tests.support.commands import CHECKOUT, call, parameters, refusing_url
from tests.support.quoting import AS_IT_IS, QUOTING

# Of Docker's SDK, `mlflow run` needs only the image's name.
FAKE_SDK = f"""
from unittest.mock import Mock
from_env = Mock()
from_env().images.get.return_value = Mock(id="1", tags=["{IMAGE}"])
"""
FAKE_CLIENT = f"""#!{sys.executable}
import json, os, sys
if sys.argv[1] == "run":
    with open(os.environ["CALLS"], "a") as calls:
        print(json.dumps({{"words": sys.argv[1:], "environment": dict(os.environ)}}), file=calls)
    sys.exit(int(os.environ.get("STATUS", 0)))
print(os.environ["INFO"])
"""
DOCKER = {"ServerVersion": "27.1", "SecurityOptions": ["name=seccomp,profile=builtin"]}
PODMAN = {"host": {"security": {"rootless": True}}, "version": {"Version": "5.2"}}


@pytest.fixture
def start(tmp_path, tmp_path_factory, monkeypatch):
    """Return a function that gives the finished `mlflow run`, and its one `docker run`."""
    fakes = tmp_path_factory.mktemp("fakes")
    (fakes / "docker.py").write_text(FAKE_SDK)
    (fakes / "docker").write_text(FAKE_CLIENT)
    (fakes / "docker").chmod(0o755)
    (tmp_path / "a study").mkdir()
    monkeypatch.delenv("MLFLOW_TRACKING_URI")

    def mlflow_run(mlflow, *words, info=DOCKER, folder="a study", **variables):
        variables |= {"PATH": f"{fakes}:{os.environ['PATH']}", "PYTHONPATH": str(fakes)}
        variables |= {"CALLS": str(tmp_path / "calls"), "INFO": json.dumps(info)}
        done = call(*mlflow, "run", CHECKOUT, *words, env=os.environ | variables, cwd=folder)
        assert (tmp_path / "calls").exists(), done.stderr
        (docker,) = map(json.loads, (tmp_path / "calls").read_text().splitlines())
        return done, docker

    return mlflow_run


@pytest.mark.publishes
@pytest.mark.parametrize(
    ("mlflow", "route"),
    [(AS_IT_IS, []), (QUOTING, ["--backend", "recil"])],
    ids=["short", "backend"],
)
def test_the_container_gets_what_the_run_needs(mlflow, route, start, tmp_path, tmp_path_factory):
    (data := tmp_path_factory.mktemp("elsewhere") / "my photos, $(new) it's").mkdir()
    typed = ["-e", "exp4", "-A", "cpus=1", *parameters(data=data), *route]
    done, docker = start(mlflow, *typed, RECIL_METER_PASSWORD="hunter 2")
    assert done.returncode == 0, done.stderr

    words, line, study = docker["words"], " ".join(docker["words"]), tmp_path / "a study"
    assert words[-6:] == [IMAGE, "recil", "run", "exp4", "--data", str(data)]
    assert f'--mount=type=bind,"source={data}","target={data}",readonly' in words
    assert f"--mount=type=bind,source={study},target={study}" in words
    for expected in (f"--user {os.getuid()}:", f"--workdir {study}", "--network host", "--cpus 1"):
        assert expected in line
    assert docker["environment"]["MLFLOW_TRACKING_URI"] == f"sqlite:///{study}/mlflow.db"
    assert {"--env=RECIL_METER_PASSWORD", "--env=MLFLOW_RUN_ID"} <= {*words}
    assert "--security-opt=label=disable" in words  # or SELinux hides the mounts
    assert "hunter" not in line + done.stderr and "PLAIN" not in line
    (artifacts,) = (word for word in words if word.startswith("--volume="))
    assert Path(artifacts.split(":")[1]).is_dir()
    (run,) = MlflowClient(f"sqlite:///{study}/mlflow.db").search_runs(["0"])
    assert (run.info.status, [*run.data.params]) == ("FINISHED", ["data"])


@pytest.mark.publishes
@pytest.mark.slow
def test_the_shortcut_is_an_empty_volume_once_it_is_quoted(start):
    done, docker = start(QUOTING, "-e", "exp4")
    *_, volume, _ = docker["words"][: docker["words"].index("-e") + 1]
    assert (done.returncode, volume[:8], ":" in volume) == (0, "/unused ", False)
    assert docker["words"][-5:] == ["RECIL_PLAIN_CONTAINER=1", IMAGE, "recil", "run", "exp4"]


@pytest.mark.publishes
@pytest.mark.slow
def test_the_backend_knows_podman_and_passes_a_failure_on(start, tmp_path):
    done, docker = start(AS_IT_IS, "-e", "exp4", "--backend", "recil", info=PODMAN, STATUS="2")
    assert "--user 0:0" in " ".join(docker["words"])
    assert "--group-add=keep-groups" in docker["words"]
    (run,) = MlflowClient(f"sqlite:///{tmp_path}/a study/mlflow.db").search_runs(["0"])
    assert (done.returncode, run.info.status) == (1, "FAILED")


@pytest.mark.publishes
def test_an_old_python_is_named(tmp_path):
    (old := tmp_path / "python").write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo Python 3.10.12\n'
    )
    old.chmod(0o755)
    script = f"bash '{CHECKOUT}/scripts/start-container.sh' line; exit $?"
    done = subprocess.run([old, "-c", script], executable="bash", capture_output=True, text=True)
    assert (done.returncode, "Python 3.10.12, and recil needs 3.11" in done.stderr) == (2, True)


def enter_plain(*words):
    return plain.enter_plain_container(read_command_line(overview, ["recil", *words]), words)


@pytest.mark.publishes
def test_a_plain_container_goes_on_only_with_all_that_the_run_needs(photos, monkeypatch):
    monkeypatch.setattr(plain, "has_nvidia_card", lambda: False)
    monkeypatch.setattr(Path, "is_mount", lambda path: False)
    assert "kept only if --out" in enter_plain("learn", "--data", str(photos))
    with refusing_url() as url:
        for words, lacking, options in (
            (["run", "exp4", "--data", "it's"], "it's", """-e exp4 -P 'data=it'"'"'s'"""),
            (["run", "exp1", "--data", "invar100"], "InVar-100", "-e exp1 -P data=invar100"),
            (["run", "exp4", "--config", "a.yaml"], "a.yaml", "-e exp4 -P config=a.yaml"),
            (["run", "exp4", "--out", "/tmp/a"], "/tmp/a", "-e exp4 -P out=/tmp/a"),
            (["run", "exp4", "--meter", url], "network", f"-e exp4 -P meter={url}"),
            (
                ["update", "one", "--dry_run", "true"],
                "folders",
                "-e update -P run=one -P dry_run=true",
            ),
        ):
            with pytest.raises(InputError, match=lacking) as error:
                enter_plain(*words)
            assert f"Type: mlflow run . {options} --backend recil\n" in error.value.remedy


def test_a_plain_container_does_not_pass_over_the_gpu(monkeypatch):
    monkeypatch.setattr(plain, "has_nvidia_card", lambda: True)
    monkeypatch.setattr(plain, "_GPU_CONTROL", Path("absent"))
    with pytest.raises(InputError, match="without the GPU"):
        enter_plain("run", "exp4")
    assert "--backend recil" in enter_plain("run", "exp4", "--device", "cpu")
