"""What a learner hands over to be calibrated, exported and scored."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from recil.inference.export import Exportable
from recil.inference.precision import PrecisionChoice
from recil.inference.scored_photos import ModelOutputs
from recil.models.rows import Floats, Rows

CHECKED_PHOTOS = 8  # on which the exported file is compared with the learned model
RELIT_PHOTOS = 100  # scored in simulated other light, if there are no photos from another session


@dataclass(frozen=True)
class Candidate:
    """A task's model before it is calibrated, with its outputs for the held-out photos."""

    parts: Exportable | str  # or why it cannot be exported
    precision: PrecisionChoice
    validated: ModelOutputs
    tested: ModelOutputs | None  # None if the run has no test photos
    for_threshold: ModelOutputs | None  # None if it has no threshold photos
    check: tuple[NDArray[np.uint8], Floats]  # some photos, and the logits that the file must give
    one_session: Collection[str]  # the classes that are validated on their training session
    # Other models' logits for the validation photos, by the key of their accuracy.
    other_logits: Mapping[str, Rows] = field(default_factory=dict)


def noise_like(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return an image of no part at all, which stands in for a photo that a model doubts."""
    return np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint8)
