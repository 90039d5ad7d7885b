from types import SimpleNamespace

import pytest

from recil.cli.main import main
from recil.doctor.gpu_trial import MOST_LOSS_GAP, SHORT, loss_gap, trial_run, try_training
from tests.support.commands import refusing_url
from tests.support.fake_gpu import FakeGpus
from tests.support.fake_plug import FakePlug


@pytest.fixture
def doctor(monkeypatch, capsys):
    def no_docker(*_):
        raise FileNotFoundError("docker")

    def call(*arguments):
        status = main(["doctor", *map(str, arguments)])
        lines = capsys.readouterr().out.splitlines()
        return status, {
            tuple(line.split()[:2]): lines[at : at + 2] for at, line in enumerate(lines)
        }

    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("recil.container.engine._docker", no_docker)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=50e9))
    return call


@pytest.mark.publishes
@pytest.mark.rehearses
def test_a_machine_that_is_ready(doctor, photos, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with FakePlug(1) as plug:
        status, found = doctor("--data", photos, "--meter", plug.url, "--device", "cpu")
    assert status == 0
    assert {("ok", topic) for topic in ("device", "meter", "store", "data", "disk")} <= found.keys()
    assert "100.0 W" in found["ok", "meter"][0]
    assert "Start Docker" in found["warning", "docker"][1]
    assert not (tmp_path / "mlflow.db").exists()


@pytest.mark.publishes
@pytest.mark.rehearses
def test_every_fault_is_reported_with_its_remedy(doctor, photos, monkeypatch):
    FakeGpus(monkeypatch).in_torch(is_available=lambda: False)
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


@pytest.mark.rehearses
def test_the_gpus_report_has_the_versions_also_when_the_gpu_is_unusable(doctor, monkeypatch):
    FakeGpus(monkeypatch).in_torch(is_available=lambda: False)
    status, found = doctor("--test-gpu")
    assert "CUDA 13.0, driver 570.86.15" in found["ok", "gpu"][0]
    assert (status, "driver 580" in found["fault", "gpu"][1]) == (1, True)


@pytest.mark.slow
def test_the_gpus_trial_passes_other_rounding_and_notices_a_wrong_step(tmp_path):
    assert [finding.level for finding in try_training("cpu")] == ["ok"] * 3
    reference, fast, slow = (
        trial_run(tmp_path, **SHORT | {"device": "cpu", "method": "icarl"} | options)
        for options in ({"engine": "reference"}, {}, {"lr": SHORT["lr"] / 2})
    )
    assert loss_gap(fast, reference) < MOST_LOSS_GAP < loss_gap(slow, reference)
