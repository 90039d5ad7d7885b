"""Joins things into groups by links between their indices."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Link = tuple[int, int]


def among_equals(keys: Iterable[object]) -> Iterator[Link]:
    firsts: dict[object, int] = {}
    for at, key in enumerate(keys):
        if (first := firsts.setdefault(key, at)) != at:
            yield first, at


def joined(count: int, links: Sequence[Link]) -> list[int]:
    """Return a number for each of `count` things, which it shares with all that it is linked to."""
    pairs = np.array(links, int).reshape(-1, 2)
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(count, count))
    return connected_components(graph, directed=False)[1].tolist()
