"""Maps the classes in two dimensions by a backbone's features, and finds look-alike classes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from recil.data.photo import Photo, by_class

LEAST_CLASSES = 3  # fewer do not span two dimensions
_LEAST_ROWS, _CELLS_PER_CLASS, _ASPECT = 6, 3, 1.5


class LookAlike(NamedTuple):
    """Two similar classes, each represented by its photo that is most like the other class."""

    first: Photo
    second: Photo
    similarity: float  # the cosine between the two classes' mean features


@dataclass(frozen=True)
class ClassMap:
    """The classes' positions in a 2D projection of feature space, and the look-alike pairs."""

    typical: Mapping[str, Photo]  # for each class, the photo nearest to its mean feature
    places: Mapping[str, tuple[float, float]]  # from 0 to 1, on the first two principal components
    explained_share: float  # the share of the variance between classes that the two explain
    look_alikes: Sequence[LookAlike]  # each class with its nearest neighbour, most similar first


def on_grid(places: Mapping[str, tuple[float, float]]) -> tuple[int, dict[str, tuple[int, int]]]:
    """Give each class its own grid cell, as near to its position as the other classes allow.

    Return the number of columns, and each class's column and row.
    """
    rows = max(_LEAST_ROWS, math.ceil(math.sqrt(len(places) * _CELLS_PER_CLASS / _ASPECT)))
    columns = round(rows * _ASPECT)
    cells = list(product(range(columns), range(rows)))
    wanted = np.array(list(places.values())) * (columns - 1, rows - 1)
    _, chosen = linear_sum_assignment(cdist(wanted, cells, "sqeuclidean"))
    return columns, {name: cells[cell] for name, cell in zip(places, chosen, strict=True)}


def sample(photos: Sequence[Photo], per_class: int) -> list[Photo]:
    """Pick up to `per_class` photos of each class, evenly spaced so each context has its share."""
    chosen = []
    for members in by_class(photos).values():
        members.sort(key=lambda photo: photo.context or "")
        count = min(per_class, len(members))
        chosen += [members[int((pick + 0.5) * len(members) / count)] for pick in range(count)]
    return chosen


def map_classes(photos: Sequence[Photo], features: NDArray[np.float32]) -> ClassMap:
    unit = normalize(features)
    names = list(by_class(photos))
    labels = np.array([names.index(photo.class_name) for photo in photos])
    means = normalize(np.stack([unit[labels == label].mean(0) for label in range(len(names))]))

    def nearest_photo(label: int, to_label: int) -> Photo:
        own = np.flatnonzero(labels == label)
        return photos[own[(unit[own] @ means[to_label]).argmax()]]

    similarities = means @ means.T
    np.fill_diagonal(similarities, -np.inf)
    pairs = {(min(pair), max(pair)) for pair in enumerate(similarities.argmax(1).tolist())}
    look_alikes = [
        LookAlike(nearest_photo(a, b), nearest_photo(b, a), float(similarities[a, b]))
        for a, b in sorted(pairs, key=lambda pair: -similarities[pair])
    ]
    plane = PCA(2, svd_solver="full").fit(means)
    points = plane.transform(means)
    points = (points - points.min(0)) / np.ptp(points, axis=0).clip(min=1e-9)
    return ClassMap(
        {name: nearest_photo(label, label) for label, name in enumerate(names)},
        {name: (x, y) for name, (x, y) in zip(names, points.tolist(), strict=True)},
        float(plane.explained_variance_ratio_.sum()),
        look_alikes,
    )
