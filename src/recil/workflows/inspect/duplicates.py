"""Finds validation photos that have a duplicate or a near-duplicate among the training photos."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.data.likeness import alike
from recil.data.photo import Photo


class Duplicate(NamedTuple):
    """A validation photo, and the training photo that is identical or nearly identical to it."""

    val: Photo
    train: Photo
    correlation: float

    @property
    def is_identical(self) -> bool:
        return self.val.digest == self.train.digest


def find_duplicates(
    photos: Sequence[Photo], thumbnails: Mapping[str, NDArray[np.uint8]]
) -> list[Duplicate]:
    """Pair each duplicated validation photo with its closest training photo, of any class.

    Identical pairs come first, and the rest follow by falling correlation.
    """
    train, val = ([one for one in photos if one.split == split] for split in ("train", "val"))
    if not (train and val):
        return []
    stacks = (np.stack([thumbnails[photo.file] for photo in split]) for split in (val, train))
    matches = sorted(alike(*stacks), key=lambda match: match[2])
    best = {val[own]: Duplicate(val[own], train[other], match) for own, other, match in matches}
    # Compare digests too, since a featureless photo does not correlate even with its own copy.
    twins = {photo.digest: photo for photo in train}
    best |= {one: Duplicate(one, twins[one.digest], 1) for one in val if one.digest in twins}
    return sorted(best.values(), key=lambda one: (not one.is_identical, -one.correlation))
