"""Groups items by links between their indices, as the connected components of a graph."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Link = tuple[int, int]


def links_between_equals(keys: Iterable[object]) -> Iterator[Link]:
    """Link each repeated key to its first occurrence."""
    first_index_of: dict[object, int] = {}
    for index, key in enumerate(keys):
        first_index = first_index_of.setdefault(key, index)
        if first_index != index:
            yield first_index, index


def group_numbers(count: int, links: Sequence[Link]) -> list[int]:
    """Number `count` items, so that those which a chain of links connects share their number."""
    pairs = np.array(links, int).reshape(-1, 2)
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(count, count))
    _, numbers = connected_components(graph, directed=False)
    return numbers.tolist()
