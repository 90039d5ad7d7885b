"""The one task that every training benchmark learns, and its photos."""

import numpy as np
from PIL import Image

from recil.data.decoding import Framing
from recil.data.demo import DemoSource

SIZE_PX, BATCH_SIZE, EPOCHS, LR = 224, 16, 32, 0.01
# One exemplar of each old class, and one new class: two batches an epoch.
OLD_CLASSES, NEW_IMAGES = 16, 16
IMAGE_COUNTS = (1,) * OLD_CLASSES + (NEW_IMAGES,)

# Sides, and the noise that gives a JPEG the weight of a photo.
PHOTO_KINDS = {
    "small": ((256, 256), 4),
    "12 MP, 1 MB": ((4000, 3000), 3),
    "12 MP, 4 MB": ((4000, 3000), 12),
}


def write_photos(folder, kind):
    """The demo's drawn parts, as `LABEL/SHOT.jpg`."""
    sides, noise = PHOTO_KINDS[kind]
    demo, rng = DemoSource(), np.random.default_rng(0)
    parts = list(dict.fromkeys(file.partition("/")[0] for file in demo.files()))
    grain = rng.normal(0, noise, (sides[1], sides[0], 1)).astype(np.float32)
    for label, count in enumerate(IMAGE_COUNTS):
        (folder / f"{label:02}").mkdir()
        for shot in range(count):
            drawn = demo.load(f"{parts[label]}/cluttered/{shot}", Framing(256)).square.resize(sides)
            photo = Image.fromarray((np.asarray(drawn) + grain).clip(0, 255).astype(np.uint8))
            photo.save(folder / f"{label:02}/{shot:02}.jpg", quality=85)
    return folder


def write_plain_classes(folder, labels, train, val):
    """Small photos of one colour a class, under noise, for benchmarks that judge no accuracy."""
    for label in labels:
        rng = np.random.default_rng(label)
        colour = rng.integers(40, 215, 3)
        for split, count in (("train", train), ("val", val)):
            (own := folder / split / f"{label:03}").mkdir(parents=True)
            for shot in range(count):
                pixels = (colour + rng.integers(-40, 40, (16, 16, 3))).astype(np.uint8)
                Image.fromarray(pixels).resize((128, 128)).save(own / f"{shot}.jpg")
    return folder
