"""Matrices with a row for each photo, which may be too large to hold, such as photos × classes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_ROWS_PER_CHUNK = 512
# A sample holds about this many numbers, unless that would be too few rows to fit anything to.
_SAMPLED_NUMBERS = 1_000_000
_LEAST_SAMPLED_ROWS = 500


class Rows(Protocol):
    """An array, or `ComputedRows`."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: Integers, /) -> Floats: ...


@dataclass(frozen=True)
class ComputedRows:
    """A matrix whose rows are computed each time that they are asked for."""

    count: int
    compute: Callable[[Integers], Floats]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, indices: Integers, /) -> Floats:
        return self.compute(indices)


def in_chunks(count: int) -> Iterator[Integers]:
    """Yield the indices from 0 to `count` - 1, a few hundred at a time."""
    for start in range(0, count, _ROWS_PER_CHUNK):
        yield np.arange(start, min(count, start + _ROWS_PER_CHUNK))


def sample_of_rows(count: int, width: int) -> Integers:
    """Return the indices of all rows of a small matrix, or of a seeded sample of a large one's."""
    size = min(count, max(_LEAST_SAMPLED_ROWS, _SAMPLED_NUMBERS // width))
    # Evenly spaced rows could all be the first photos of their classes.
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))
