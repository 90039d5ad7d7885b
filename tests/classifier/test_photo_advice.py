"""What a run says about its photos: which are misfiled, and which to take next."""

import csv
from dataclasses import replace

import numpy as np

import recil
from recil.classifier.fit import Examples, logits_left_out
from recil.classifier.misfiles import likely_classes
from recil.data.photo import Photo
from recil.inference.needs import find_needs
from recil.reports.terminal.run import print_run
from recil.runs.answers import Answer
from tests.support.runs import small_learn
from tests.support.station import COLOUR_OF, DATA, RUN, shoot, start_line, update


def table(name):
    with (RUN / name).open(encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_leaving_one_out_agrees_with_fitting_without_it():
    dice, labels = np.random.default_rng(0), np.arange(120) % 6
    rows = dice.normal(size=(6, 60))[labels] * 0.5 + dice.normal(size=(120, 60))
    examples = Examples(rows[:, None], labels, 6, [60], 0.1)
    refitted = np.concatenate(
        [
            fit.head.logits(rows[is_out])
            for is_out, fit in examples.fits_without_each(np.arange(120))
        ]
    )
    left_in, left_out = examples.fit.head.logits(rows), logits_left_out(examples)
    # What is added to all of a photo's logits changes nothing.
    assert (left_out - refitted).std(1).mean() < (left_in - refitted).std(1).mean() / 10


def test_a_series_that_speaks_for_itself_is_found_by_its_fold():
    labels = np.arange(200) % 2
    left_out = np.eye(2)[labels] + np.random.default_rng(0).normal(0, 0.05, (200, 2))
    by_fold = left_out.copy()
    by_fold[[0, 2]] = 0, 1.5
    assert (likely_classes(left_out, None, labels), likely_classes(left_out, by_fold, labels)) == (
        {},
        {0: 1, 2: 1},
    )


def test_misfiled_photos_are_named_drawn_and_forgotten_once_moved(capsys):
    (stray,) = shoot("a", [77], COLOUR_OF["b"])
    print_run(start_line(photos=20))
    assert "a/a77.png (looks like b)" in capsys.readouterr().out
    assert table("misfiled.csv") == [["file", "class", "likely_class"], ["a/a77.png", "a", "b"]]
    explanation = recil.explain(RUN, count=1)
    nearest = explanation.misfiled[0].nearest
    assert {name: [file[0] for file in nearest[name]] for name in "ab"} == {
        "a": [*"aaa"],
        "b": [*"bbb"],
    }
    assert (explanation.folder / "misfiled.png").stat().st_size > 10_000
    stray.rename(DATA / "b/b77.png")
    update()
    assert len(table("misfiled.csv")) == 1
    update(undo=True)
    assert len(table("misfiled.csv")) == 2


def test_a_misfiled_validation_photo_is_named_and_a_small_class_needs_more():
    for name, count in (("a", 12), ("b", 12), ("c", 3)):
        shoot(name, range(count), folder=DATA / "train")
        shoot(name, range(50, 53), folder=DATA / "val")
    shoot("a", [77], COLOUR_OF["b"], DATA / "val")
    small_learn(DATA, out=RUN)
    assert table("misfiled.csv")[1:] == [["val/a/a77.png", "a", "b"]]
    assert [row[::2] for row in table("next-photos.csv")[1:]] == [
        ["a", "session"],
        ["c", "more"],
        ["b", "enough"],
    ]


def test_each_kind_of_weakness_gets_its_own_advice():
    def shot(name, contexts, wrong):
        return [
            (
                Photo(f"{name}{at}", name, contexts[at % len(contexts)], "train"),
                Answer(f"{name}{at}", name, "twin" if at in wrong else name, 1, at, None),
            )
            for at in range(20)
        ]

    both = ["belt", "hand"]
    photos, answers = zip(
        *shot("good", both, ()),
        *shot("absent", ["belt"], ()),
        *shot("in hand", both, range(1, 20, 2)),
        *shot("by series", both, range(4)),
        *shot("alike", both, range(6)),
        strict=True,
    )
    needs = find_needs(answers, photos, {"by series": 100, "alike": 70})
    assert [(name, one.code, one.text.split(",")[0]) for name, one in needs.items()] == [
        ("in hand", "context", "in hand"),
        ("alike", "views", "from the sides that tell it from twin"),
        ("by series", "session", "on another day and in other poses"),
        ("absent", "context", "in hand"),
    ]
    assert find_needs(answers[:20], [replace(one, context=None) for one in photos[:20]], {}) == {}
    assert find_needs(answers[:20], photos[:40], {})["absent"].code == "more"
