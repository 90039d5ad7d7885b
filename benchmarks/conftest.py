import subprocess
from functools import cache

import pytest

from benchmarks.learner import ingest
from benchmarks.protocol import write_photos
from benchmarks.ratios import FIGURES, report
from recil.files import absolute
from recil.host import home_folder


def pytest_addoption(parser):
    parser.addoption("--photos", type=absolute, help="real photos, in train and val folders")


@pytest.fixture(scope="session", autouse=True)
def downloads(tmp_path_factory):
    """The user's downloads folder. Everything else that recil stores goes to temporary folders."""
    user_downloads = home_folder("downloads")
    folder = tmp_path_factory.mktemp("session")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        use_home(patch, folder, user_downloads)
        yield user_downloads


@pytest.fixture(autouse=True)
def temporary_home(tmp_path, monkeypatch, downloads):
    use_home(monkeypatch, tmp_path, downloads)


def use_home(patch, folder, downloads):
    (folder / "home").mkdir()
    (folder / "home/downloads").symlink_to(downloads)
    patch.setenv("RECIL_HOME", str(folder / "home"))


@pytest.fixture(scope="session")
def real_photos(request):
    folder = request.config.getoption("--photos")
    if not folder:
        pytest.skip("it needs --photos")
    return folder


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The environment in which `python -m recil` is release 0ee7749."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", "0ee7749", "src"], capture_output=True)
    if archive.returncode:
        pytest.skip("it needs the repository's history")
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder / "src")}


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A function that returns the protocol's photos for a key of `PHOTO_KINDS`, as a folder."""
    return cache(lambda kind: write_photos(tmp_path_factory.mktemp("photos"), kind))


@pytest.fixture(scope="session")
def image_set(photos, tmp_path_factory):
    return ingest(photos("small"), tmp_path_factory.mktemp("store"))


@pytest.fixture
def rate(benchmark):
    """A function that times `work` and records its rate. `work` returns how many units it did."""

    def measure(name, work, unit="images", **rounds):
        count = benchmark.pedantic(work, **rounds)
        units_per_s = count / benchmark.stats["mean"]
        benchmark.extra_info[f"{unit}/s"] = units_per_s
        FIGURES[name] = (units_per_s, f"{unit}/s")

    return measure


def pytest_terminal_summary(terminalreporter):
    for line in report():
        terminalreporter.write_line(line)
