"""What `recil explain` has found."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from recil.inference.confusions import Confusion

MAPS, CONFUSIONS = "maps.png", "confusions.csv"


@dataclass(frozen=True)
class ClassMap:
    role: str  # such as "answer" or "truth"
    name: str
    weights: NDArray[np.float32]  # the size of the photo, from 0 to 1


@dataclass(frozen=True)
class ExplainedPhoto:
    file: str
    pixels: NDArray[np.uint8]  # as the model sees them
    maps: Sequence[ClassMap]
    technique: str


@dataclass(frozen=True)
class Explanation:
    title: str
    folder: Path
    photos: Sequence[ExplainedPhoto]
    confusions: Sequence[Confusion]
    validation_photos: int
