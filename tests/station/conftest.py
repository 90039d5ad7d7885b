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
