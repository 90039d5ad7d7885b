"""The model of `learn` is that of today's photos, whatever has happened to them before."""

import random
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
from PIL import ExifTags, Image

import recil
from recil.cli.main import main
from recil.data.decoding import Framing
from recil.inference.predictor import decode_file
from recil.runs.folder import Run
from tests.support.photos import write_scene
from tests.support.runs import small_learn
from tests.support.shared_runs import seeds
from tests.support.station import (
    COLOUR_OF,
    DATA,
    RUN,
    answers,
    files,
    shoot,
    start_classifier,
    start_experiment,
    update,
)

UPDATE = ["update", "run", "--settle-seconds", "0"]


@pytest.fixture
def learned_abc(copy_of):
    """A run of `learn` on ten photos each of a, b and c."""
    return copy_of(start_classifier)


def assert_same_as_a_fresh_run():
    for seed in range(6):
        write_scene(Path(f"probes/{seed}.png"), seed)
    fresh = small_learn(DATA)
    predictions = recil.predict(RUN, "probes", DATA, top=9)
    fresh_predictions = recil.predict(fresh.folder, "probes", DATA, top=9)
    for actual, expected in zip(predictions, fresh_predictions, strict=True):
        assert actual.answer == expected.answer
        assert dict(actual.top) == pytest.approx(dict(expected.top), abs=1e-4)
        assert actual.novelty == pytest.approx(expected.novelty, abs=1e-3)


def update_without_gate(**options):
    return update(gate=False, deleted="forget", **options)


@contextmanager
def before_each_write(call):
    """Call a function just before any of the run's files takes its place, with their count."""
    writes = count()
    real_replace = Path.replace

    def replace(draft, target):
        if RUN.absolute() in Path(target).absolute().parents:
            call(next(writes))
        return real_replace(draft, target)

    with patch.object(Path, "replace", replace):
        yield


class Killed(BaseException):
    pass


def killed_update(at_write):
    """Stop an update before one of its files takes its place, and let nothing be written after."""

    def kill(write):
        if write >= at_write:
            raise Killed

    with before_each_write(kill), suppress(Killed):
        update_without_gate()


class RandomHistory:
    """Random changes to the data, and random ways for the update after each to end."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.shots = count(100)
        self.unused_classes = list("def")

    def change(self, action):
        name, other = self.rng.sample(sorted(path.name for path in DATA.iterdir()), 2)
        two_photos = self.rng.sample(sorted((DATA / name).iterdir()), 2)
        if action == "add":
            shots = [next(self.shots) for _ in range(3)]
            shoot(name, shots, COLOUR_OF[self.rng.choice([name, other])])
        elif action == "class":
            shoot(self.unused_classes.pop(), range(8))
        elif action == "retire":
            update_without_gate()
            shutil.rmtree(DATA / name)
            update_without_gate(retire=name)
        elif action == "delete":
            for path in two_photos:
                path.unlink()
        elif action == "move":
            for path in two_photos:
                path.rename(DATA / other / path.name)
        elif action == "overwrite":
            for path in two_photos:
                (new_photo,) = shoot(name, [next(self.shots)], COLOUR_OF[other], folder="inbox")
                new_photo.replace(path)

    def update_somehow(self):
        ending = self.rng.choice(["update", "kill", "rollback", "undo", "nothing"])
        if ending == "nothing":
            return
        if ending == "kill":
            killed_update(at_write=self.rng.randrange(16))
            return
        if not update(deleted="forget").has_task:
            return
        with suppress(recil.InputError):  # all earlier models may be held back
            if ending == "rollback":
                recil.rollback(RUN)
            elif ending == "undo":
                update(undo=True)


@pytest.mark.parametrize("seed", seeds(4))
def test_after_any_history_an_update_gives_the_answers_of_a_fresh_run(seed, learned_abc):
    history = RandomHistory(seed)
    actions = ["add", "delete", "move", "overwrite", "class", "retire", "delete"]
    for action in history.rng.sample(actions, len(actions)):
        history.change(action)
        history.update_somehow()
    history.change("add")
    assert update_without_gate().has_task
    assert_same_as_a_fresh_run()


@pytest.mark.slow
def test_a_kill_at_any_write_leaves_a_whole_model_and_the_next_update_finishes(learned_abc):
    photo = shoot("d", range(10))[0]
    snapshots = Path("snapshots")  # of the run's folder, as a kill would have left it
    with before_each_write(lambda write: shutil.copytree(RUN, snapshots / str(write))):
        update_without_gate()

    classes_after_kill = set()
    for snapshot in sorted(snapshots.iterdir()):
        shutil.rmtree(RUN)
        snapshot.rename(RUN)
        classes_after_kill.add("".join(recil.Predictor(RUN).classes))
        assert len(update().run.results.tasks) == 2
        assert recil.Predictor(RUN / "model.onnx").predict(photo).top[0].name == "d"
    assert classes_after_kill == {"abc", "abcd"}


def is_in_pixel_store(path):
    pixels = decode_file(path, Framing(16, "pad")).square.tobytes()
    return any(pixels in file.read_bytes() for file in Path("home/pixels").glob("*.squares"))


def test_deleted_photos_are_unlearned_and_leave_the_cache(learned_abc):
    misfiled = shoot("b", range(50, 59), COLOUR_OF["d"])
    update(gate=False)
    copy = Path(shutil.copy(misfiled[0], "copy.png"))
    assert is_in_pixel_store(copy)

    for path in misfiled:
        path.unlink()
    assert update().changes.deleted_photos == {"b": 9}
    assert not is_in_pixel_store(copy)
    assert is_in_pixel_store(DATA / "b/b0.png")
    assert_same_as_a_fresh_run()


def test_when_most_of_a_class_is_deleted_it_asks_and_remembers_the_answer(learned_abc, logged):
    for shot in range(6):
        (DATA / f"b/b{shot}.png").unlink()
    question = r"(?s)b \(6 of 10\).*--deleted forget.*--deleted keep"
    with pytest.raises(recil.InputError, match=question):
        update()
    assert not update(deleted="keep").has_task

    logged()
    shoot("d", range(10))
    update()
    assert "still learned: b (6)" in logged()
    assert len(files("train")) == 40

    assert update(deleted="forget").changes.deleted_photos == {"b": 6}
    assert_same_as_a_fresh_run()


def test_overwritten_photos_are_replaced(learned_abc):
    shoot("b", range(10), COLOUR_OF["e"])
    changes = update().changes
    assert changes.replaced_photos == {"b": 10}
    assert changes.added_photos == {"b": 10}
    assert_same_as_a_fresh_run()


def test_overwritten_photos_stay_learned_if_deleted_ones_are_kept(learned_abc):
    shoot("b", range(10), COLOUR_OF["e"])
    last = update(deleted="keep").run.results.tasks[-1]
    assert last.accuracy_by_class["b"].photos == 20


def test_a_vanished_folder_and_an_unreadable_photo_stay_learned(learned_abc):
    shutil.move(DATA / "b", "attic")
    (DATA / "a/a0.png").write_bytes(b"\x89PNG")
    shoot("d", range(10))
    assert update().changes.deleted_photos == {}
    assert len(files("train")) == 40
    assert recil.predict(RUN, "attic")[0].top[0].name == "b"


def test_every_photo_is_learned_and_scored_and_two_make_a_class(learned_abc, logged):
    shoot("d", range(2))
    shoot("e", range(1))
    last = update().run.results.tasks[-1]
    assert len(files("train")) == 32
    assert files("val") == []
    assert last.metrics["photos/top1"] == 32
    assert "wait until they have two photos: e" in logged()


def test_cross_validation_scores_no_photo_with_a_model_that_has_learned_it():
    for seed in range(60):  # the classes are random, so only a model that has seen a photo knows it
        write_scene(DATA / "abc"[seed % 3] / f"{seed}.png", seed)
    run = small_learn(DATA, out=RUN, method_settings="shrinkage=0.001")
    assert run.results.tasks[0].metrics["accuracy/top1"] < 55
    assert recil.evaluate(RUN, DATA).accuracy > 95


def test_the_datas_own_split_is_never_trained_on_and_may_change():
    for name in "ab":
        shoot(name, range(8), folder=DATA / "train")
        shoot(name, [8, 9], folder=DATA / "val")
    small_learn(DATA, out=RUN)
    (DATA / "train/a/a0.png").rename(DATA / "val/a/a0.png")
    update()
    assert {file.split("/")[0] for file in files("train")} == {"train"}
    assert "val/a/a0.png" in files("val")
    assert_same_as_a_fresh_run()


def test_a_gradient_method_holds_a_tenth_out_and_names_what_it_cannot_unlearn(logged):
    start_classifier(method="replay")
    assert len(files("val")) == 3
    (DATA / files("train")[0]).unlink()
    for _ in ("with its task", "with nothing new"):
        update(gate=False)
        assert "may still recall them: a (1). To unlearn them: recil update" in logged()
    update(joint_update="now", gate=False)
    assert "recall" not in logged()


def test_a_run_with_exemplars_takes_a_class_whose_photos_are_all_overwritten():
    start_experiment("ab", "replay", epoch_scale=0.5)
    photos = shoot("b", range(10), COLOUR_OF["c"])
    assert update(gate=False).changes.replaced_photos == {"b": 10}
    assert answers(*photos) == ["b"] * 10


def write_table(name, rows):
    lines = ["file,label"] + [f"{file},{label}" for file, label in rows]
    (DATA / name).write_text("\n".join(lines) + "\n")


def test_tables_that_disagree_are_refused_and_what_a_table_leaves_out_is_named(capsys):
    DATA.mkdir()
    rows = []
    for name in "ab":
        for path in shoot(name, range(10), folder="inbox"):
            path.rename(DATA / path.name)
            rows.append((path.name, name))
    write_table("labels.csv", rows)
    small_learn(DATA, out=RUN)

    correction = ("a0.png", "b")
    write_table("labels.csv", [*rows, correction])
    assert main(UPDATE) == 2
    assert "several labels (1): a0.png" in capsys.readouterr().err

    corrected_rows = [correction, *rows[1:]]
    write_table("labels.csv", corrected_rows)
    write_table("labels - Copy.csv", rows)
    assert main(UPDATE) == 2
    assert "several labels (1): a0.png" in capsys.readouterr().err

    (DATA / "labels - Copy.csv").unlink()
    assert update().changes.moved_photos == {"a": 1}

    write_table("labels.csv", [*corrected_rows, ("lost.png", "a")])
    write_scene(DATA / "stray.png", 1)
    assert main(UPDATE) == 0
    printed = capsys.readouterr()
    assert "Nothing new" in printed.out
    assert "lost.png" in printed.err
    assert "stray.png" in printed.err


LEARN_AND_UPDATE = """
import sys
import recil

recil.learn("data", profile="quick", effort="low", image_size=16, meter="none", inference_seconds=0)
print("new classes:", recil.update("run", settle_seconds=0).classes)
print("torch is imported:", "torch" in sys.modules)
"""


@pytest.mark.slow
def test_an_update_and_a_second_learn_import_no_torch(learned_abc):
    shoot("d", range(10))
    process = subprocess.run(
        [sys.executable, "-c", LEARN_AND_UPDATE], capture_output=True, text=True
    )
    report = process.stdout.splitlines()
    assert report == ["new classes: ['d']", "torch is imported: False"], process.stderr
    assert Run.open(RUN).results.last_accuracy == pytest.approx(100)


def test_a_joint_update_after_a_retirement():
    start_classifier(effort="normal")
    update(retire="c")
    assert update(joint_update="now").is_joint
    assert recil.Predictor(RUN).classes == ["a", "b"]


def write_five_sessions():
    """Give each class one scene a day, so that another day's photos tell nothing about it."""
    for number in range(60):
        label = number % 3
        day = number // 3 % 5
        path = DATA / "abc"[label] / f"{number}.jpg"
        write_scene(path, seed=3 * day + label)
        exif = Image.Exif()
        taken = f"2026:01:0{1 + day} 10:{number:02}:00"
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
        brighter = [value + number // 15 for value in range(256)]  # so that it is no exact copy
        Image.open(path).point(3 * brighter).save(path, exif=exif)


def test_kept_photos_keep_their_sessions_and_are_not_unlearned_unasked(monkeypatch):
    monkeypatch.setattr("recil.runner.dry_run._SECONDS_EACH", 0.01)
    write_five_sessions()
    accuracy = small_learn(DATA, out=RUN, split="session").results.last_accuracy
    assert accuracy < 80

    for path in set(DATA.glob("*/*")) - {DATA / "b/1.jpg", DATA / "c/2.jpg"}:
        path.unlink()
    second = update(deleted="keep", rename="a=z").run.results.tasks[1]
    assert second.metrics["accuracy/top1"] == accuracy

    shutil.rmtree(DATA)
    DATA.mkdir()
    assert update(joint_update="now", dry_run=True).forecast
    third = update(joint_update="now").run.results.tasks[2]
    assert third.metrics["photos/top1"] == 60


def test_another_effort_drops_no_kept_photo(learned_abc):
    (DATA / "a/a0.png").unlink()
    with pytest.raises(recil.InputError, match=r"gone but kept: a \(1\)"):
        update(deleted="keep", effort="normal")
