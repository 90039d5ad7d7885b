"""Holds the findings of `recil explain`: the confused pairs of classes, and the photos to show."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.runs.results import Misfile

MAPS, CONFUSIONS, MISFILES = "maps.png", "confusions.csv", "misfiled.png"


class Confusion(NamedTuple):
    """Two classes that the model confuses, with the mistakes and the photos of each.

    The first is mistaken for the second at least as often as the reverse.
    """

    first: str
    second: str
    first_as_second: int
    first_photos: int
    second_as_first: int
    second_photos: int


def confusions(truths: Sequence[str], answers: Sequence[str]) -> list[Confusion]:
    """Return the confused pairs of classes, those with the most mistakes first."""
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
    """Return the indices of up to `count` photos to show.

    The confused pairs take turns, each giving its most confident remaining mistake. If there is no
    mistake, the least confident photos are chosen.
    """
    by_score = sorted(range(len(scores)), key=lambda index: -scores[index])
    mistakes = defaultdict(list)
    for index in by_score:
        if truths[index] != answers[index]:
            mistakes[frozenset((truths[index], answers[index]))].append(index)
    in_turn = chain(*zip_longest(*sorted(mistakes.values(), key=len, reverse=True)))
    return ([index for index in in_turn if index is not None] or by_score[::-1])[:count]


@dataclass(frozen=True)
class ActivationMap:
    """A heat map of where in a photo the evidence for one class lies."""

    role: str  # "answer", "truth" or "runner-up"
    name: str  # the class
    weights: NDArray[np.float32]  # one for each pixel, from 0 to 1


@dataclass(frozen=True)
class ExplainedPhoto:
    """A photo with its maps, for the predicted class and for the true class or the runner-up."""

    file: str
    pixels: NDArray[np.uint8]  # as the model sees them
    maps: Sequence[ActivationMap]
    technique: str  # "class activation" or "occlusion"
    attention: NDArray[np.float32] | None = (
        None  # each pixel's weight in the pooling, if they differ
    )


@dataclass(frozen=True)
class Explanation:
    """The classes that a run's last model confuses, and maps of what it looks at in some photos."""

    title: str
    folder: Path
    photos: Sequence[ExplainedPhoto]
    confusions: Sequence[Confusion]
    validation_photos: int
    misfiled: Sequence[Misfile] = ()
