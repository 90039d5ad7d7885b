"""What users stored with a release opens, whole, and goes on as that release would have.

Only public names are used here, so that no change to recil's insides needs a change to this file.
"""

import json
import shutil
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import recil
from tests.promises.going_on import go_on, logits

HERE = Path(__file__).parent
ARCHIVE = HERE / "0ee7749.tar.xz"
with tarfile.open(ARCHIVE) as opened:
    ANSWERS = json.load(opened.extractfile("answers.json"))
# That enlarges rounding so far that the release itself gets other logits on another processor.
RETRAINED_FROM_RANDOM_WEIGHTS = ["icarl-interrupted"]


@pytest.fixture
def line(tmp_path):
    """The stored runs and their photos, in another place than they were made in."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copy(HERE / "own_methods.py", tmp_path)
    return tmp_path


def stored(folder):
    return json.loads((folder / "results.json").read_text())


def contains(now, then):
    """Whether all that was stored is still there. Later releases may add fields."""
    if isinstance(then, dict):
        kept = then.keys() - {"gate_failures"}  # its texts are those of `findings`
        return all(key in now and contains(now[key], then[key]) for key in kept)
    if isinstance(then, list):
        return len(now) >= len(then) and all(map(contains, now, then))
    return now == then


def close_to(expected):
    """Another processor rounds differently, and a few steps of training enlarge that."""
    return pytest.approx(np.array(expected), abs=0.02 * np.std(expected))


def classes_of(folder, line):
    (prediction,) = recil.predict(folder, line / "photos/a/0.png", top=10)
    return "".join(sorted(guess.name for guess in prediction.top))


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_run_answers_and_goes_on_as_its_release_would(name, line):
    folder = line / "runs" / name
    expected = ANSWERS[name]
    before = stored(folder)
    assert np.array(logits(folder)) == close_to(expected["as_stored"])

    last = go_on(folder, line).results.tasks[-1]

    if name in RETRAINED_FROM_RANDOM_WEIGHTS:
        assert np.argmax(logits(folder)[:2], 1).tolist() == [0, 1]
    else:
        assert np.array(logits(folder)) == close_to(expected["next"])
    assert last.metrics["flops/train"] == expected["flops"]
    assert before["tasks"][-1]["metrics"].keys() - {"accuracy/old"} <= last.metrics.keys()
    after = stored(folder)
    assert len(after["tasks"]) == len(before["tasks"]) + 1
    for kept in ("id", "tasks", "lost_work", "environment"):
        assert contains(after[kept], before[kept]), kept
    assert after["settings"]["method_settings"] == before["settings"]["method_settings"]


def test_a_held_back_model_can_be_released(line):
    folder = line / "runs/simplecil-held-back"
    shutil.rmtree(line / "photos/f")
    assert classes_of(folder, line) == "abcd"
    recil.update(folder, data=line / "photos", settle_seconds=0, min_accuracy=1)
    assert classes_of(folder, line) == "abcde"


@pytest.mark.parametrize("name", ["replay-held-back", "ranpac-updated"])
def test_a_stored_update_can_be_undone(name, line):
    folder = line / "runs" / name
    assert len(recil.update(folder, undo=True).run.results.tasks) == 3
    assert classes_of(folder, line) == "abcd"


@pytest.mark.slow
def test_stored_runs_can_be_compared_planned_and_explained(line):
    runs = [line / "runs" / name for name in ("podnet-finished", "own-frozen-finished")]
    assert "podnet" in recil.compare(*runs, out="report").page.read_text()
    assert recil.plan(runs[0], min_accuracy=1, cost="flops").best is not None
    assert recil.explain(runs[0], data=line / "photos", out="maps").validation_photos > 0


@pytest.mark.slow
def test_a_stored_baseline_is_used(line, monkeypatch):
    monkeypatch.setenv("RECIL_HOST", "station")
    (path,) = (line / "home/baselines").iterdir()
    baseline = json.loads(path.read_text())
    # A baseline lasts a day, and an estimate's belongs to a number of threads.
    path.write_text(json.dumps(baseline | {"measured": datetime.now(UTC).isoformat()}))
    monkeypatch.setattr("psutil.cpu_count", lambda: int(baseline["meter"].split()[0]))
    monkeypatch.setattr("recil.energy.baseline.stated_idle_w", lambda *_: None)  # as for a plug
    run = go_on(line / "runs/podnet-finished", line)
    assert run.results.tasks[-1].energy.baseline_w == baseline["watts"]
