"""Augments a photo with other light, another crop or another angle, to test a model's robustness.

The random state is seeded by the photo's digest, so the same photo always changes in the same way.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from recil.data.decoding import PADDING, Framing, framed

Pixels = NDArray[np.uint8]


def disturbed(square: Pixels, kind: str, digest: str, framing: Framing) -> Pixels:
    """Return a changed copy of a model's input. `kind` is `light`, `frame` or `angle`."""
    rng = np.random.default_rng(list(digest.encode() + kind.encode()))
    change = {"light": _relight, "frame": _crop, "angle": _rotate}[kind]
    photo = change(Image.fromarray(without_padding(square)), rng)
    return np.asarray(framed(photo, framing._replace(region=None)))


def without_padding(square: Pixels) -> Pixels:
    is_photo = (square != PADDING).any(axis=2)
    rows = np.flatnonzero(is_photo.any(axis=1))
    columns = np.flatnonzero(is_photo.any(axis=0))
    if not len(rows):
        return square
    return square[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _relight(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    gamma = rng.uniform(0.75, 1.33)
    gain = rng.uniform(0.5, 1.5)
    tint = rng.uniform(0.85, 1.15, 3)
    curves = 255 * gain * tint[:, None] * np.linspace(0, 1, 256) ** gamma
    photo = photo.point(curves.clip(max=255).astype(int).ravel().tolist())

    blur_px = rng.uniform(0.5, 1.5) * max(photo.size) / 192
    if rng.random() < 1 / 3:
        return photo.filter(ImageFilter.GaussianBlur(blur_px))
    return photo


def _crop(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    sides_px = np.array(photo.size)
    kept_shares = rng.permutation([rng.uniform(0.7, 1), rng.uniform(0.9, 1)])
    kept_px = np.ceil(sides_px * kept_shares)
    left, top = np.floor((sides_px - kept_px) * rng.uniform(0.25, 0.75, 2))
    width, height = kept_px
    return photo.crop((left, top, left + width, top + height))


def _rotate(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    quarter_turns = int(rng.integers(1, 4))
    return photo.rotate(90 * quarter_turns, expand=True)
