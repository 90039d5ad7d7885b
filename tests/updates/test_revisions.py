"""Corrections, moved photos, and retired and renamed classes."""

import json
import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import recil
from recil.cli.main import main
from recil.config.presets import BUILT_IN_METHODS
from recil.models.onnx_runner import Model
from recil.training.checkpoint import Checkpoint
from tests.promises.test_stored_runs import ARCHIVE, HERE
from tests.support.photos import COLOURS
from tests.support.runs import series, small_run
from tests.support.station import (
    COLOUR_OF,
    DATA,
    RUN,
    answers,
    deployed_classes,
    files,
    shoot,
    update,
)

PROBES = (
    np.random.default_rng(0)
    .integers(0, 256, (40, 1, 1, 3))
    .repeat(16, 1)
    .repeat(16, 2)
    .astype(np.uint8)
)
SETTINGS = {"ranpac": {"method_settings": "random_features=300"}}


def start(names, method="layer-lda", increments=None, **options):
    for name in names:
        shoot(name, range(10))
    return small_run(
        DATA,
        increments or [len(names)],
        method=method,
        out=RUN,
        **SETTINGS.get(method, {}),
        **options,
    )


def logits_by_class(folder):
    model = Model(Path(folder, "model.onnx"))
    return dict(zip(model.classes, np.array([model.logits(one) for one in PROBES]).T, strict=True))


def assert_as_a_fresh_run(method, places):
    """`places` maps each file of the run's split to its class. A fresh run learns them all."""
    for split in ("train", "val"):
        for file in filter(places.get, files(split)):
            Path("fresh", split, places[file]).mkdir(parents=True, exist_ok=True)
            shutil.copy(DATA / file, Path("fresh", split, places[file]))
    fresh = small_run("fresh", [len({*places.values()})], method=method, **SETTINGS.get(method, {}))
    own, expected = logits_by_class(RUN), logits_by_class(fresh.folder)
    assert own.keys() == expected.keys()
    for name, logits in expected.items():
        assert own[name] == pytest.approx(logits, abs=2e-3 * float(np.std([*expected.values()])))


def places_in_the_data():
    return {str(path.relative_to(DATA)): path.parent.name for path in DATA.glob("*/*")}


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_layer_lda_gives_the_answers_of_a_fresh_run(seed):
    dice, shots = random.Random(seed), iter(range(100, 999))
    start("abc")

    def trained(name):
        return [DATA / file for file in files("train") if file.startswith(f"{name}/")]

    def step(kind):
        live = deployed_classes()
        name, other = dice.sample(live, 2)
        absent = [one for one in "abcdef" if one not in live]
        if kind == "add":
            new = dice.choice(absent)
            shutil.move(Path("attic", new), DATA) if Path("attic", new).exists() else shoot(
                new, range(10)
            )
        elif kind == "correct":
            shoot(name, [next(shots) for _ in range(3)], COLOUR_OF[other])
        elif kind == "move":
            for path in dice.sample(trained(name), 2):
                path.rename(DATA / other / path.name)
        return name

    kinds = ["add", "correct", "move", "retire", "undo", "add", "move", "retire", "correct"]
    dice.shuffle(kinds)
    Path("attic").mkdir()
    for kind in kinds:
        if kind == "undo":
            shutil.copytree(DATA, "before")
            step(dice.choice(["correct", "move"]))
            update(retire=dice.sample(deployed_classes(), dice.randrange(2)))
            update(undo=True)
            shutil.rmtree(DATA)
            Path("before").rename(DATA)
        elif kind != "retire":
            step(kind)
            assert update().has_task
        elif len(deployed_classes()) > 2:
            shutil.move(DATA / (name := step(kind)), "attic")
            update(retire=name)
    assert {task.kind for task in update().run.results.tasks[1:]} == {"incremental"}
    assert places_in_the_data().keys() <= {*files("train"), *files("val")}
    assert_as_a_fresh_run("layer-lda", places_in_the_data())


@pytest.mark.parametrize("method", ["layer-lda", "ranpac", "simplecil"])
def test_a_frozen_method_takes_corrections_exactly_for_the_cost_of_those_photos(method):
    first = start("abc", method)
    validated = files("val")
    shoot("a", range(50, 53), COLOURS[3])
    done = update()
    assert (done.changes.added_photos, done.is_joint, files("val")) == ({"a": 3}, False, validated)
    assert series(done.run, "flops/train")[1] < series(first, "flops/train")[0] / 2
    shoot("b", range(50, 52), COLOURS[4])
    shoot("f", range(10))
    assert (update().classes, update().has_task) == (["f"], False)
    assert_as_a_fresh_run(method, places_in_the_data())


@pytest.mark.parametrize("method", ["ranpac", "simplecil"])
def test_a_method_that_cannot_unlearn_fits_all_photos_again_or_says_so(method, logged):
    start("abc", method)
    moved = DATA / files("train")[0]
    moved.rename(DATA / "b" / moved.name)
    assert not update(joint_update="none").has_task
    assert "without retraining: b (1)" in logged()
    assert update().is_joint
    assert_as_a_fresh_run(method, places_in_the_data())


def test_misclassified_photos_are_named_correctly_after_one_update():
    start("abc", "replay", epoch_scale=0.5)
    misclassified = shoot("a", range(50, 55), (40, 120, 130), folder="inbox")
    assert "a" not in answers(*misclassified)
    shoot("a", range(50, 55), (40, 120, 130))
    last = update().run.results.tasks[-1]
    assert answers(*misclassified) == ["a"] * 5
    assert (last.metrics["accuracy/top1"], last.metrics["memory/exemplars"]) == (100, 9)


@pytest.mark.parametrize("method", BUILT_IN_METHODS)
@pytest.mark.slow
def test_every_method_takes_a_correction_a_retirement_and_a_new_name_and_goes_on(method, logged):
    start("abc", method, [2, 1], unknown=True)
    shoot("a", range(50, 53))
    shutil.rmtree(DATA / "b")
    last = update(retire="b", rename="c=nut").run.results.tasks[-1]
    assert deployed_classes() == ["a", "nut"]
    assert (last.metrics["data/classes"], last.metrics["photos/top1"]) == (2, 4)
    if method == "finetune":  # it keeps no exemplars to train them with
        assert "cannot learn these new photos without retraining: a (3)" in logged()
    else:
        assert last.changes.added_photos == {"a": 3}
    shoot("d", range(10))
    shoot("c", range(50, 52))
    assert update().classes == ["d"]
    assert deployed_classes() == ["a", "nut", "d"]


def test_exemplars_keep_their_photos_when_ids_shift():
    def exemplars(run):
        checkpoint = Checkpoint.load(RUN / run.results.checkpoint)
        return [[files("train")[one] for one in ids] for ids in checkpoint.exemplars]

    (a1, a2, a3), (b1, b2, _), of_c = exemplars(start("abc", "replay"))
    (DATA / a2).rename(DATA / "b/moved.png")
    shoot("a", [50, 51])
    after = exemplars(update().run)
    assert after == [["a/a50.png", a1, "a/a51.png"], ["b/moved.png", b1, b2], of_c]
    assert a3 in files("train") and a2 not in files("train")


def test_a_retired_class_blocks_nothing_and_can_come_back(logged):
    start("abc", "replay", [2, 1])
    shutil.move(DATA / "b", "attic")
    shoot("d", range(10))
    with pytest.raises(recil.InputError, match="--retire b"):
        update(min_accuracy=10)
    assert "still answers. If a part is discontinued, retire it: --retire b" in logged()
    assert main(["update", "run", "--settle-seconds=0", "--retire", "b", "--min-accuracy=10"]) == 0
    assert "b" not in answers("attic")
    assert "b" not in {
        one.name for photo in recil.explain(RUN, "attic").photos for one in photo.maps
    }
    joint = update(joint_update="now", min_accuracy=10)
    assert (deployed_classes(), joint.is_held_back) == (list("acd"), False)
    assert recil.compare(RUN).comparison.recommended
    assert recil.plan(RUN, min_accuracy=1, cost="flops").best
    shutil.move("attic", DATA / "b")
    assert update().changes.restored == ["b"]
    assert deployed_classes() == list("acdb")


def test_a_retired_class_whose_folder_stays_returns_only_when_asked_or_by_undo():
    start("abc")
    before = (RUN / "model.onnx").read_bytes()
    update(retire=["a", "b"])
    assert (update(retire="a").has_task, deployed_classes()) == (False, ["c"])
    update(undo=True)
    assert (RUN / "model.onnx").read_bytes() == before
    update(retire="b")
    update(restore="b")
    assert answers(DATA / "b") == ["b"] * 10


def test_a_rename_holds_for_the_old_folder_the_new_one_and_the_test_photos(logged):
    for name in "ab":
        shoot(name, range(80, 83), folder="test")
    start("ab", test="test")
    (DATA / "a").rename(DATA / "=bolt, M6")
    assert not update().has_task
    assert "--rename 'a==bolt, M6'" in logged()
    assert main(["update", "run", "--rename", "a==bolt, M6", "--rename=b=nut"]) == 0
    shoot("b", [50])
    last = update(rename={"b": "nut"}).run.results.tasks[-1]
    assert (last.changes.added_photos, last.metrics["photos/test"]) == ({"nut": 1}, 6)
    assert list(recil.evaluate(RUN, "test").classes) == deployed_classes() == ["=bolt, M6", "nut"]


def test_photos_that_are_moved_out_to_a_new_folder_become_a_class():
    shoot("a", range(20, 28), COLOUR_OF["d"])
    start("abc")
    (DATA / "d").mkdir()
    for shot in range(20, 28):
        (DATA / f"a/a{shot}.png").rename(DATA / f"d/a{shot}.png")
    done = update()
    assert (done.classes, done.changes.moved_photos) == (["d"], {"a": 8})
    assert answers(DATA / "d") == ["d"] * 8


@pytest.mark.parametrize("method", ["layer-lda", "replay"])
def test_two_classes_are_merged_by_moving_the_photos_and_retiring_one(method):
    brief_first_task = {"method_settings": "first.epochs=10"} if method == "replay" else {}
    start("abc", method, epoch_scale=2, **brief_first_task)
    for path in list((DATA / "b").iterdir()):
        path.rename(DATA / "a" / path.name)
    with pytest.raises(recil.InputError, match="--retire b"):
        update(min_accuracy=50)
    assert not update(retire="b", min_accuracy=50).is_held_back
    assert answers(DATA / "a") == ["a"] * 20


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"retire": "x"}, "no class 'x'"),
        ({"retire": ["a", "b"]}, "retire every class"),
        ({"rename": "a"}, "OLD=NEW"),
        ({"rename": "a=b"}, "another class has"),
        ({"rename": ["a=x", "b=x"]}, "another class has"),
        ({"rename": "a="}, "cannot be called"),
        ({"retire": "a", "undo": True}, "--retire does not apply"),
        ({"refuse_known": 1}, "Add --unknown"),
    ],
)
def test_bad_options_change_nothing(options, words):
    start("ab", "simplecil")
    with pytest.raises(recil.InputError, match=words):
        update(**options)
    assert deployed_classes() == ["a", "b"]


@pytest.mark.parametrize(
    "name", ["podnet-finished", "ranpac-updated", "simplecil-held-back", "own-frozen-finished"]
)
def test_a_run_of_the_last_release_can_retire_rename_and_take_corrections(name, tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    Path("runs", name).rename(RUN)
    Path("photos").rename(DATA)
    method = json.loads((RUN / "results.json").read_text())["settings"]["method"]
    own = {"method": f"{HERE}/own_methods.py:Means"} if ".py" in method else {}
    shoot("a", range(50, 53))
    done = update(data=DATA, retire="b", rename="c=nut", **own)
    assert (done.changes.added_photos, deployed_classes()) == ({"a": 3}, ["a", "nut", *"def"])
    assert {"a/a50.png", "a/a51.png", "a/a52.png"} <= {*files("train")}
    update(undo=True)
    assert deployed_classes()[:3] == list("abc")


def test_a_retired_class_stays_retired_under_another_folder_name_or_when_told_again():
    start("abc", "simplecil")
    (DATA / "b").rename(DATA / "b-old")
    shutil.move(DATA / "c", "attic")
    update(retire=["b", "c"])
    update(joint_update="now")
    shutil.move("attic", DATA / "c")
    update(retire="c")
    assert (update().has_task, deployed_classes()) == (False, ["a"])
    with pytest.raises(recil.InputError, match="retire every class"):
        update(retire="a")


def test_a_photo_that_is_copied_to_another_class_and_deleted_later_is_unlearned():
    start("abc")
    photo = DATA / files("train")[0]
    shutil.copy(photo, DATA / "b")
    update()
    photo.unlink()
    assert update().changes.moved_photos == {"a": 1}
    assert_as_a_fresh_run("layer-lda", places_in_the_data())


def test_a_class_is_split_in_two_and_a_rename_merges_nothing():
    halves = shoot("a", range(20, 30), COLOUR_OF["d"]), shoot("a", range(10))
    start("ab")
    for name, paths in zip(("a1", "a2"), halves, strict=True):
        (DATA / name).mkdir()
        for path in paths:
            path.rename(DATA / name / path.name)
    shoot("e", range(10))
    with pytest.raises(recil.InputError, match="a folder of that name holds other photos"):
        update(rename="b=e")
    update(retire="a")
    assert answers(DATA / "a1", DATA / "a2") == ["a1"] * 10 + ["a2"] * 10


def test_a_vanished_class_is_refused_before_training_if_its_novelty_needs_photos():
    start("abc", "simplecil", unknown=True)
    shutil.rmtree(DATA / "b")
    shoot("d", range(10))
    with pytest.raises(recil.InputError, match=r"(?s)needs photos of b.*--retire b"):
        update()
