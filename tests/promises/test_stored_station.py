"""The runs of release 238c90f go on: a station with its log, updated runs, and a stopped sweep.

Only public names are used here, so that no change to recil's insides needs a change to this file.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import recil
from tests.promises.going_on import SWEEP, go_on, logits, sweep_accuracies
from tests.promises.test_stored_runs import classes_of, close_to, contains, stored
from tests.support.photos import COLOURS, write_photo
from tests.support.serving import serving, shots

HERE = Path(__file__).parent
ARCHIVE = HERE / "238c90f.tar.xz"
with tarfile.open(ARCHIVE) as opened:
    ANSWERS = json.load(opened.extractfile("answers.json"))
KINDS = {
    "station": "classifier",
    "learn-split": "experiment",
    "learn-podnet": "experiment",
    "learn-tuned": "experiment",
    "der-interrupted": "experiment",
    "layer-lda-interrupted": "experiment",
    "searched-interrupted": "classifier",
}
INTERRUPTED = [name for name in KINDS if name.endswith("interrupted")]


@pytest.fixture
def line(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("name", sorted(KINDS.keys() - INTERRUPTED))
def test_a_run_predicts_updates_and_undoes(name, line):
    folder = line / "runs" / name
    expected = close_to(ANSWERS["runs"][name]["as_stored"])
    before = stored(folder)
    assert np.array(logits(folder)) == expected
    for shot in range(15):
        write_photo(line / f"photos/f/{shot}.png", COLOURS[5], seed=shot)

    moved = {"threshold_photos": "later"} if name == "station" else {}
    recil.update(folder, data="photos", settle_seconds=0, gate=False, **moved)

    after = stored(folder)
    assert classes_of(folder, line) == "abcdef"
    assert after["kind"] == KINDS[name]
    assert contains(after["tasks"], before["tasks"])
    assert after["settings"].keys() == before["settings"].keys()
    recil.update(folder, undo=True)
    assert np.array(logits(folder)) == expected
    recil.update(folder, undo=True)  # a task of the release
    assert len(stored(folder)["tasks"]) == len(before["tasks"]) - 1


@pytest.mark.parametrize("name", INTERRUPTED)
def test_a_run_resumes_as_its_release_would(name, line):
    folder = line / "runs" / name
    expected = ANSWERS["runs"][name]
    assert np.array(logits(folder)) == close_to(expected["as_stored"])

    results = go_on(folder, line).results

    assert results.kind == KINDS[name]
    if name == "der-interrupted":
        # Its new branch starts from random weights, so even the release's logits vary with threads.
        assert np.argmax(logits(folder)[:2], 1).tolist() == [0, 1]
    else:
        assert np.array(logits(folder)) == close_to(expected["next"])
    assert results.tasks[-1].metrics["flops/train"] == expected["flops"]


def test_a_certified_limit_stays_certified(line):
    folder = line / "runs/station"
    assert stored(folder)["tasks"][-1]["metrics"]["promise/certified"] == 1
    update = recil.update(folder, data="photos", threshold_photos="later", settle_seconds=0)
    metrics = update.run.results.tasks[-1].metrics
    assert update.changes.added_photos == {"b": 1}  # it was taught, and not yet learned
    assert metrics["promise/max_error"] == 30
    assert metrics["promise/certified"] == 1


def test_a_station_has_its_log_and_its_taught_photos(line):
    with serving(line / "runs/station", "--meter", "none") as station:
        assert contains(station.json("/review"), ANSWERS["station"]["review"])
        assert contains(station.json("/taught"), ANSWERS["station"]["taught"])
        reply = station.ask(shots(COLOURS[0], 1)[0])
        ids = [int(row["id"]) for row in station.exported()]
    assert reply["answer"] == "a"
    assert ids == [1, 2, 3, 4, 5, reply["id"]]  # the release has logged five answers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"), [("0ee7749", "ranpac-updated"), ("613d44f", "learn-updated")]
)
def test_a_run_of_format_1_is_served(release, name, tmp_path):
    with tarfile.open(HERE / f"{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (expected,) = recil.predict(f"runs/{name}", "photos/a/0.png")
    with serving(f"runs/{name}", "--meter", "none") as station:
        reply = station.ask(Path("photos/a/0.png").read_bytes())
    assert reply["top"][0]["class"] == expected.top[0].name == "a"


@pytest.mark.slow
def test_runs_of_every_release_are_compared_with_each_other(line):
    shutil.unpack_archive(HERE / "613d44f.tar.xz", "format-1", filter="data")
    shutil.unpack_archive(HERE / "0ee7749.tar.xz", "first", filter="data")
    runs = ["runs/learn-podnet", "format-1/runs/replay-updated", "first/runs/own-frozen-finished"]
    assert len(recil.compare(*runs, out="report").comparison.groups) == 3


@pytest.mark.slow
def test_an_interrupted_sweep_goes_on_in_the_same_cells(line):
    begun = {
        folder.parent.name: stored(folder.parent) for folder in line.glob("sweep/*/results.json")
    }
    assert sorted(results["status"] for results in begun.values()) == [
        "finished",
        "finished",
        "interrupted",
    ]

    sweep = recil.sweep("custom", out="sweep", **SWEEP)

    accuracies = sweep_accuracies(sweep)
    assert accuracies.keys() == ANSWERS["sweep"].keys()
    for name, results in begun.items():
        assert contains(stored(line / "sweep" / name)["tasks"], results["tasks"])
    for name, expected in ANSWERS["sweep"].items():
        # Another processor rounds differently, which can move a task of the release by 10 points.
        assert np.mean(accuracies[name]) == pytest.approx(np.mean(expected), abs=6)
