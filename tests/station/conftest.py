import os
import shutil
from unittest.mock import patch

import pytest

from tests.support.runs import small_learn
from tests.support.station import RUN, shoot


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """The folder of a run of the classes a, b and c. No test may change it."""
    folder = tmp_path_factory.mktemp("line")
    for name in "abc":
        shoot(name, range(20), folder=folder / "data")
    with patch("recil.publishing.publisher.Publisher._can_publish", lambda *_: False):
        return small_learn(folder / "data", out=folder / "run").folder


@pytest.fixture
def run(learned):
    """A copy of that run for one test."""
    return shutil.copytree(learned, RUN.absolute())


@pytest.fixture
def without_mlflow_and_plots(tmp_path, monkeypatch):
    """Hide both packages from subprocesses, as recil-station does. That saves seconds a job."""
    folder = tmp_path / "site"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(mlflow=None, matplotlib=None)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
