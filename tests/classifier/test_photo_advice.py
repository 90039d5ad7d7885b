"""What a run says about its photos: which are misfiled, and which to take next."""

import csv
from dataclasses import replace

import numpy as np

import recil
from recil.classifier.cascade import Weighing
from recil.classifier.fit import TrainingExamples, logits_left_out
from recil.classifier.held_out import HeldOut, Outcomes, leads_over
from recil.classifier.misfiles import likely_classes, rivals_by_fold, rivals_left_out
from recil.data.photo import Photo
from recil.inference.needs import find_needs
from recil.reports.terminal.run import print_model
from recil.runs.answers import Answer
from tests.support.runs import small_learn
from tests.support.station import COLOUR_OF, DATA, RUN, shoot, start_classifier, update

MISFILED_HEADINGS = ["file", "class", "likely_class"]


def read_table(name):
    with (RUN / name).open(encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_leaving_one_out_agrees_with_fitting_without_it():
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 6
    class_means = 0.5 * rng.normal(size=(6, 60))
    rows = class_means[labels] + rng.normal(size=(120, 60))
    examples = TrainingExamples(rows[:, None], labels, classes=6, part_widths=[60], shrinkage=0.1)
    everyone = np.arange(120)
    refitted = HeldOut.cross_validated([examples], folds=everyone).logits(Weighing())[everyone]
    learned = HeldOut.of_unlearned([examples], [rows]).logits(Weighing())[everyone]

    def error_of(logits):
        return (logits - refitted).std(1).mean()  # a shift of all of a photo's logits is no error

    assert error_of(logits_left_out(examples)[everyone]) < error_of(learned) / 10


def test_a_series_that_is_misfiled_as_a_whole_is_found_only_by_its_fold():
    labels = np.arange(200) % 2
    left_out = np.eye(2)[labels] + np.random.default_rng(0).normal(0, 0.05, (200, 2))
    by_fold = left_out.copy()
    by_fold[[0, 2]] = [0, 1.5]
    rivals = rivals_left_out(left_out, labels)
    outcomes = Outcomes(None, None, by_fold.argmax(1), leads_over(labels, by_fold))
    fold_rivals = rivals_by_fold(outcomes, by_fold, labels, folds=np.arange(200) % 5)
    assert likely_classes(rivals, None, labels) == {}
    assert likely_classes(rivals, fold_rivals, labels) == {0: 1, 2: 1}


def test_misfiled_photos_are_named_drawn_and_forgotten_once_moved(capsys):
    (stray,) = shoot("a", [77], COLOUR_OF["b"])
    print_model(start_classifier(photos=20))
    assert "a/a77.png (looks like b)" in capsys.readouterr().out
    assert read_table("misfiled.csv") == [MISFILED_HEADINGS, ["a/a77.png", "a", "b"]]

    explanation = recil.explain(RUN, count=1)
    for name in "ab":
        nearest_files = explanation.misfiled[0].nearest[name]
        assert [file.split("/")[0] for file in nearest_files] == [name] * 3
    assert (explanation.folder / "misfiled.png").stat().st_size > 10_000

    stray.rename(DATA / "b/b77.png")
    update()
    assert read_table("misfiled.csv") == [MISFILED_HEADINGS]
    update(undo=True)
    assert len(read_table("misfiled.csv")) == 2


def test_a_misfiled_validation_photo_is_named_and_a_small_class_needs_more():
    for name, count in {"a": 12, "b": 12, "c": 3}.items():
        shoot(name, range(count), folder=DATA / "train")
        shoot(name, range(50, 53), folder=DATA / "val")
    shoot("a", [77], COLOUR_OF["b"], DATA / "val")
    small_learn(DATA, out=RUN)

    assert read_table("misfiled.csv")[1:] == [["val/a/a77.png", "a", "b"]]
    needs = [(row[0], row[2]) for row in read_table("next-photos.csv")[1:]]
    assert needs == [("a", "session"), ("c", "more"), ("b", "enough")]


def twenty_photos(name, contexts=("belt", "hand")):
    return [
        Photo(f"{name}{shot}", name, contexts[shot % len(contexts)], "train") for shot in range(20)
    ]


def twenty_answers(name, wrong_shots=()):
    answers = []
    for shot in range(20):
        answer = "twin" if shot in wrong_shots else name
        answers.append(Answer(f"{name}{shot}", name, answer, score=1, burst=shot, digest=None))
    return answers


def test_each_kind_of_weakness_gets_its_own_advice():
    photos = twenty_photos("good") + twenty_photos("absent", contexts=["belt"])
    answers = twenty_answers("good") + twenty_answers("absent")
    wrong_shots = {"in hand": range(1, 20, 2), "by series": range(4), "alike": range(6)}
    for name, shots in wrong_shots.items():
        photos += twenty_photos(name)
        answers += twenty_answers(name, shots)

    needs = find_needs(answers, photos, {"by series": 100, "alike": 70})
    assert [(name, need.code, need.text.split(",")[0]) for name, need in needs.items()] == [
        ("in hand", "context", "in hand"),
        ("alike", "views", "from the sides that tell it from twin"),
        ("by series", "session", "on another day and in other poses"),
        ("absent", "context", "in hand"),
    ]


def test_a_good_class_needs_nothing_and_an_unscored_one_needs_more_photos():
    answers = twenty_answers("good")
    without_contexts = [replace(photo, context=None) for photo in twenty_photos("good")]
    assert find_needs(answers, without_contexts, {}) == {}

    photos = twenty_photos("good") + twenty_photos("absent", contexts=["belt"])
    assert find_needs(answers, photos, {})["absent"].code == "more"
