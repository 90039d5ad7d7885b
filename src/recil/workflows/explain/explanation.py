"""What `recil explain` finds: the confused pairs of classes, and the photos to show."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAPS, CONFUSIONS = "maps.png", "confusions.csv"


class Confusion(NamedTuple):
    """Of two classes. The first is taken for the second at least as often as the reverse."""

    first: str
    second: str
    first_as_second: int
    first_photos: int
    second_as_first: int
    second_photos: int


def confusions(truths: Sequence[str], answers: Sequence[str]) -> list[Confusion]:
    """The pairs with the most mistakes first."""
    photos = Counter(truths)
    wrong = Counter(pair for pair in zip(truths, answers, strict=True) if pair[0] != pair[1])
    pairs = [
        Confusion(first, second, count, photos[first], wrong[second, first], photos[second])
        for (first, second), count in sorted(wrong.items())
        if (count, second) > (wrong[second, first], first)
    ]
    return sorted(pairs, key=lambda pair: -pair.first_as_second - pair.second_as_first)


def telling_photos(
    truths: Sequence[str], answers: Sequence[str], scores: Sequence[float], count: int
) -> list[int]:
    """The surest mistake of each confused pair in turn. With no mistake, the least sure photos."""
    by_score = sorted(range(len(scores)), key=lambda index: -scores[index])
    mistakes = defaultdict(list)
    for index in by_score:
        if truths[index] != answers[index]:
            mistakes[frozenset((truths[index], answers[index]))].append(index)
    in_turn = chain(*zip_longest(*sorted(mistakes.values(), key=len, reverse=True)))
    return ([index for index in in_turn if index is not None] or by_score[::-1])[:count]


@dataclass(frozen=True)
class ActivationMap:
    role: str  # such as "answer" or "truth"
    name: str
    weights: NDArray[np.float32]  # the size of the photo, from 0 to 1


@dataclass(frozen=True)
class ExplainedPhoto:
    file: str
    pixels: NDArray[np.uint8]  # as the model sees them
    maps: Sequence[ActivationMap]
    technique: str


@dataclass(frozen=True)
class Explanation:
    title: str
    folder: Path
    photos: Sequence[ExplainedPhoto]
    confusions: Sequence[Confusion]
    validation_photos: int
