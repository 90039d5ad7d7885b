"""The model of `learn` is that of today's photos, whatever has happened to them before."""

import random
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

import recil
from recil.cli.main import main
from recil.data.decoding import Framing
from recil.inference.predictor import decode_file
from recil.runs.folder import Run
from tests.support.photos import write_scene
from tests.support.runs import small_learn, small_run
from tests.support.station import COLOUR_OF, DATA, RUN, answers, files, shoot, start_line, update


class Killed(BaseException):
    pass


def assert_as_a_fresh_run(data=DATA):
    for seed in range(6):
        write_scene(Path(f"probes/{seed}.png"), seed)
    fresh = small_learn(data)
    for own, expected in zip(
        *(recil.predict(run, "probes", data, top=9) for run in (RUN, fresh.folder)), strict=True
    ):
        assert own.answer == expected.answer
        assert dict(own.top) == pytest.approx(dict(expected.top), abs=1e-4)
        assert own.novelty == pytest.approx(expected.novelty, abs=1e-3)


def killed_update(at_write):
    """Stop an update before one of its files takes its place, and let nothing be written after."""
    writes, real = count(), Path.replace

    def replace(draft, target):
        if RUN.absolute() in Path(target).absolute().parents and next(writes) >= at_write:
            raise Killed
        return real(draft, target)

    with patch.object(Path, "replace", replace), suppress(Killed):
        update(gate=False, deleted="forget")


@pytest.mark.parametrize("seed", range(4))
def test_after_any_history_an_update_gives_the_answers_of_a_fresh_run(seed):
    dice, shots, unused = random.Random(seed), count(100), list("def")
    start_line()

    def change(kind):
        name, other = dice.sample(sorted(path.name for path in DATA.iterdir()), 2)
        some = dice.sample(sorted((DATA / name).iterdir()), 2)
        if kind == "add":
            shoot(name, [next(shots) for _ in range(3)], COLOUR_OF[dice.choice([name, other])])
        elif kind == "class":
            shoot(unused.pop(), range(8))
        elif kind == "retire":
            update(gate=False, deleted="forget")
            shutil.rmtree(DATA / name)
            update(retire=name, gate=False, deleted="forget")
        for path in some:
            if kind == "delete":
                path.unlink()
            elif kind == "move":
                path.rename(DATA / other / path.name)
            elif kind == "overwrite":
                shoot(name, [next(shots)], COLOUR_OF[other], folder="inbox")[0].replace(path)

    for kind in dice.sample(["add", "delete", "move", "overwrite", "class", "retire", "delete"], 7):
        change(kind)
        ending = dice.choice(["update", "kill", "rollback", "undo", "nothing"])
        if ending == "kill":
            killed_update(at_write=dice.randrange(16))
        elif ending != "nothing" and update(deleted="forget").has_task:
            with suppress(recil.InputError):  # all earlier models may be held back
                {"rollback": lambda: recil.rollback(RUN), "undo": lambda: update(undo=True)}.get(
                    ending, bool
                )()
    change("add")
    assert update(gate=False, deleted="forget").has_task
    assert_as_a_fresh_run()


def test_a_kill_at_any_write_leaves_a_whole_model_and_the_next_update_finishes():
    start_line()
    shutil.copytree(RUN, "before")
    (photo, *_) = shoot("d", range(10))
    seen = set()
    for at_write in range(20):
        shutil.rmtree(RUN)
        shutil.copytree("before", RUN)
        killed_update(at_write)
        seen.add("".join(recil.Predictor(RUN).classes))
        assert len(update().run.results.tasks) == 2
        assert recil.Predictor(RUN / "model.onnx").predict(photo).top[0].name == "d"
    assert seen == {"abc", "abcd"}


def is_cached(path):
    square = decode_file(path, Framing(16, "pad")).square.tobytes()
    return any(square in file.read_bytes() for file in Path("home/pixels").glob("*.squares"))


def test_deleted_photos_are_unlearned_and_leave_the_cache():
    start_line()
    misfiled = shoot("b", range(50, 59), COLOUR_OF["d"])
    update(gate=False)
    copy = Path(shutil.copy(misfiled[0], "copy.png"))
    assert is_cached(copy)
    for path in misfiled:
        path.unlink()
    assert update().changes.deleted_photos == {"b": 9}
    assert not is_cached(copy)
    assert is_cached(DATA / "b/b0.png")
    assert_as_a_fresh_run()


def test_when_most_of_a_class_is_deleted_it_asks_and_remembers_the_answer(logged):
    start_line()
    for path in shoot("b", range(6)):
        path.unlink()
    with pytest.raises(
        recil.InputError, match=r"(?s)b \(6 of 10\).*--deleted forget.*--deleted keep"
    ):
        update()
    assert not update(deleted="keep").has_task
    shoot("d", range(10))
    update()
    assert "still learned: b (6)" in logged()
    assert len(files("train")) == 40
    assert update(deleted="forget").changes.deleted_photos == {"b": 6}
    assert_as_a_fresh_run()


def test_overwritten_photos_are_replaced_unless_deleted_ones_are_kept():
    start_line()
    shutil.copytree(RUN, "keeping")
    photos = shoot("b", range(10), COLOUR_OF["e"])
    changes = update().changes
    assert changes.replaced_photos == changes.added_photos == {"b": 10}
    assert_as_a_fresh_run()
    kept = recil.update("keeping", deleted="keep", settle_seconds=0).run
    assert kept.results.tasks[-1].accuracy_by_class["b"].photos == 2 * len(photos)


def test_a_vanished_folder_and_an_unreadable_photo_stay_learned():
    start_line()
    shutil.move(DATA / "b", "attic")
    (DATA / "a/a0.png").write_bytes(b"\x89PNG")
    shoot("d", range(10))
    assert update().changes.deleted_photos == {}
    assert len(files("train")) == 40
    assert recil.predict(RUN, "attic")[0].top[0].name == "b"


def test_every_photo_is_learned_and_scored_and_two_make_a_class(logged):
    start_line()
    shoot("d", range(2))
    shoot("e", range(1))
    last = update().run.results.tasks[-1]
    assert (len(files("train")), files("val")) == (32, [])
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
    assert_as_a_fresh_run()


def test_a_gradient_method_holds_a_tenth_out_and_names_what_it_cannot_unlearn(logged):
    start_line(method="replay")
    assert len(files("val")) == 3
    (DATA / files("train")[0]).unlink()
    for _ in ("with its task", "with nothing new"):
        update(gate=False)
        assert "may still recall them: a (1). To unlearn them: recil update" in logged()
    update(joint_update="now", gate=False)
    assert "recall" not in logged()


def test_a_study_run_with_exemplars_takes_a_class_whose_photos_are_all_overwritten():
    for name in "ab":
        shoot(name, range(10))
    small_run(DATA, [2], method="replay", epoch_scale=0.5, out=RUN)
    photos = shoot("b", range(10), COLOUR_OF["c"])
    assert update(gate=False).changes.replaced_photos == {"b": 10}
    assert answers(*photos) == ["b"] * 10


def write_table(name, rows):
    (DATA / name).write_text("file,label\n" + "".join(f"{file},{label}\n" for file, label in rows))


def test_tables_that_disagree_are_refused_and_what_a_table_leaves_out_is_named(capsys):
    rows = [(path.name, name) for name in "ab" for path in shoot(name, range(10), folder="inbox")]
    DATA.mkdir()
    for path in Path("inbox").glob("*/*"):
        path.rename(DATA / path.name)
    write_table("labels.csv", rows)
    small_learn(DATA, out=RUN)
    corrected, typed = [("a0.png", "b"), *rows[1:]], ["update", "run", "--settle-seconds", "0"]
    write_table("labels.csv", [*rows, corrected[0]])
    assert main(typed) == 2
    write_table("labels.csv", corrected)
    write_table("labels - Copy.csv", rows)
    assert main(typed) == 2
    assert capsys.readouterr().err.count("several labels (1): a0.png") == 2

    (DATA / "labels - Copy.csv").unlink()
    assert update().changes.moved_photos == {"a": 1}
    write_table("labels.csv", [*corrected, ("lost.png", "a")])
    write_scene(DATA / "stray.png", 1)
    assert main(typed) == 0
    printed = capsys.readouterr()
    assert "Nothing new" in printed.out
    assert "lost.png" in printed.err
    assert "stray.png" in printed.err


def test_an_update_and_a_second_learn_import_no_torch():
    start_line()
    shoot("d", range(10))
    program = """
import sys, recil
recil.learn("data", profile="quick", effort="low", image_size=16, meter="none", inference_seconds=0)
print(recil.update("run", settle_seconds=0).classes, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "['d'] False\n", done.stderr
    assert np.isclose(Run.open(RUN).results.tasks[-1].metrics["accuracy/top1"], 100)


def test_a_joint_update_after_a_retirement():
    start_line(effort="normal")
    update(retire="c")
    assert update(joint_update="now").is_joint
    assert recil.Predictor(RUN).classes == ["a", "b"]


def test_kept_photos_keep_their_sessions_and_are_not_unlearned_unasked():
    for seed in range(60):  # each day has one scene for a class, so another day's tells nothing
        name, day, exif = "abc"[seed % 3], seed // 3 % 5, Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2026:01:0{1 + day} 10:{seed:02}:00"
        write_scene(path := DATA / name / f"{seed}.jpg", 3 * day + seed % 3)
        Image.open(path).point(lambda value, n=seed: value + n // 15).save(path, exif=exif)
    first = small_learn(DATA, out=RUN, split="session").results.tasks[0]
    for path in DATA.glob("*/*"):
        if int(path.stem) > 2 or path.parent.name == "a":
            path.unlink()
    second = update(deleted="keep", rename="a=z").run.results.tasks[1]
    assert second.metrics["accuracy/top1"] == first.metrics["accuracy/top1"] < 80
    shutil.rmtree(DATA)
    DATA.mkdir()
    assert update(joint_update="now", dry_run=True).forecast
    assert update(joint_update="now").run.results.tasks[2].metrics["photos/top1"] == 60


def test_another_effort_drops_no_kept_photo():
    start_line()
    (DATA / "a/a0.png").unlink()
    with pytest.raises(recil.InputError, match=r"gone but kept: a \(1\)"):
        update(deleted="keep", effort="normal")


def test_identical_black_frames_are_held_back_with_or_without_a_floor():
    start_line()
    (DATA / "x").mkdir()
    for shot in range(5):
        Image.new("RGB", (24, 20)).save(DATA / f"x/{shot}.png")
    findings = update(min_accuracy=50).run.results.tasks[-1].findings
    assert {finding.code for finding in findings} == {"min_accuracy", "blank"}
