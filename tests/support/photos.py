"""Small folders of photos: each class is one colour, under noise."""

import numpy as np
from PIL import Image

COLOURS = [
    (220, 40, 40),
    (40, 200, 40),
    (40, 40, 220),
    (220, 220, 40),
    (40, 220, 220),
    (220, 40, 220),
]


def write_photo(path, colour=(120, 120, 120), seed=0):
    noise = np.random.default_rng(seed).integers(-30, 30, (20, 24, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + colour).astype(np.uint8)).save(path)


def write_scene(path, seed, change=lambda photo: photo):
    """Sharp rectangles, laid out by the seed, so that no two scenes look alike."""
    dice, photo = np.random.default_rng(seed), Image.new("RGB", (96, 96), (110, 110, 110))
    for _ in range(14):
        x, y = dice.integers(-10, 86, 2).tolist()
        photo.paste(tuple(dice.integers(0, 240, 3).tolist()), (x, y, x + 28, y + 28))
    path.parent.mkdir(parents=True, exist_ok=True)
    change(photo).save(path)


def write_photos(root, counts):
    for label, (name, count) in enumerate(counts.items()):
        for shot in range(count):
            write_photo(root / name / f"{shot}.png", COLOURS[label], seed=100 * label + shot)
    return root
