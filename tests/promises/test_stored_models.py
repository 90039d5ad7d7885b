"""The runs of release 613d44f, most of them made by `learn`, go on in today's format.

Only public names are used here, so that no change to recil's insides needs a change to this file.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import recil
from tests.promises.going_on import logits
from tests.promises.test_stored_runs import classes_of, close_to, contains, stored

ARCHIVE = Path(__file__).with_name("613d44f.tar.xz")
with tarfile.open(ARCHIVE) as opened:
    ANSWERS = json.load(opened.extractfile("answers.json"))
SMALL = {"profile": "quick", "image_size": 16, "meter": "none", "inference_seconds": 0}


@pytest.fixture
def line(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def update(folder, **options):
    return recil.update(folder, data="photos", settle_seconds=0, **options)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_run_predicts_updates_and_undoes(name, line):
    folder = line / "runs" / name
    expected = close_to(ANSWERS[name]["as_stored"])
    before = stored(folder)
    classes = classes_of(folder, line)
    assert np.array(logits(folder)) == expected
    (line / "photos/c/0.png").unlink()
    shutil.copy(line / "photos/d/0.png", line / "photos/d/copy.png")
    done = update(folder, **{"retire": "x"} if "held" in name else {}, gate=False)
    assert done.changes.deleted_photos["c"] == 1
    assert classes_of(folder, line) == ("acde" if "retired" in name else "abcde")
    for task in before["tasks"]:
        del task["sha256"]["checkpoint"]  # migrating may rewrite that file
    assert contains(stored(folder)["tasks"], before["tasks"])
    recil.update(folder, undo=True)
    assert np.array(logits(folder)) == expected
    assert classes_of(folder, line) == classes


@pytest.mark.parametrize(
    ("name", "views"),
    [("learn-updated", ""), ("learn-views", ",zooms=1,rotations=2")],
)
def test_a_run_unlearns_exactly_and_learns_what_it_held_out(name, views, line):
    (line / "photos/a/1.png").unlink()
    (line / "photos/b/1.png").replace(line / "photos/c/1.png")
    update(line / "runs" / name)
    plain = "pooling=mean,ignore_light=false,ignore_frame=false,ignore_angle=false"
    fresh = recil.learn("photos", effort="low", method_settings=plain + views, **SMALL)
    expected = np.array(logits(fresh.folder))
    assert np.array(logits(line / "runs" / name)) == pytest.approx(
        expected, abs=0.1 * expected.std() if views else 0.002 * expected.std()
    )


@pytest.mark.parametrize(
    "name", ["learn-updated", "learn-retired", "learn-held-back", "replay-updated"]
)
def test_a_stored_update_can_be_undone_or_rolled_back(name, line):
    folder = line / "runs" / name
    shutil.copytree(folder, "copy")
    assert len(recil.update(folder, undo=True).run.results.tasks) == 1
    recil.rollback("copy", to=0)
    assert classes_of(folder, line) == classes_of("copy", line) == "abcd"


@pytest.mark.slow
def test_runs_can_be_compared_evaluated_and_explained(line):
    runs = [line / "runs" / name for name in ("learn-updated", "replay-updated", "ranpac-auto")]
    assert len(recil.compare(*runs, out="report").comparison.groups) == 3
    assert recil.evaluate(runs[0], "photos").accuracy == 100
    for run in (*runs, line / "runs/learn-auto"):
        assert recil.explain(run, data="photos").validation_photos > 0


@pytest.mark.slow
def test_a_run_is_told_of_other_frames_and_moves_to_a_recipe_that_ignores_them(line, logged):
    folder = line / "runs/learn"
    update(folder)
    with Image.open("photos/a/0.png") as photo:
        photo.crop((0, 0, 24, 10)).save("photos/a/wide.png")
    update(folder, gate=False)
    assert "another frame shape than those learned (1)" in logged()
    assert not stored(folder)["tasks"][-1]["recipe"]["ignore_frame"]
    assert update(folder, effort="normal").is_joint
    assert stored(folder)["tasks"][-1]["recipe"]["ignore_frame"]
    recil.update(folder, undo=True)
    (line / "photos/a/wide.png").unlink()
    assert update(folder).changes.deleted_photos == {"a": 1}
