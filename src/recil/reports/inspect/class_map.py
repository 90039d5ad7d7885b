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

MIN_CLASSES_FOR_A_MAP = 3  # fewer do not span two dimensions

_MIN_GRID_ROWS = 6
_GRID_CELLS_PER_CLASS = 3
_GRID_ASPECT_RATIO = 1.5


class LookAlike(NamedTuple):
    """Two similar classes, each represented by its photo that is most like the other class."""

    first: Photo
    second: Photo
    similarity: float  # the cosine between the two classes' mean features


@dataclass(frozen=True)
class ClassMap:
    """The classes' positions in a 2D projection of feature space, and the look-alike pairs.

    Attributes:
        typical: For each class, the photo that is nearest to its mean feature.
        places: Each class's position on the first two principal components, from 0 to 1.
        explained_share: The share of the variance between classes that those two explain.
        look_alikes: Each class with its nearest neighbour, the most similar pair first.
    """

    typical: Mapping[str, Photo]
    places: Mapping[str, tuple[float, float]]
    explained_share: float
    look_alikes: Sequence[LookAlike]


class MapLayout(NamedTuple):
    columns: int
    cells: dict[str, tuple[int, int]]  # each class's column and row


def map_classes(photos: Sequence[Photo], features: NDArray[np.float32]) -> ClassMap:
    """Map the classes of `photos`, given a row of `features` for each photo."""
    features = normalize(features)
    names = list(by_class(photos))
    labels = np.array([names.index(photo.class_name) for photo in photos])
    means = np.stack([features[labels == label].mean(axis=0) for label in range(len(names))])
    means = normalize(means)

    def nearest_photo(of_label: int, to_label: int) -> Photo:
        """Return the photo of one class that is nearest to the mean of a class."""
        members = np.flatnonzero(labels == of_label)
        cosines = features[members] @ means[to_label]
        return photos[members[cosines.argmax()]]

    look_alikes = [
        LookAlike(nearest_photo(first, second), nearest_photo(second, first), similarity)
        for first, second, similarity in _nearest_neighbour_pairs(means)
    ]
    points, explained_share = _project_to_unit_square(means)
    return ClassMap(
        typical={name: nearest_photo(label, label) for label, name in enumerate(names)},
        places={name: (x, y) for name, (x, y) in zip(names, points.tolist(), strict=True)},
        explained_share=explained_share,
        look_alikes=look_alikes,
    )


def _nearest_neighbour_pairs(means: NDArray[np.float32]) -> list[tuple[int, int, float]]:
    """Pair each class with its nearest. Return both labels and their cosine, the highest first."""
    similarities = means @ means.T
    np.fill_diagonal(similarities, -np.inf)
    nearest = similarities.argmax(axis=1).tolist()
    pairs = {(min(label, other), max(label, other)) for label, other in enumerate(nearest)}

    most_similar_first = sorted(pairs, key=lambda pair: -similarities[pair])
    return [
        (first, second, float(similarities[first, second])) for first, second in most_similar_first
    ]


def _project_to_unit_square(means: NDArray[np.float32]) -> tuple[NDArray[np.float32], float]:
    """Return the first two principal components, and the share of the variance that they have."""
    pca = PCA(n_components=2, svd_solver="full").fit(means)
    points = pca.transform(means)
    extent = np.ptp(points, axis=0).clip(min=1e-9)
    points = (points - points.min(axis=0)) / extent
    return points, float(pca.explained_variance_ratio_.sum())


def lay_out_map(places: Mapping[str, tuple[float, float]]) -> MapLayout:
    """Give each class its own grid cell, as near to its position as the other classes allow."""
    cell_count = len(places) * _GRID_CELLS_PER_CLASS
    rows = max(_MIN_GRID_ROWS, math.ceil(math.sqrt(cell_count / _GRID_ASPECT_RATIO)))
    columns = round(rows * _GRID_ASPECT_RATIO)
    cells = list(product(range(columns), range(rows)))

    positions = np.array(list(places.values())) * (columns - 1, rows - 1)
    _, assigned = linear_sum_assignment(cdist(positions, cells, "sqeuclidean"))
    cell_by_class = {name: cells[index] for name, index in zip(places, assigned, strict=True)}
    return MapLayout(columns, cell_by_class)
