"""Changes a photo's light, frame or angle, in a way that its pixels alone decide."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from recil.data.decoding import PADDING, Framing, framed

Pixels = NDArray[np.uint8]


def disturbed(square: Pixels, kind: str, digest: str, framing: Framing) -> Pixels:
    dice = np.random.default_rng([*digest.encode(), *kind.encode()])
    change = {"light": _in_other_light, "frame": _in_another_frame, "angle": _turned}[kind]
    photo = change(Image.fromarray(without_padding(square)), dice)
    return np.asarray(framed(photo, framing._replace(region=None)))


def without_padding(square: Pixels) -> Pixels:
    is_photo = (square != PADDING).any(2)
    rows, columns = (np.flatnonzero(is_photo.any(axis)) for axis in (1, 0))
    return square[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else square


def _in_other_light(photo: Image.Image, dice: np.random.Generator) -> Image.Image:
    gamma, gain, tint = (
        dice.uniform(0.75, 1.33),
        dice.uniform(0.5, 1.5),
        dice.uniform(0.85, 1.15, 3),
    )
    curves = 255 * gain * tint[:, None] * np.linspace(0, 1, 256) ** gamma
    photo = photo.point(curves.clip(max=255).astype(int).ravel().tolist())
    blur_px = dice.uniform(0.5, 1.5) * max(photo.size) / 192
    return photo.filter(ImageFilter.GaussianBlur(blur_px)) if dice.random() < 1 / 3 else photo


def _in_another_frame(photo: Image.Image, dice: np.random.Generator) -> Image.Image:
    sides = np.array(photo.size)
    kept = np.ceil(sides * dice.permutation([dice.uniform(0.7, 1), dice.uniform(0.9, 1)]))
    left, top = np.floor((sides - kept) * dice.uniform(0.25, 0.75, 2))
    return photo.crop((left, top, left + kept[0], top + kept[1]))


def _turned(photo: Image.Image, dice: np.random.Generator) -> Image.Image:
    return photo.rotate(90 * int(dice.integers(1, 4)), expand=True)
