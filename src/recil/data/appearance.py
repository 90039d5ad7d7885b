"""Measures what a camera and its light decide about a photo, whatever part it shows."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from recil.data.decoding import PADDING

_IS_PHOTO = [255 * (level != PADDING[0]) for level in range(256)]
# From one pixel to the next, the noise of rounding would pass for detail in a plain photo.
_FINE_PX, _COARSE_PX = 2, 8


class Appearance(NamedTuple):
    brightness: float  # the mean grey level, from 0 to 255
    sharpness: float  # the contrast of fine detail over that of coarse, so light does not change it
    shape: float  # the width over the height, as far as the model's input shows it


def appearance_of(square: Image.Image) -> Appearance:
    grey = square.convert("L")
    grey = grey.crop(grey.point(_IS_PHOTO).getbbox())
    levels, shape = np.asarray(grey), grey.width / grey.height
    fine = coarse = 1.0
    for lines in (levels[::2].astype(np.float32), levels.T[::2].astype(np.float32)):
        curvature = np.diff(lines[:, ::_FINE_PX], 2)
        slope = (lines[:, _COARSE_PX:] - lines[:, :-_COARSE_PX])[:, ::_FINE_PX]
        fine += float(np.square(curvature).sum())
        coarse += float(np.square(slope).sum())
    return Appearance(float(levels.mean()), (fine / coarse) ** 0.5, shape)
