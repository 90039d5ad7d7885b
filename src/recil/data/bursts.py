"""Finds bursts: shots of one class that were taken moments apart, or look nearly the same."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from recil.data.likeness import alike, thumbnails_of
from recil.data.photo import Photo
from recil.data.pixel_store import PixelStore

_LONGEST_PAUSE_S = 2


def find_bursts(thumbnails: NDArray[np.uint8], taken_s: NDArray[np.float64]) -> NDArray[np.int32]:
    """Return a burst number for each photo. Photos of the same burst share a number."""
    by_time = np.argsort(taken_s)
    close = np.flatnonzero(np.diff(taken_s[by_time]) <= _LONGEST_PAUSE_S)
    linked = [*zip(by_time[close], by_time[close + 1], strict=True)]
    pairs = np.array(linked + [match[:2] for match in alike(thumbnails)], int).reshape(-1, 2)
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(thumbnails),) * 2)
    return connected_components(links, directed=False)[1]


def number_bursts(photos: Sequence[Photo], store: PixelStore, rows: Sequence[int]) -> list[int]:
    """Return a burst number for each photo of any class. `rows` are their rows in `store`."""
    squares, taken_s = store.pixels(), store.capture_times_s()
    by_class = defaultdict(list)
    for index, photo in enumerate(photos):
        by_class[photo.class_name].append(index)
    numbers = np.full(len(photos), -1)
    for indices in by_class.values():
        own = [rows[index] for index in indices]
        thumbnails = thumbnails_of(squares[row] for row in own)
        numbers[indices] = numbers.max() + 1 + find_bursts(thumbnails, taken_s[own])
    return numbers.tolist()
