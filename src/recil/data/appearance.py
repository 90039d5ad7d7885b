"""Measures the brightness, sharpness and shape of a photo, which depend on camera and light."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from recil.data.decoding import PADDING

# A lookup table for `Image.point` that turns the padding black and all other grey levels white.
_PADDING_MASK = [0 if level == PADDING[0] else 255 for level in range(256)]
# Between adjacent pixels, rounding noise would pass for detail in a plain photo.
_FINE_STEP_PX = 2
_COARSE_STEP_PX = 8


class Appearance(NamedTuple):
    brightness: float  # the mean grey level, from 0 to 255
    sharpness: float  # the contrast of fine detail over that of coarse, so light does not change it
    shape: float  # the width over the height, as far as the model's input shows it


def appearance_of(square: Image.Image) -> Appearance:
    """Measure a model's input, ignoring its padding."""
    grey = square.convert("L")
    grey = grey.crop(grey.point(_PADDING_MASK).getbbox())
    levels = np.asarray(grey)

    fine_energy = 1.0
    coarse_energy = 1.0
    for rows_or_columns in (levels, levels.T):
        lines = rows_or_columns[::2].astype(np.float32)
        curvature = np.diff(lines[:, ::_FINE_STEP_PX], 2)
        slope = lines[:, _COARSE_STEP_PX:] - lines[:, :-_COARSE_STEP_PX]
        fine_energy += float(np.square(curvature).sum())
        coarse_energy += float(np.square(slope[:, ::_FINE_STEP_PX]).sum())

    return Appearance(
        brightness=float(levels.mean()),
        sharpness=(fine_energy / coarse_energy) ** 0.5,
        shape=grey.width / grey.height,
    )
