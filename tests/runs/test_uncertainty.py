"""Intervals and margins, checked against scipy and by simulation."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from recil.runs.uncertainty import paired_margin, repeats_margin, share_interval

TRIALS = 1000
ROUNDING = 1e-9


class Scenario(NamedTuple):
    """Photos in bursts, each of which has an accuracy of its own."""

    burst_count: int
    largest_burst: int
    smallest_burst: int
    true_accuracy: float
    concentration: float  # the higher, the less the bursts' accuracies vary

    def draw_bursts(self, rng):
        """Return the number of each photo's burst."""
        sizes = rng.integers(self.smallest_burst, self.largest_burst + 1, self.burst_count)
        return np.repeat(np.arange(self.burst_count), sizes)

    def draw_accuracies(self, rng):
        """Return each burst's accuracy."""
        right = self.concentration * self.true_accuracy
        wrong = self.concentration * (1 - self.true_accuracy)
        return rng.beta(right, wrong, self.burst_count)


SCENARIOS = [
    Scenario(80, smallest_burst=1, largest_burst=1, true_accuracy=0.7, concentration=1),
    Scenario(25, smallest_burst=5, largest_burst=5, true_accuracy=0.7, concentration=1),
    Scenario(40, smallest_burst=1, largest_burst=11, true_accuracy=0.85, concentration=1),
    Scenario(60, smallest_burst=1, largest_burst=9, true_accuracy=0.95, concentration=0.5),
]


def draw_hits(rng, burst_accuracies, bursts):
    return rng.random(len(bursts)) < burst_accuracies[bursts]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_interval_covers_the_truth_19_times_in_20(scenario):
    rng = np.random.default_rng(13)
    covered = 0
    covered_ignoring_bursts = 0
    for _ in range(TRIALS):
        bursts = scenario.draw_bursts(rng)
        hits = draw_hits(rng, scenario.draw_accuracies(rng), bursts)
        low, high = share_interval(hits, bursts)
        covered += low <= scenario.true_accuracy <= high
        low, high = share_interval(hits, np.arange(len(hits)))
        covered_ignoring_bursts += low <= scenario.true_accuracy <= high

    assert 0.92 <= covered / TRIALS <= 0.98
    if scenario.largest_burst > 1:
        assert covered_ignoring_bursts / TRIALS < 0.8


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_two_equal_methods_are_seldom_called_different(scenario):
    """Half of the bursts are equally hard for both methods. The others differ by chance."""
    rng = np.random.default_rng(14)
    called_different = 0
    for _ in range(TRIALS):
        bursts = scenario.draw_bursts(rng)
        first_accuracies = scenario.draw_accuracies(rng)
        second_accuracies = scenario.draw_accuracies(rng)
        is_equally_hard = rng.random(scenario.burst_count) < 0.5
        second_accuracies[is_equally_hard] = first_accuracies[is_equally_hard]

        first_hits = draw_hits(rng, first_accuracies, bursts)
        second_hits = draw_hits(rng, second_accuracies, bursts)
        differences = first_hits.astype(float) - second_hits
        called_different += abs(differences.sum()) > paired_margin(differences, bursts)
    assert called_different / TRIALS <= 0.07


@pytest.mark.parametrize(("right", "photos"), [(228, 320), (0, 4), (4, 4), (1, 1)])
def test_without_bursts_it_is_wilsons_interval(right, photos):
    expected = stats.binomtest(right, photos).proportion_ci(method="wilson")
    assert share_interval(np.arange(photos) < right, range(photos)) == pytest.approx(expected)


def test_copies_of_a_photo_add_no_evidence():
    hits = np.arange(20) < 14
    with_copies = share_interval(hits.repeat(10), np.arange(20).repeat(10))
    assert with_copies == pytest.approx(share_interval(hits, range(20)))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 8)), min_size=1, max_size=60))
def test_bursts_never_narrow_an_interval(photos):
    hits, bursts = zip(*photos, strict=True)
    low, high = share_interval(hits, bursts)
    independent_low, independent_high = share_interval(hits, range(len(hits)))
    assert independent_low <= np.mean(hits) <= independent_high
    assert 0 <= low <= independent_low + ROUNDING
    assert independent_high - ROUNDING <= high <= 1


@pytest.mark.parametrize(("wins", "is_significant"), [(5, False), (6, True)])
def test_a_few_photos_that_all_favour_one_side_prove_nothing(wins, is_significant):
    differences = (np.arange(300) < wins).astype(float)
    assert (wins > paired_margin(differences, range(300))) == is_significant


def test_the_margin_of_seeds_is_that_of_a_t_test():
    first = [60, 62, 67]
    second = [58, 64]
    interval = stats.ttest_ind(first, second).confidence_interval()
    assert repeats_margin(first, second) == pytest.approx((interval.high - interval.low) / 2)


def test_a_single_seed_gives_no_margin():
    assert repeats_margin([60, 62, 67], [58]) == 0
