"""Corrections, moved photos, and retired and renamed classes, in the runs of experiments."""

import json
import random
import shutil
import tarfile
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import recil
from recil.cli.main import main
from recil.config.presets import BUILT_IN_METHODS
from recil.models.onnx_runner import Model
from recil.training.checkpoint import Checkpoint
from tests.promises.test_stored_runs import ARCHIVE, HERE
from tests.support.learning import TRANSFORMER_METHODS
from tests.support.runs import backbone_options, series, small_run
from tests.support.shared_runs import seeds
from tests.support.station import (
    COLOUR_OF,
    DATA,
    RUN,
    answers,
    deployed_classes,
    files,
    shoot,
    start_experiment,
    update,
)

ATTIC = Path("attic")  # where photos are put that have left the data
METHOD_OPTIONS = {"ranpac": {"method_settings": "random_features=300"}}


@pytest.fixture
def start(copy_of):
    """Return a function that gives the test a run of a method on these classes."""

    def start(names, method, **options):
        options |= METHOD_OPTIONS.get(method, {})
        return copy_of(start_experiment, names, method, **options)

    return start


def move_photos(paths, name):
    (DATA / name).mkdir(exist_ok=True)
    for path in list(paths):
        path.rename(DATA / name / path.name)


def files_in_the_data():
    return {str(path.relative_to(DATA)) for path in DATA.glob("*/*")}


def logits_by_class(folder):
    """Return each class's logits for 40 images of random colours."""
    model = Model(folder / "model.onnx")
    colours = np.random.default_rng(0).integers(0, 256, (40, 3))
    logits = np.array([model.logits(np.full((16, 16, 3), colour, np.uint8)) for colour in colours])
    return dict(zip(model.classes, logits.T, strict=True))


def assert_same_as_a_fresh_run(method):
    """Compare the run with a new one on the photos in the data, under the same split."""
    present = files_in_the_data()
    for split in ("train", "val"):
        for file in present.intersection(files(split)):
            target = Path("fresh", split, file)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(DATA / file, target)
    class_count = len({Path(file).parent for file in present})
    fresh = small_run("fresh", [class_count], method=method, **METHOD_OPTIONS.get(method, {}))

    actual = logits_by_class(RUN)
    expected = logits_by_class(fresh.folder)
    assert actual.keys() == expected.keys()
    tolerance = 2e-3 * float(np.std(list(expected.values())))
    for name, logits in expected.items():
        assert actual[name] == pytest.approx(logits, abs=tolerance)


class RandomHistory:
    """Each step changes the data at random, and updates the run."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.shots = count(100)
        ATTIC.mkdir()

    def add_class(self):
        deployed = deployed_classes()
        name = self.rng.choice([name for name in "abcdef" if name not in deployed])
        if (ATTIC / name).exists():
            shutil.move(ATTIC / name, DATA)
        else:
            shoot(name, range(10))
        assert update().has_task

    def correct(self):
        self._add_corrections()
        assert update().has_task

    def move(self):
        self._move_photos()
        assert update().has_task

    def retire(self):
        deployed = deployed_classes()
        if len(deployed) > 2:
            name = self.rng.choice(deployed)
            shutil.move(DATA / name, ATTIC)
            update(retire=name)

    def change_and_undo(self):
        shutil.copytree(DATA, "before")
        change = self.rng.choice([self._add_corrections, self._move_photos])
        change()
        update(retire=self.rng.sample(deployed_classes(), self.rng.randrange(2)))
        update(undo=True)
        shutil.rmtree(DATA)
        Path("before").rename(DATA)

    def _add_corrections(self):
        name, lookalike = self.rng.sample(deployed_classes(), 2)
        shoot(name, [next(self.shots) for _ in range(3)], COLOUR_OF[lookalike])

    def _move_photos(self):
        source, target = self.rng.sample(deployed_classes(), 2)
        trained = [DATA / file for file in files("train") if file.startswith(f"{source}/")]
        move_photos(self.rng.sample(trained, 2), target)


@pytest.mark.parametrize("seed", seeds(3))
def test_any_history_of_layer_lda_gives_the_answers_of_a_fresh_run(seed, start):
    start("abc", "layer-lda")
    history = RandomHistory(seed)
    steps = 2 * [history.add_class, history.correct, history.move, history.retire]
    steps.append(history.change_and_undo)
    history.rng.shuffle(steps)
    for step in steps:
        step()

    later_tasks = update().run.results.tasks[1:]
    assert {task.kind for task in later_tasks} == {"incremental"}
    assert files_in_the_data().issubset(files("train") + files("val"))
    assert_same_as_a_fresh_run("layer-lda")


@pytest.mark.parametrize("method", ["layer-lda", "ranpac", "simplecil"])
def test_a_frozen_method_takes_corrections_exactly_for_the_cost_of_those_photos(method, start):
    start("abc", method)
    validation_files = files("val")
    shoot("a", range(50, 53), COLOUR_OF["d"])
    result = update()
    assert result.changes.added_photos == {"a": 3}
    assert not result.is_joint
    assert files("val") == validation_files
    first_flops, update_flops = series(result.run, "flops/train")
    assert update_flops < first_flops / 2

    shoot("b", range(50, 52), COLOUR_OF["e"])
    shoot("f", range(10))
    assert update().classes == ["f"]
    assert not update().has_task
    assert_same_as_a_fresh_run(method)


@pytest.mark.parametrize("method", ["ranpac", "simplecil"])
def test_a_method_that_cannot_unlearn_fits_all_photos_again_or_says_so(method, start, logged):
    start("abc", method)
    move_photos([DATA / files("train")[0]], "b")
    assert not update(joint_update="none").has_task
    assert "without retraining: b (1)" in logged()
    assert update().is_joint
    assert_same_as_a_fresh_run(method)


def test_misclassified_photos_are_named_correctly_after_one_update(start):
    start("abc", "replay", epoch_scale=0.5)
    teal = (40, 120, 130)
    misclassified = shoot("a", range(50, 55), teal, folder="inbox")
    assert "a" not in answers(*misclassified)

    shoot("a", range(50, 55), teal)
    last = update().run.results.tasks[-1]
    assert answers(*misclassified) == ["a"] * 5
    assert last.metrics["accuracy/top1"] == 100
    assert last.metrics["memory/exemplars"] == 9


@pytest.mark.slow
@pytest.mark.parametrize("method", BUILT_IN_METHODS)
def test_every_method_takes_a_correction_a_retirement_and_a_new_name_and_goes_on(
    method, start, logged
):
    start("abc", method, increments=[2, 1], unknown=True, **backbone_options(method))
    shoot("a", range(50, 53))
    shutil.rmtree(DATA / "b")
    last = update(retire="b", rename="c=nut").run.results.tasks[-1]
    assert deployed_classes() == ["a", "nut"]
    assert last.metrics["data/classes"] == 2
    assert last.metrics["photos/top1"] == 4
    if method in ("finetune", "lwf", "ewc", "slca", *TRANSFORMER_METHODS):  # they keep no exemplars
        assert "cannot learn these new photos without retraining: a (3)" in logged()
    else:
        assert last.changes.added_photos == {"a": 3}

    shoot("d", range(10))
    shoot("c", range(50, 52))
    assert update().classes == ["d"]
    assert deployed_classes() == ["a", "nut", "d"]


def exemplar_files(run):
    """Return a list for each class."""
    train = files("train")
    checkpoint = Checkpoint.load(RUN / run.results.checkpoint)
    return [[train[image_id] for image_id in ids] for ids in checkpoint.exemplars]


def test_exemplars_keep_their_photos_when_ids_shift(start):
    of_a, of_b, of_c = exemplar_files(start("abc", "replay"))
    (DATA / of_a[1]).rename(DATA / "b/moved.png")
    shoot("a", [50, 51])
    assert exemplar_files(update().run) == [
        ["a/a50.png", of_a[0], "a/a51.png"],
        ["b/moved.png", of_b[0], of_b[1]],
        of_c,
    ]
    assert of_a[1] not in files("train")
    assert of_a[2] in files("train")


@pytest.mark.slow
def test_a_retired_class_blocks_nothing_and_can_come_back(start, logged):
    start("abc", "replay", increments=[2, 1])
    shutil.move(DATA / "b", ATTIC)
    shoot("d", range(10))
    with pytest.raises(recil.InputError, match="--retire b"):
        update(min_accuracy=10)
    assert "still answers. If a part is discontinued, retire it: --retire b" in logged()

    assert main(["update", "run", "--settle-seconds=0", "--retire", "b", "--min-accuracy=10"]) == 0
    assert "b" not in answers(ATTIC)
    for photo in recil.explain(RUN, ATTIC, count=2).photos:
        assert "b" not in [class_map.name for class_map in photo.maps]

    assert not update(joint_update="now", min_accuracy=10).is_held_back
    assert deployed_classes() == list("acd")
    assert recil.compare(RUN).comparison.recommended
    assert recil.plan(RUN, min_accuracy=1, cost="flops").best

    shutil.move(ATTIC, DATA / "b")
    assert update().changes.restored == ["b"]
    assert deployed_classes() == list("acdb")


def test_a_retired_class_whose_folder_stays_returns_only_when_asked_or_by_undo(start):
    start("abc", "layer-lda")
    model_before = (RUN / "model.onnx").read_bytes()
    update(retire=["a", "b"])
    assert not update(retire="a").has_task
    assert deployed_classes() == ["c"]
    update(undo=True)
    assert (RUN / "model.onnx").read_bytes() == model_before

    update(retire="b")
    update(restore="b")
    assert answers(DATA / "b") == ["b"] * 10


def test_a_retired_class_stays_retired_under_another_folder_name_or_when_told_again(start):
    start("abc", "simplecil")
    (DATA / "b").rename(DATA / "b-old")
    shutil.move(DATA / "c", ATTIC)
    update(retire=["b", "c"])
    update(joint_update="now")
    shutil.move(ATTIC, DATA / "c")
    update(retire="c")
    assert not update().has_task
    assert deployed_classes() == ["a"]
    with pytest.raises(recil.InputError, match="retire every class"):
        update(retire="a")


def test_a_rename_holds_for_the_old_folder_the_new_one_and_the_test_photos(logged):
    for name in "ab":
        shoot(name, range(80, 83), folder="test")
    start_experiment("ab", "layer-lda", test="test")
    (DATA / "a").rename(DATA / "=bolt, M6")
    assert not update().has_task
    assert "--rename 'a==bolt, M6'" in logged()
    assert main(["update", "run", "--rename", "a==bolt, M6", "--rename=b=nut"]) == 0

    shoot("b", [50])
    last = update(rename={"b": "nut"}).run.results.tasks[-1]
    assert last.changes.added_photos == {"nut": 1}
    assert last.metrics["photos/test"] == 6
    assert deployed_classes() == ["=bolt, M6", "nut"]
    assert list(recil.evaluate(RUN, "test").classes) == ["=bolt, M6", "nut"]


def test_photos_that_are_moved_out_to_a_new_folder_become_a_class():
    strays = shoot("a", range(20, 28), COLOUR_OF["d"])
    start_experiment("abc", "layer-lda")
    move_photos(strays, "d")
    result = update()
    assert result.classes == ["d"]
    assert result.changes.moved_photos == {"a": 8}
    assert answers(DATA / "d") == ["d"] * 8


@pytest.mark.parametrize(
    ("method", "options"),
    [("layer-lda", {}), ("replay", {"epoch_scale": 2, "method_settings": "first.epochs=10"})],
    ids=["layer-lda", "replay"],
)
def test_two_classes_are_merged_by_moving_the_photos_and_retiring_one(method, options, start):
    start("abc", method, **options)
    move_photos((DATA / "b").iterdir(), "a")
    with pytest.raises(recil.InputError, match="--retire b"):
        update(min_accuracy=50)
    assert not update(retire="b", min_accuracy=50).is_held_back
    assert answers(DATA / "a") == ["a"] * 20


def test_a_class_is_split_in_two_and_a_rename_merges_nothing():
    first_half = shoot("a", range(20, 30), COLOUR_OF["d"])
    second_half = shoot("a", range(10))
    start_experiment("ab", "layer-lda")
    move_photos(first_half, "a1")
    move_photos(second_half, "a2")
    shoot("e", range(10))
    with pytest.raises(recil.InputError, match="a folder of that name holds other photos"):
        update(rename="b=e")
    update(retire="a")
    assert answers(DATA / "a1", DATA / "a2") == ["a1"] * 10 + ["a2"] * 10


def test_a_photo_that_is_copied_to_another_class_and_deleted_later_is_unlearned(start):
    start("abc", "layer-lda")
    photo = DATA / files("train")[0]
    shutil.copy(photo, DATA / "b")
    update()
    photo.unlink()
    assert update().changes.moved_photos == {"a": 1}
    assert_same_as_a_fresh_run("layer-lda")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retire": "x"}, "no class 'x'"),
        ({"retire": ["a", "b"]}, "retire every class"),
        ({"retire": "a", "restore": "a"}, "both retired and restored"),
        ({"rename": "a"}, "OLD=NEW"),
        ({"rename": "a=b"}, "another class has"),
        ({"rename": ["a=x", "b=x"]}, "another class has"),
        ({"rename": ["a=x", "a=y"]}, "renamed twice"),
        ({"rename": "a="}, "cannot be called"),
        ({"retire": "a", "undo": True}, "--retire does not apply"),
        ({"refuse_known": 1}, "Add --unknown"),
    ],
)
def test_bad_options_change_nothing(options, message, start):
    start("ab", "simplecil")
    with pytest.raises(recil.InputError, match=message):
        update(**options)
    assert deployed_classes() == ["a", "b"]


def test_a_vanished_class_is_refused_before_training_if_its_novelty_needs_photos(start):
    start("abc", "simplecil", unknown=True)
    shutil.rmtree(DATA / "b")
    shoot("d", range(10))
    with pytest.raises(recil.InputError, match=r"(?s)needs photos of b.*--retire b"):
        update()


@pytest.fixture(scope="module")
def last_release(tmp_path_factory):
    """A folder with the `photos` and the `runs` that the last release has stored."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize(
    "name", ["podnet-finished", "ranpac-updated", "simplecil-held-back", "own-frozen-finished"]
)
@pytest.mark.slow
def test_a_run_of_the_last_release_can_retire_rename_and_take_corrections(name, last_release):
    shutil.copytree(last_release / "runs" / name, RUN)
    shutil.copytree(last_release / "photos", DATA)
    method = json.loads((RUN / "results.json").read_text())["settings"]["method"]
    options = {"method": f"{HERE}/own_methods.py:Means"} if ".py" in method else {}
    shoot("a", range(50, 53))

    result = update(data=DATA, retire="b", rename="c=nut", **options)
    assert result.changes.added_photos == {"a": 3}
    assert deployed_classes() == ["a", "nut", "d", "e", "f"]
    assert {"a/a50.png", "a/a51.png", "a/a52.png"}.issubset(files("train"))
    update(undo=True)
    assert deployed_classes()[:3] == list("abc")
