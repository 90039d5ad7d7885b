import atexit
import gc
import logging
import os

import pytest
from hypothesis import settings

from tests.support.photos import write_photos

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"  # read once, as the hub is imported
# The networks here are too small to gain from threads, which crawl on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"
# The libraries make a million lasting objects, and looking through them again takes seconds.
gc.set_threshold(100_000)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()
    atexit.register(gc.unfreeze)  # or extension modules report their objects as leaked


def isolate(patch, folder):
    """Keep a test away from the user's home, store and plug."""
    for name in list(os.environ):
        if name.startswith(("RECIL_", "MLFLOW_")) and name != "MLFLOW_DISABLE_TELEMETRY":
            patch.delenv(name)
    patch.setenv("RECIL_HOME", str(folder / "home"))
    patch.chdir(folder)


@pytest.fixture(scope="session", autouse=True)
def session_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("session")
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, folder)
        # One store for all, since making one takes seconds.
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        patch.setattr("recil.recording.bookkeeping.can_plot", lambda: False)
        # Other tests keep the machine busy, for which a baseline would wait.
        patch.setattr("recil.energy.baseline.LoadSinceStart.busy_part", lambda _: None)
        patch.setattr(os, "fsync", lambda descriptor: None)  # it matters only in a power cut
        yield folder


@pytest.fixture(autouse=True)
def own_folder(session_folder, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{session_folder}/mlflow.db")


@pytest.fixture(scope="session")
def photos(session_folder):
    """Six classes of ten photos, which a tiny network tells apart in a few steps."""
    return write_photos(session_folder / "my photos", dict.fromkeys("abcdef", 10))


@pytest.fixture(autouse=True)
def only_what_is_marked(request, monkeypatch):
    """Leave out the slow steps of a run in this process, unless the test is marked for them."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if "publishes" not in marks:
        monkeypatch.setattr("recil.publishing.publisher.Publisher._can_publish", lambda *_: False)
    if "plots" in marks:
        monkeypatch.setattr("recil.recording.bookkeeping.can_plot", lambda: True)
    if "rehearses" not in marks:
        monkeypatch.setattr(
            "recil.experiments.pipeline.ExperimentPipeline.rehearse", lambda _: None
        )


@pytest.fixture
def logged(caplog):
    """Return a function that gives what recil has logged since its last call."""
    caplog.set_level(logging.INFO, "recil")

    def read():
        text = "\n".join(caplog.messages)
        caplog.clear()
        return text

    return read
