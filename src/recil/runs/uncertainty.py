"""95% intervals and margins for outcomes that come in clusters, such as a burst's photos.

The outcomes of one cluster tend to agree, so they say less than as many independent ones would.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit  # scipy.stats takes a second to import

_UPPER_QUANTILE = 0.975
# Fewer clusters than this can all fall on one side by chance more often than 1 time in 20.
_FEWEST_DIFFERING_CLUSTERS = 6


def share_interval(hits: ArrayLike, clusters: ArrayLike) -> tuple[float, float]:
    """Return the 95% interval of the share of true `hits`, from 0 to 1.

    It is Wilson's interval at the effective sample size (Korn and Graubard 1998).
    """
    outcomes = np.asarray(hits, dtype=float)
    share = float(outcomes.mean())
    weight = ndtri(_UPPER_QUANTILE) ** 2 / _effective_size(outcomes, clusters)
    half_width = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low = float((share + weight / 2 - half_width) / (1 + weight))
    high = float((share + weight / 2 + half_width) / (1 + weight))
    # Rounding must not put an end beyond the share, or outside 0 to 1.
    return max(0.0, min(share, low)), min(1.0, max(share, high))


def _effective_size(outcomes: np.ndarray, clusters: ArrayLike) -> float:
    """Return the number of independent outcomes that would be as informative as these."""
    _, cluster_indices, cluster_sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    outcome_count = len(outcomes)
    cluster_count = len(cluster_sizes)
    share = outcomes.mean()
    # Kish's effective size, if all the outcomes in a cluster were the same.
    smallest_size = outcome_count**2 / float(cluster_sizes @ cluster_sizes)
    if cluster_count in (1, outcome_count) or share in (0, 1):
        return smallest_size

    residuals = np.bincount(cluster_indices, outcomes - share)
    variance = residuals @ residuals / outcome_count**2 * cluster_count / (cluster_count - 1)
    observed_effect = variance * (outcome_count - 1) / (share * (1 - share))

    # A few errors cannot show how errors cluster, so a sixth of a wrong cluster is added.
    rarer_count = outcome_count * min(share, 1 - share)
    cluster_size = outcome_count / smallest_size
    blended = np.average([observed_effect, cluster_size], weights=[rarer_count, cluster_size / 6])
    design_effect = max(1, blended)

    # A variance that rests on few clusters is itself uncertain.
    t_of_outcomes, t_of_clusters = stdtrit([outcome_count - 1, cluster_count - 1], _UPPER_QUANTILE)
    size = outcome_count / design_effect * (t_of_outcomes / t_of_clusters) ** 2
    return max(smallest_size, size)


def paired_margin(differences: ArrayLike, clusters: ArrayLike) -> float:
    """Return how far from 0 chance takes the sum of paired `differences`, in 95% of trials.

    It is the half-width of a t-test's interval on the clusters' sums.
    """
    _, cluster_indices = np.unique(clusters, return_inverse=True)
    sums = np.bincount(cluster_indices, np.asarray(differences))
    margin = 0.0
    if np.ptp(sums) > 1e-9:
        standard_error = math.sqrt(len(sums) * sums.var(ddof=1))
        margin = float(stdtrit(len(sums) - 1, _UPPER_QUANTILE)) * standard_error
    if np.count_nonzero(sums.round(9)) < _FEWEST_DIFFERING_CLUSTERS:
        # So few clusters prove nothing, so the margin exceeds any sum that they could have.
        return max(margin, 1.001 * float(np.abs(sums).sum()))
    return margin


def repeats_margin(first: Sequence[float], second: Sequence[float]) -> float:
    """Return how far apart chance takes the means of two samples of repeats, in 95% of trials.

    It is the half-width of a t-test's interval. If a sample has one value, the result is 0.
    """
    if min(len(first), len(second)) < 2:
        return 0
    degrees_of_freedom = len(first) + len(second) - 2
    sum_of_squares = sum(len(sample) * np.var(sample) for sample in (first, second))
    pooled_variance = sum_of_squares / degrees_of_freedom
    standard_error = math.sqrt(pooled_variance * (1 / len(first) + 1 / len(second)))
    return float(stdtrit(degrees_of_freedom, _UPPER_QUANTILE) * standard_error)
