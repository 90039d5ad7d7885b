"""Wins and ties that are judged photo by photo, and what makes runs one setting."""

from itertools import count

import pytest

import recil
from recil.config.comparison import CostSettings
from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.reports.compare.comparison import compare_results
from recil.reports.compare.gaps import accuracy_gap
from recil.reports.compare.wording import finding
from recil.runs.answers import VALIDATION, Answer, accuracy_of, save_answers
from recil.runs.folder import SPLIT, Run
from recil.runs.split_file import save_split
from tests.support.results import made_up_results, stored

PHOTO_COUNT = 100
FOLDER_NUMBERS = count()


def stored_run(
    right_on,
    *,
    kwh=1,
    burst_size=1,
    training_pixels="old",
    validation_pixels="old",
    code="a",
    version="1",
    **options,
):
    """Store a run of one task under `runs`, with its split and its answer for each photo.

    Args:
        right_on: The numbers of the validation photos that it gets right, of 100.
        kwh: The task's net energy.
        burst_size: How many consecutive photos are near-duplicates.
        training_pixels: Runs with the same text have the same training photos.
        validation_pixels: Runs with the same text have the same validation photos.
        code: The character that the hash of the method's file consists of.
        version: The release of recil that made the run.
        options: Further options of `recil.run`.
    """
    answers = [
        Answer(
            file=f"val/part0/{index}.png",
            truth="part0",
            answer="part0" if index in right_on else "part1",
            score=0.9,
            burst=index // burst_size,
            digest=f"{validation_pixels}{index}",
        )
        for index in range(PHOTO_COUNT)
    ]
    accuracy = accuracy_of(answers)
    results = made_up_results([accuracy.accuracy], [kwh], **options)
    results.tasks[0].metrics |= accuracy.as_metrics("accuracy/top1")
    results.environment |= {"method_sha256": code * 64, "version": version}
    run = Run(stored(results, f"runs/{next(FOLDER_NUMBERS)}"), results)
    save_answers(run.answers_file(0), {VALIDATION: answers})

    train = [Photo("train/part0/0.png", "part0", None, "train", digest=training_pixels)]
    val = [Photo(answer.file, "part0", None, "val", digest=answer.digest) for answer in answers]
    split = Catalog(source=None, classes=["part0", "part1"], increments=[2], train=train, val=val)
    save_split(split, run.folder / SPLIT)
    return run


def compare(*runs):
    return compare_results(runs, CostSettings())


def test_a_gap_of_55_points_is_a_win_with_one_seed():
    der = stored_run(range(90), kwh=4, method="der")
    podnet = stored_run(range(35))
    sentences = finding(compare(der, podnet))
    assert sentences[0].startswith("Choose der. It ends at 90.0% of 100 validation photos")
    assert sentences[1].startswith("der wins on accuracy")
    assert "one seed" not in " ".join(sentences)


def test_the_same_gap_is_a_win_or_a_tie_by_the_photos_that_differ():
    """8 photos that only one gets right are a lead. 28 against 20 are not."""
    der = stored_run(range(78), kwh=4, method="der")
    right_on_the_same_photos = stored_run(range(70))
    right_on_other_photos = stored_run(range(28, 98))

    assert compare(der, right_on_the_same_photos).recommended.label == "der"
    tie = compare(der, right_on_other_photos)
    assert tie.recommended.label == "podnet"
    assert "der and podnet tie on accuracy: der leads podnet by 8.0 points" in finding(tie)[1]


def test_a_lead_within_one_burst_is_a_tie():
    der = stored_run(range(80), kwh=4, burst_size=10, method="der")
    podnet = stored_run(range(70), burst_size=10)
    assert compare(der, podnet).recommended.label == "podnet"


def test_a_wide_gap_is_no_tie_even_if_the_photos_cannot_prove_it():
    der = stored_run(range(100), kwh=4, burst_size=25, method="der")
    podnet = stored_run(range(25), burst_size=25)
    sentences = finding(compare(der, podnet))
    assert sentences[0].startswith("Choose der.")
    assert "too few or too alike to prove it" in sentences[1]


@pytest.mark.parametrize(("right_with_second_seed", "is_clear"), [(71, True), (40, False)])
def test_a_lead_must_also_exceed_what_seeds_give(right_with_second_seed, is_clear):
    der, podnet = compare(
        stored_run(range(85), method="der", seed=1),
        stored_run(range(86), method="der", seed=2),
        stored_run(range(70), seed=1),
        stored_run(range(right_with_second_seed), seed=2),
    ).groups
    assert accuracy_gap(der, podnet).is_clear == is_clear


@pytest.mark.parametrize(("der_kwh", "chosen"), [(1.04, "der"), (1.2, "podnet")])
def test_where_costs_are_equal_within_their_noise_accuracy_decides(der_kwh, chosen):
    der = stored_run(range(78), kwh=der_kwh, method="der")
    podnet = stored_run(range(28, 98), kwh=1)
    assert compare(der, podnet).recommended.label == chosen


def test_of_equal_settings_the_one_with_less_work_is_chosen():
    der = stored_run(range(70), kwh=1.01, method="der")
    podnet = stored_run(range(70), kwh=1)
    assert compare(der, podnet).recommended.label == "podnet"
    assert compare(podnet, der).recommended.label == "podnet"


def test_an_edited_method_file_is_another_setting():
    before = stored_run(range(40), method="/own.py:Own")
    after = stored_run(range(90), method="/own.py:Own", code="b", version="2")
    groups = compare(before, after).groups
    averages = {group.label: group.summary("summary/accuracy_avg").mean for group in groups}
    assert averages == {"own.py:Own, code=bbbbbb": 90, "own.py:Own, code=aaaaaa": 40}
    assert recil.plan("runs", min_accuracy=80).best.accuracies == [90]


@pytest.mark.parametrize(("later_version", "group_count"), [("1", 2), ("2", 1)])
def test_a_built_in_method_changes_by_an_edit_and_not_by_a_release(later_version, group_count):
    before = stored_run(range(70))
    after = stored_run(range(72), code="b", version=later_version, seed=2)
    assert len(compare(before, after).groups) == group_count


def test_other_training_photos_are_another_setting():
    comparison = compare(stored_run(range(40)), stored_run(range(90), training_pixels="new"))
    assert [len(group.runs) for group in comparison.groups] == [1, 1]
    assert comparison.recommended.label.startswith("podnet, photos=")
    assert "trained on different photos" in comparison.caveats[0]


def test_other_validation_photos_name_no_winner_even_for_another_method():
    podnet = stored_run(range(40))
    der = stored_run(range(90), validation_pixels="new", method="der")
    assert "no best setting" in finding(compare(podnet, der))[0]
    with pytest.raises(recil.InputError, match="differ in validation photos"):
        recil.plan("runs", min_accuracy=80)


def test_the_same_photos_are_comparable_at_another_size_and_path():
    original = stored_run(range(40))
    moved = stored_run(
        range(90), training_pixels="new", validation_pixels="new", image_size=96, data="/moved"
    )
    comparison = compare(original, moved)
    assert comparison.recommended.runs[0].id == moved.results.id
    assert comparison.caveats == []
