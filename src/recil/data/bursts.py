"""Finds bursts: shots of one class that were taken moments apart, or look nearly the same."""

from collections import defaultdict
from collections.abc import MutableMapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from recil.data.likeness import alike, thumbnails_of
from recil.data.photo import Photo, views_of_items
from recil.data.pixel_store import PixelStore, pixels_digest

_LONGEST_PAUSE_S = 2

# The burst numbers within a class, by a digest of its photos.
KnownBursts = MutableMapping[str, list[int]]


def find_bursts(thumbnails: NDArray[np.uint8], taken_s: NDArray[np.float64]) -> NDArray[np.int32]:
    """Return a burst number for each photo. Photos of the same burst share a number."""
    by_time = np.argsort(taken_s)
    close = np.flatnonzero(np.diff(taken_s[by_time]) <= _LONGEST_PAUSE_S)
    linked = [*zip(by_time[close], by_time[close + 1], strict=True)]
    pairs = np.array(linked + [match[:2] for match in alike(thumbnails)], int).reshape(-1, 2)
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(thumbnails),) * 2)
    return connected_components(links, directed=False)[1]


def number_bursts(
    photos: Sequence[Photo],
    store: PixelStore,
    rows: Sequence[int],
    known: KnownBursts | None = None,
) -> list[int]:
    """Return a burst number for each photo of any class. `rows` are their rows in `store`.

    The photos of a class that is `known` are not looked at. Each class is written to it.
    """
    taken_s, digests = store.capture_times_s(), store.digests()
    by_class, known = defaultdict(list), {} if known is None else known
    for index, photo in enumerate(photos):
        by_class[photo.class_name].append(index)
    numbers = np.full(len(photos), -1)
    for indices in by_class.values():
        own = [rows[index] for index in indices]
        key = pixels_digest(digests[own].tobytes() + taken_s[own].tobytes()).hex()
        known[key] = (
            known.get(key)
            or find_bursts(thumbnails_of(map(store.read, own)), taken_s[own]).tolist()
        )
        numbers[indices] = numbers.max() + 1 + np.array(known[key])
    for views in views_of_items(photos):
        if len(views) > 1:
            numbers[np.isin(numbers, numbers[views])] = numbers[views[0]]
    return numbers.tolist()
