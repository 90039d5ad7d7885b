"""Drawn photos from a fixed camera: one plain part, at any angle, on a plain ground."""

import numpy as np
from PIL import Image, ImageDraw


def brick(seed, studs=4, angle=None):
    dice, photo = np.random.default_rng(seed), Image.new("RGB", (256, 256), (235,) * 3)
    draw = ImageDraw.Draw(photo)
    draw.rectangle((128 - 18 * studs, 100, 128 + 18 * studs, 156), (190, 40, 40))
    for stud in range(studs):
        left = 128 - 18 * studs + 8 + 36 * stud
        draw.ellipse((left, 118, left + 20, 138), (230, 90, 90))
    moved = photo.rotate(
        dice.uniform(0, 360) if angle is None else angle,
        Image.Resampling.BILINEAR,
        translate=tuple(dice.integers(-6, 7, 2).tolist()),
        fillcolor=(235,) * 3,
    )
    pixels = np.asarray(moved.resize((96, 96))) + dice.normal(0, 2, (96, 96, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
