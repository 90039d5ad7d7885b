"""Validation photos that training has all but seen."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.data.likeness import alike
from recil.data.photo import Photo


class Duplicate(NamedTuple):
    val: Photo
    train: Photo
    correlation: float

    @property
    def is_identical(self) -> bool:
        return self.val.digest == self.train.digest


def find_duplicates(
    photos: Sequence[Photo], thumbnails: Mapping[str, NDArray[np.uint8]]
) -> list[Duplicate]:
    """For each validation photo that has any, the most alike training photo, of whatever class."""
    train, val = ([one for one in photos if one.split == side] for side in ("train", "val"))
    if not (train and val):
        return []
    stacks = (np.stack([thumbnails[photo.file] for photo in side]) for side in (val, train))
    matches = sorted(alike(*stacks), key=lambda match: match[2])
    best = {val[own]: Duplicate(val[own], train[other], match) for own, other, match in matches}
    # By their digests too, since a plain photo correlates with nothing.
    twins = {photo.digest: photo for photo in train}
    best |= {one: Duplicate(one, twins[one.digest], 1) for one in val if one.digest in twins}
    return sorted(best.values(), key=lambda one: (not one.is_identical, -one.correlation))
