"""Drawn photos from a fixed camera: one plain part, at any angle, on a plain ground."""

import numpy as np
from PIL import Image, ImageDraw

_GROUND = (235, 235, 235)


def brick(seed, studs=4, angle=None):
    """Return a noisy photo of a toy brick. The seed decides its shift, and by default its angle."""
    photo = Image.new("RGB", (256, 256), _GROUND)
    draw = ImageDraw.Draw(photo)
    left = 128 - 18 * studs
    draw.rectangle((left, 100, left + 36 * studs, 156), (190, 40, 40))
    for stud in range(studs):
        stud_left = left + 8 + 36 * stud
        draw.ellipse((stud_left, 118, stud_left + 20, 138), (230, 90, 90))

    rng = np.random.default_rng(seed)
    if angle is None:
        angle = rng.uniform(0, 360)
    shift = tuple(rng.integers(-6, 7, 2).tolist())
    moved = photo.rotate(angle, Image.Resampling.BILINEAR, translate=shift, fillcolor=_GROUND)
    pixels = np.asarray(moved.resize((96, 96))) + rng.normal(0, 2, (96, 96, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
