from functools import cache

import pytest

from benchmarks.learner import ingest
from benchmarks.protocol import write_photos
from benchmarks.ratios import FIGURES, report


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("RECIL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """The folder of a kind of photo."""
    return cache(lambda kind: write_photos(tmp_path_factory.mktemp("photos"), kind))


@pytest.fixture(scope="session")
def image_set(photos, tmp_path_factory):
    return ingest(photos("small"), tmp_path_factory.mktemp("store"))


@pytest.fixture
def rate(benchmark):
    """Times `work`, which returns how many units it did, and notes its units a second."""

    def measure(name, work, unit="images", **rounds):
        count = benchmark.pedantic(work, **rounds)
        per_s = benchmark.extra_info[f"{unit}/s"] = count / benchmark.stats["mean"]
        FIGURES[name] = (per_s, f"{unit}/s")

    return measure


def pytest_terminal_summary(terminalreporter):
    for line in report():
        terminalreporter.write_line(line)
