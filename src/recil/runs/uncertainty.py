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
    share, size = float(outcomes.mean()), _effective_size(outcomes, clusters)
    weight = ndtri(_UPPER_QUANTILE) ** 2 / size
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = ((share + weight / 2 + side * reach) / (1 + weight) for side in (-1, 1))
    return max(0.0, min(share, float(low))), min(1.0, max(share, float(high)))


def _effective_size(outcomes: np.ndarray, clusters: ArrayLike) -> float:
    """Return the number of independent outcomes that would be as informative as these."""
    _, members, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    total, count, share = len(outcomes), len(sizes), outcomes.mean()
    if_clusters_agree = total**2 / float(sizes @ sizes)
    if count in (1, total) or share in (0, 1):
        return if_clusters_agree
    residuals = np.bincount(members, outcomes - share)
    variance = residuals @ residuals / total**2 * count / (count - 1)
    seen = variance * (total - 1) / (share * (1 - share))
    # A few errors cannot show how errors cluster, so a sixth of a wrong cluster is added.
    rarer, cluster_size = total * min(share, 1 - share), total / if_clusters_agree
    design_effect = max(1, np.average([seen, cluster_size], weights=[rarer, cluster_size / 6]))
    # A variance that rests on few clusters is itself uncertain.
    quantiles = stdtrit([total - 1, count - 1], _UPPER_QUANTILE)
    return max(if_clusters_agree, total / design_effect * (quantiles[0] / quantiles[1]) ** 2)


def paired_margin(differences: ArrayLike, clusters: ArrayLike) -> float:
    """Return how far from 0 chance takes the sum of paired `differences`, in 95% of trials.

    It is the half-width of a t-test's interval on the clusters' sums.
    """
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], np.asarray(differences))
    margin = 0.0
    if np.ptp(sums) > 1e-9:
        error = math.sqrt(len(sums) * sums.var(ddof=1))
        margin = float(stdtrit(len(sums) - 1, _UPPER_QUANTILE)) * error
    if np.count_nonzero(sums.round(9)) < _FEWEST_DIFFERING_CLUSTERS:
        return max(margin, 1.001 * float(np.abs(sums).sum()))
    return margin


def repeats_margin(first: Sequence[float], second: Sequence[float]) -> float:
    """Return how far apart chance takes the means of two samples of repeats, in 95% of trials.

    It is the half-width of a t-test's interval. If a sample has one value, the result is 0.
    """
    if min(len(first), len(second)) < 2:
        return 0
    freedom = len(first) + len(second) - 2
    squares = sum(len(sample) * np.var(sample) for sample in (first, second))
    error = math.sqrt(squares / freedom * (1 / len(first) + 1 / len(second)))
    return float(stdtrit(freedom, _UPPER_QUANTILE) * error)
