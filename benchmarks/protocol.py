"""The one task that every training benchmark learns, and its photos."""

import numpy as np
from PIL import Image

from recil.data.decoding import Framing
from recil.data.demo import DemoSource

SIZE_PX = 224
BATCH_SIZE = 16
EPOCHS = 32
LR = 0.01

# One exemplar of each old class, and one new class: two batches an epoch.
OLD_CLASSES = 16
NEW_IMAGES = 16
IMAGE_COUNTS = (1,) * OLD_CLASSES + (NEW_IMAGES,)

# The width and height, and the standard deviation of noise that gives a JPEG a photo's file size.
PHOTO_KINDS = {
    "small": ((256, 256), 4),
    "12 MP, 1 MB": ((4000, 3000), 3),
    "12 MP, 4 MB": ((4000, 3000), 12),
}


def write_photos(folder, kind):
    """Write the demo's drawn parts as `LABEL/SHOT.jpg`. `kind` is a key of `PHOTO_KINDS`."""
    (width, height), noise_std = PHOTO_KINDS[kind]
    noise = np.random.default_rng(0).normal(0, noise_std, (height, width, 1)).astype(np.float32)
    demo = DemoSource()
    parts = list(dict.fromkeys(file.partition("/")[0] for file in demo.files()))

    for label, count in enumerate(IMAGE_COUNTS):
        class_folder = folder / f"{label:02}"
        class_folder.mkdir()
        for shot in range(count):
            drawing = demo.load(f"{parts[label]}/cluttered/{shot}", Framing(256)).square
            pixels = np.asarray(drawing.resize((width, height))) + noise
            photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            photo.save(class_folder / f"{shot:02}.jpg", quality=85)
    return folder


def write_plain_classes(folder, labels, train, val):
    """Write small noisy photos, one colour for each class. `train` and `val` are counts a class."""
    for label in labels:
        rng = np.random.default_rng(label)
        colour = rng.integers(40, 215, 3)
        for split, count in (("train", train), ("val", val)):
            class_folder = folder / split / f"{label:03}"
            class_folder.mkdir(parents=True)
            for shot in range(count):
                pixels = (colour + rng.integers(-40, 40, (16, 16, 3))).astype(np.uint8)
                Image.fromarray(pixels).resize((128, 128)).save(class_folder / f"{shot}.jpg")
    return folder
