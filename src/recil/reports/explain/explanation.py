"""What `recil explain` finds: the confused pairs of classes, and the photos with their maps."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.runs.results import Misfile

MAPS_FILE = "maps.png"
CONFUSIONS_FILE = "confusions.csv"
MISFILES_FILE = "misfiled.png"


class Confusion(NamedTuple):
    """Two classes that the model confuses.

    The first is mistaken for the second at least as often as the reverse.
    """

    first: str
    second: str
    first_as_second: int  # photos of the first class that were taken for the second
    first_photos: int  # all validation photos of the first class
    second_as_first: int
    second_photos: int

    @property
    def mistakes(self) -> int:
        """The number of mistakes in both directions."""
        return self.first_as_second + self.second_as_first


@dataclass(frozen=True)
class ActivationMap:
    """A heat map of where in a photo the evidence for one class lies."""

    role: str  # "answer", "truth" or "runner-up"
    name: str  # the class
    weights: NDArray[np.float32]  # one for each pixel, from 0 to 1


@dataclass(frozen=True)
class ExplainedPhoto:
    """A photo with its class activation maps.

    Attributes:
        file: The photo's path.
        pixels: The photo as the model sees it: height × width × RGB.
        maps: The map of the predicted class, then that of the true class or of the runner-up.
        technique: "class activation" or "occlusion".
        attention: Each pixel's weight in the pooling, or None if all count the same.
    """

    file: str
    pixels: NDArray[np.uint8]
    maps: Sequence[ActivationMap]
    technique: str
    attention: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Explanation:
    """The classes that a run's last model confuses, and maps of what it looks at in some photos.

    Attributes:
        title: The run and the task.
        folder: Where the figures and the table of confusions were written.
        photos: The photos that are explained.
        confusions: The confused pairs of classes, those with the most mistakes first.
        validation_photos: How many photos the confusions were counted on.
        misfiled: The photos that may lie in the wrong class's folder.
    """

    title: str
    folder: Path
    photos: Sequence[ExplainedPhoto]
    confusions: Sequence[Confusion]
    validation_photos: int
    misfiled: Sequence[Misfile] = ()


def find_confusions(truths: Sequence[str], answers: Sequence[str]) -> list[Confusion]:
    """Return the confused pairs of classes, those with the most mistakes first."""
    photos = Counter(truths)
    mistakes = Counter(
        (truth, answer) for truth, answer in zip(truths, answers, strict=True) if truth != answer
    )

    pairs = []
    for (first, second), first_as_second in sorted(mistakes.items()):
        second_as_first = mistakes[second, first]
        # List each pair once: in its more frequent direction, or else in alphabetical order.
        is_tie = first_as_second == second_as_first
        if first_as_second > second_as_first or (is_tie and first < second):
            pair = Confusion(
                first=first,
                second=second,
                first_as_second=first_as_second,
                first_photos=photos[first],
                second_as_first=second_as_first,
                second_photos=photos[second],
            )
            pairs.append(pair)
    return sorted(pairs, key=lambda pair: pair.mistakes, reverse=True)


def choose_photos_to_show(
    truths: Sequence[str], answers: Sequence[str], scores: Sequence[float], count: int
) -> list[int]:
    """Return the indices of up to `count` photos.

    The confused pairs take turns, each giving its most confident remaining mistake. If there is no
    mistake, the least confident photos are chosen.
    """
    most_confident_first = sorted(range(len(scores)), key=lambda index: -scores[index])
    mistakes_by_pair = defaultdict(list)
    for index in most_confident_first:
        if truths[index] != answers[index]:
            pair = frozenset([truths[index], answers[index]])
            mistakes_by_pair[pair].append(index)
    if not mistakes_by_pair:
        return most_confident_first[::-1][:count]

    most_confused_first = sorted(mistakes_by_pair.values(), key=len, reverse=True)
    chosen = []
    for turn in zip_longest(*most_confused_first):
        chosen += [index for index in turn if index is not None]
    return chosen[:count]
