"""Finds series by their features. A series is several shots of one scene from a moving camera.

Such shots differ too much in their pixels to count as near-duplicates, but are no more independent.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from recil.data.bursts import Bursts
from recil.data.links import Link, group_numbers, links_between_equals
from recil.data.photo import Photo, indices_by_class
from recil.models.rows import Rows

# The largest mean cosine distance within a series, for standardised and for whitened features.
MAX_SERIES_DISTANCE = 0.5
MAX_WHITENED_SERIES_DISTANCE = 0.6
_MOST_AT_ONCE = 2000  # clustering needs memory for each pair

Item = TypeVar("Item")


def with_series(
    bursts: Bursts, photos: Sequence[Photo], features: Rows, max_distance: float
) -> Bursts:
    """Join the bursts of each series, in the classes whose camera is hand-held.

    Under a fixed camera, photos with similar features are only a part's usual poses.
    """
    links = list(links_between_equals(bursts.numbers))
    class_indices = indices_by_class(photos)
    for name in bursts.hand_held:
        indices = class_indices.get(name, [])
        for start in range(0, len(indices) - 1, _MOST_AT_ONCE):
            batch = indices[start : start + _MOST_AT_ONCE]
            for first, second in _links_within_series(features[np.array(batch)], max_distance):
                links.append((batch[first], batch[second]))
    return Bursts(group_numbers(len(photos), links), bursts.hand_held)


def grouped_for_review(
    photos: Sequence[Item], features: Sequence[NDArray[Any]]
) -> list[list[Item]]:
    """Group photos by a model's whitened features, so that one label will mostly fit a group."""
    clusters = _cluster(np.array(features), MAX_WHITENED_SERIES_DISTANCE)
    groups = defaultdict(list)
    for photo, cluster in zip(photos, clusters, strict=True):
        groups[cluster].append(photo)
    return list(groups.values())


def _links_within_series(features: NDArray[Any], max_distance: float) -> Iterator[Link]:
    clusters = _cluster(features, max_distance)
    sizes = np.bincount(clusters)
    for first, second in links_between_equals(clusters.tolist()):
        # A cluster that holds most of its class is the part's usual pose, and not a series.
        if sizes[clusters[first]] <= len(features) / 2:
            yield first, second


def _cluster(features: NDArray[Any], max_distance: float) -> NDArray[np.int32]:
    """Return each row's cluster, by average linkage on cosine distances."""
    if len(features) < 2:
        return np.ones(len(features), np.int32)
    directions = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
    distances = np.nan_to_num(1 - directions @ directions.T, nan=1)
    condensed = squareform(distances, checks=False).clip(min=0)
    return fcluster(linkage(condensed, "average"), max_distance, "distance")
