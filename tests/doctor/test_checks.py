from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from docker.errors import DockerException

from recil.cli.main import main
from recil.doctor.gpu_trial import MAX_LOSS_GAP, SHORT_TRIAL, check_training, loss_gap, trial_run
from tests.support.commands import refusing_url
from tests.support.fake_gpu import FakeGpus
from tests.support.fake_plug import FakePlug


class ReportLine(NamedTuple):
    text: str
    next_line: str  # the remedy, if there is one


@pytest.fixture
def doctor(monkeypatch, capsys):
    """Return a function that runs the doctor, and gives its status and lines by level and topic."""

    def no_docker(*_):
        raise DockerException("no engine")

    def call(*arguments):
        status = main(["doctor", *map(str, arguments)])
        lines = capsys.readouterr().out.splitlines()
        report = {}
        for line, next_line in pairwise(lines):
            level_and_topic = tuple(line.split()[:2])
            report[level_and_topic] = ReportLine(line, next_line)
        return status, report

    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("docker.from_env", no_docker)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=50e9))
    return call


def test_a_machine_that_is_ready(doctor, photos, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with FakePlug(1) as plug:
        status, report = doctor("--data", photos, "--meter", plug.url, "--device", "cpu")
    assert status == 0
    for topic in ("device", "meter", "store", "data", "disk"):
        assert ("ok", topic) in report
    assert "100.0 W" in report["ok", "meter"].text
    assert "Start Docker" in report["warning", "docker"].next_line
    assert not (tmp_path / "mlflow.db").exists()


def test_every_fault_is_reported_with_its_remedy(doctor, photos, monkeypatch):
    FakeGpus(monkeypatch).in_torch(is_available=lambda: False)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=1e8))
    with refusing_url() as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        status, report = doctor("exp4", "--data", photos, "--meter", url)
    assert status == 1
    for level, topic, remedy in (
        ("fault", "device", "--device cpu"),
        ("fault", "meter", "--meter estimate"),
        ("warning", "store", "MLFLOW_TRACKING_URI"),
        ("fault", "data", "--truncate true"),
        ("fault", "disk", "larger disk"),
    ):
        assert remedy in report[level, topic].next_line


def test_the_gpus_report_has_the_versions_also_when_the_gpu_is_unusable(doctor, monkeypatch):
    FakeGpus(monkeypatch).in_torch(is_available=lambda: False)
    status, report = doctor("--test-gpu")
    assert "CUDA 13.0, driver 570.86.15" in report["ok", "gpu"].text
    assert "driver 580" in report["fault", "gpu"].next_line
    assert status == 1


@pytest.mark.slow
def test_the_gpus_trial_passes_other_rounding_and_notices_a_wrong_step(tmp_path):
    reference_trial, fast_trial, graph_trial = check_training("cpu")
    assert reference_trial.level == "ok"
    assert fast_trial.level == "ok"
    assert graph_trial.level == "fault"  # the CPU has compared single kernels with themselves
    assert "no graph was replayed" in graph_trial.text

    options = SHORT_TRIAL | {"device": "cpu", "method": "icarl"}
    reference = trial_run(tmp_path, **options, engine="reference")
    fast = trial_run(tmp_path, **options)
    options["lr"] /= 2
    with_half_the_rate = trial_run(tmp_path, **options)
    assert loss_gap(fast, reference) < MAX_LOSS_GAP
    assert loss_gap(with_half_the_rate, reference) > MAX_LOSS_GAP
