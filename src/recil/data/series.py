"""Finds series by their features: shots of one scene, from a camera that moves a little."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from recil.data.bursts import Bursts
from recil.data.links import among_equals, joined
from recil.data.photo import Photo, indices_by_class

# The mean cosine distance within a series, for standardised and for whitened features.
WIDEST_SERIES, WIDEST_SERIES_IF_WHITENED = 0.5, 0.6
_MOST_AT_ONCE = 2000  # clustering needs memory for each pair
Item = TypeVar("Item")


def with_series(
    bursts: Bursts, photos: Sequence[Photo], features: NDArray[Any], widest: float
) -> Bursts:
    """Join the bursts of each series, in the classes whose camera is hand-held.

    Under a fixed camera, photos with similar features are only a part's usual poses. So is a group
    that holds most of its class.
    """
    links, by_class = [*among_equals(bursts.numbers)], indices_by_class(photos)
    for indices in (by_class.get(name, []) for name in bursts.hand_held):
        for start in range(0, len(indices) - 1, _MOST_AT_ONCE):
            some = indices[start : start + _MOST_AT_ONCE]
            groups = groups_of_similar(features[some], widest)
            is_series = 2 * np.bincount(groups)[groups] <= len(some)
            pairs = among_equals(groups.tolist())
            links += [(some[first], some[second]) for first, second in pairs if is_series[first]]
    return bursts._replace(numbers=joined(len(photos), links))


def grouped_for_review(
    photos: Sequence[Item], features: Sequence[NDArray[Any]]
) -> list[list[Item]]:
    """Group photos by a model's whitened features, so that one label will mostly fit a group."""
    groups = defaultdict(list)
    numbers = groups_of_similar(np.array(features), WIDEST_SERIES_IF_WHITENED)
    for photo, number in zip(photos, numbers, strict=True):
        groups[number].append(photo)
    return list(groups.values())


def groups_of_similar(features: NDArray[Any], widest: float) -> NDArray[np.int32]:
    """Number the rows, so that those of one number have a mean cosine distance below `widest`."""
    if len(features) < 2:
        return np.ones(len(features), np.int32)
    directions = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
    distances = squareform(np.nan_to_num(1 - directions @ directions.T, nan=1), checks=False)
    return fcluster(linkage(distances.clip(min=0), "average"), widest, "distance")
