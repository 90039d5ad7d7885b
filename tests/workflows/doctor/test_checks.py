from types import SimpleNamespace

import pytest
from docker.errors import DockerException

from recil.cli.main import main
from tests.support.commands import refusing_url
from tests.support.fake_plug import FakePlug


@pytest.fixture
def doctor(monkeypatch, capsys):
    def no_docker():
        raise DockerException("no socket")

    def call(*arguments):
        status = main(["doctor", *map(str, arguments)])
        lines = capsys.readouterr().out.splitlines()
        return status, {
            tuple(line.split()[:2]): lines[at : at + 2] for at, line in enumerate(lines)
        }

    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("docker.from_env", no_docker)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=50e9))
    return call


def test_a_machine_that_is_ready(doctor, photos, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with FakePlug(1) as plug:
        status, found = doctor("--data", photos, "--meter", plug.url, "--device", "cpu")
    assert status == 0
    assert {("ok", topic) for topic in ("device", "meter", "store", "data", "disk")} <= found.keys()
    assert "100.0 W" in found["ok", "meter"][0]
    assert "Start Docker" in found["warning", "docker"][1]
    assert not (tmp_path / "mlflow.db").exists()


def test_every_fault_is_reported_with_its_remedy(doctor, photos, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("recil.training.device.host_gpu_names", lambda: ["GTX 1070"])
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=1e8))
    with refusing_url() as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        status, found = doctor("exp4", "--data", photos, "--meter", url)
    assert status == 1
    for level, topic, remedy in (
        ("fault", "device", "--device cpu"),
        ("fault", "meter", "--meter estimate"),
        ("warning", "store", "MLFLOW_TRACKING_URI"),
        ("fault", "data", "--truncate true"),
        ("fault", "disk", "larger disk"),
    ):
        assert remedy in found[level, topic][1]
