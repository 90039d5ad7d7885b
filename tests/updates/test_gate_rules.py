"""Each rule of the gate, on values."""

import numpy as np
import pytest

from recil.data.photo import Photo
from recil.runs.answers import Answer, accuracy_of_count
from recil.runs.error_threshold import ErrorThreshold
from recil.updates import gate
from recil.updates.comparison import AnswerPair

OLD_CLASSES = {"a", "b"}


def pairs_of_a(kept=0, lost_to_b=0, lost_to_new=0, gained=0):
    """Return the two models' answers for photos of the class a."""
    return (
        kept * [AnswerPair("a", before="a", after="a")]
        + lost_to_b * [AnswerPair("a", before="a", after="b")]
        + lost_to_new * [AnswerPair("a", before="a", after="new")]
        + gained * [AnswerPair("a", before="b", after="a")]
    )


def photos_of(name, digests):
    return [Photo(f"{name}/{digest}.png", name, None, "train", digest) for digest in digests]


def no_lookalikes(shown, folder):
    return []


@pytest.mark.parametrize(
    ("lost", "gained", "kept", "is_significant"),
    [
        (7, 0, 3, True),  # 2 ** -7 is below 1%
        (6, 0, 0, False),
        (10, 1, 5, True),  # 12 / 2 ** 11
        (9, 1, 5, False),  # 11 / 2 ** 10
        (10, 0, 21, False),  # under a third
        (0, 0, 0, False),
    ],
)
def test_a_loss_counts_if_it_is_large_and_no_chance(lost, gained, kept, is_significant):
    pairs = pairs_of_a(kept=kept, lost_to_b=lost, gained=gained)
    assert gate.is_significant_loss(pairs, min_share=1 / 3) == is_significant


@pytest.mark.parametrize(
    ("pairs", "is_worse"),
    [
        (pairs_of_a(kept=66, lost_to_b=34), True),
        (pairs_of_a(kept=67, lost_to_b=33), False),
        (pairs_of_a(kept=29, lost_to_new=71), True),
        (pairs_of_a(kept=31, lost_to_new=69), False),
    ],
)
def test_a_class_may_lose_more_to_a_new_class_than_to_an_old_one(pairs, is_worse):
    assert gate.is_class_worse(pairs, OLD_CLASSES, no_lookalikes) == is_worse


def test_a_smaller_loss_counts_if_the_classs_photos_were_filed_under_its_rival():
    def lookalikes(shown, folder):
        return photos_of("b", "12") if shown == "a" and folder == "b" else []

    assert gate.is_class_worse(pairs_of_a(kept=84, lost_to_b=16), OLD_CLASSES, lookalikes)
    assert not gate.is_class_worse(pairs_of_a(kept=86, lost_to_b=14), OLD_CLASSES, lookalikes)


def test_the_whole_is_worse_by_five_points_without_what_new_classes_take():
    assert gate.is_worse_overall(pairs_of_a(kept=189, lost_to_b=11), OLD_CLASSES)
    assert not gate.is_worse_overall(pairs_of_a(kept=191, lost_to_b=9), OLD_CLASSES)
    assert not gate.is_worse_overall(pairs_of_a(kept=100, lost_to_new=100), OLD_CLASSES)


def flat_pixels(level, noise=1):
    pixels = level + np.random.default_rng(0).integers(0, noise, (96, 96, 3))
    pixels[0, 5] = 99  # a hot pixel
    return pixels.astype(np.uint8)


def pixels_with_a_part():
    pixels = flat_pixels(90)
    pixels[20:40, 20:40] = 200
    return pixels


@pytest.mark.parametrize(("level", "noise"), [(0, 1), (5, 12), (255, 1), (90, 1)])
def test_a_class_of_black_white_or_grey_photos_is_blank(level, noise):
    sample = dict.fromkeys(photos_of("x", "123"), flat_pixels(level, noise))
    assert gate.blank_class("x", sample).text == "the photos of x are blank"


def test_a_class_is_not_blank_if_half_of_its_photos_show_something():
    blank, good = photos_of("x", "12")
    assert gate.blank_class("x", {blank: flat_pixels(0), good: pixels_with_a_part()}) is None


@pytest.mark.parametrize(("digests", "fails"), [("123xyz", True), ("12xyz", False), ("12", True)])
def test_three_exact_copies_fail_and_so_does_a_class_of_nothing_else(digests, fails):
    photos = {"a": photos_of("a", "123456"), "x": photos_of("x", digests)}
    assert bool(gate.exact_copies("x", photos["x"], photos)) == fails


def answers_for(name, right, taken_for, wrong):
    given = right * [name] + wrong * [taken_for]
    return [Answer("file", name, answer, score=1, burst=0, digest=None) for answer in given]


@pytest.mark.parametrize(
    ("right", "wrong", "fails"),
    [
        (5, 5, True),
        (7, 3, False),  # too small a share
        (2, 2, False),  # too few photos
    ],
)
def test_two_classes_that_are_often_confused_are_twins(right, wrong, fails):
    answers = answers_for("x", right, "a", wrong) + answers_for("a", right, "x", wrong)
    assert bool(gate.twin_class("x", ["a", "x"], answers, is_new_name=True)) == fails


def test_a_name_that_differs_only_in_case_is_a_twin_only_while_it_is_new():
    classes = ["Bolt", "bolt"]
    assert "differ only in case" in gate.twin_class("bolt", classes, [], is_new_name=True).text
    assert gate.twin_class("bolt", classes, [], is_new_name=False) is None


@pytest.mark.parametrize(
    ("percent", "photos", "percent_of_others", "fails"),
    [
        (10, 20, 100, True),
        (30, 20, 100, False),
        (0, 3, 100, False),  # too few to tell
        (10, 20, 30, False),  # the others are poor too
    ],
)
def test_a_class_is_unlearned_if_it_is_far_below_the_others(
    percent, photos, percent_of_others, fails
):
    accuracies = {
        "a": accuracy_of_count(percent_of_others, 20),
        "x": accuracy_of_count(percent, photos),
    }
    assert bool(gate.unlearned_class("x", accuracies)) == fails


def automating(percent, max_error=5):
    return ErrorThreshold(
        max_error=max_error,
        min_score=0.9,
        min_score_together=None,
        automated=percent,
        photos=100,
        bursts=100,
        longest_burst=1,
    )


@pytest.mark.parametrize(
    ("before", "after", "fails"),
    [
        (None, automating(0), True),
        (automating(90), automating(0, max_error=1), True),
        (automating(90), automating(30, max_error=1), False),
        (automating(90), automating(0), False),
        (automating(0), automating(0, max_error=1), False),
        (automating(90), None, False),
    ],
)
def test_only_a_new_limit_is_held_back_for_automating_nothing(before, after, fails):
    assert bool(gate.unmet_limit(before, after)) == fails
