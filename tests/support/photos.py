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
    """Write 24 × 20 pixels of one colour, under noise that the seed decides."""
    noise = np.random.default_rng(seed).integers(-30, 30, (20, 24, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + colour).astype(np.uint8)).save(path)


def write_scene(path, seed, change=lambda photo: photo):
    """Write sharp rectangles, laid out by the seed, so that no two scenes look alike."""
    rng = np.random.default_rng(seed)
    photo = Image.new("RGB", (96, 96), (110, 110, 110))
    for _ in range(14):
        x, y = rng.integers(-10, 86, 2).tolist()
        colour = tuple(rng.integers(0, 240, 3).tolist())
        photo.paste(colour, (x, y, x + 28, y + 28))
    path.parent.mkdir(parents=True, exist_ok=True)
    change(photo).save(path)


def write_photos(root, counts):
    """Write a folder for each class in `counts` (name -> number of photos), and return `root`."""
    for label, (name, count) in enumerate(counts.items()):
        for shot in range(count):
            write_photo(root / name / f"{shot}.png", COLOURS[label], seed=100 * label + shot)
    return root
