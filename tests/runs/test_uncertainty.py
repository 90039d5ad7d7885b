import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from recil.runs.uncertainty import paired_margin, repeats_margin, share_interval

TRIALS = 1000
# The number of bursts, their sizes, the true accuracy, and how little the bursts' accuracies vary.
SCENES = [
    (80, (1, 2), 0.7, 1),
    (25, (5, 6), 0.7, 1),
    (40, (1, 12), 0.85, 1),
    (60, (1, 10), 0.95, 0.5),
]


def bursts_and_chances(dice, count, sizes, truth, evenness):
    bursts = np.repeat(np.arange(count), dice.integers(*sizes, count))
    return bursts, dice.beta(evenness * truth, evenness * (1 - truth), count)[bursts]


@pytest.mark.parametrize("scene", SCENES)
def test_the_interval_covers_the_truth_19_times_in_20(scene):
    dice, covered, covered_if_independent = np.random.default_rng(13), 0, 0
    for _ in range(TRIALS):
        bursts, chances = bursts_and_chances(dice, *scene)
        hits = dice.random(len(bursts)) < chances
        low, high = share_interval(hits, bursts)
        covered += low <= scene[2] <= high
        low, high = share_interval(hits, np.arange(len(hits)))
        covered_if_independent += low <= scene[2] <= high
    print(f"coverage {covered / TRIALS:.1%}, ignoring bursts {covered_if_independent / TRIALS:.1%}")
    assert 0.92 <= covered / TRIALS <= 0.98
    assert scene[1] == (1, 2) or covered_if_independent / TRIALS < 0.8


@pytest.mark.parametrize("scene", SCENES)
def test_two_equal_methods_are_seldom_called_different(scene):
    """Half of the bursts are as hard for both methods. The others are hard for one by chance."""
    dice, called_different = np.random.default_rng(14), 0
    count, _, truth, evenness = scene
    for _ in range(TRIALS):
        bursts, own = bursts_and_chances(dice, *scene)
        other = dice.beta(evenness * truth, evenness * (1 - truth), count)[bursts]
        other = np.where((dice.random(count) < 0.5)[bursts], own, other)
        first, second = (dice.random(len(bursts)) < chances for chances in (own, other))
        differences = first.astype(float) - second
        called_different += abs(differences.sum()) > paired_margin(differences, bursts)
    print(f"called different {called_different / TRIALS:.1%}")
    assert called_different / TRIALS <= 0.07


@pytest.mark.parametrize(("right", "photos"), [(228, 320), (0, 4), (4, 4), (1, 1)])
def test_without_bursts_it_is_wilsons_interval(right, photos):
    expected = stats.binomtest(right, photos).proportion_ci(method="wilson")
    assert share_interval(np.arange(photos) < right, range(photos)) == pytest.approx(expected)


def test_copies_of_a_photo_add_no_evidence():
    hits = np.arange(20) < 14
    copied = share_interval(hits.repeat(10), np.arange(20).repeat(10))
    assert copied == pytest.approx(share_interval(hits, range(20)))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 8)), min_size=1, max_size=60))
def test_bursts_never_narrow_an_interval(photos):
    hits, bursts = zip(*photos, strict=True)
    low, high = share_interval(hits, bursts)
    plain_low, plain_high = share_interval(hits, range(len(hits)))
    assert (
        0
        <= low
        <= plain_low + 1e-9
        <= np.mean(hits) + 1e-9
        <= plain_high + 1e-9
        <= high + 2e-9
        <= 1 + 2e-9
    )


@pytest.mark.parametrize(("wins", "is_clear"), [(5, False), (6, True)])
def test_a_few_photos_that_all_favour_one_side_prove_nothing(wins, is_clear):
    differences = np.arange(300) < wins
    assert (wins > paired_margin(differences.astype(float), range(300))) == is_clear


def test_the_margin_of_seeds_is_that_of_a_t_test():
    first, second = [60, 62, 67], [58, 64]
    interval = stats.ttest_ind(first, second).confidence_interval()
    assert repeats_margin(first, second) == pytest.approx((interval.high - interval.low) / 2)
    assert repeats_margin(first, [58]) == 0
