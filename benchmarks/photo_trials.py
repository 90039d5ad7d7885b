"""Prints what `recil learn` scores on the same photos in other forms, depths and angles.

    python -m benchmarks.photo_trials DATA forms|angles

DATA has `train` and `val` folders.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import recil
from tests.support import exports
from tests.support.deep_photos import write_deep

EVERY_NTH_CLASS, PHOTOS_EACH = 5, 16


def some_shots(data):
    return [
        exports.Shot(path, (folder.name,), split)
        for split in ("train", "val")
        for folder in sorted((data / split).iterdir())[::EVERY_NTH_CLASS]
        for path in sorted(folder.iterdir())[:PHOTOS_EACH]
    ]


def with_own_names(shots, folder):
    """Return the shots under names that no two share, which a table of bare names needs."""
    folder.mkdir()
    for number, shot in enumerate(shots):
        (link := folder / f"{number:04}{shot.path.suffix}").symlink_to(shot.path.resolve())
        yield shot._replace(path=link)


def write_at_depth(shots, root, bits, suffix):
    for shot in shots:
        values = np.asarray(Image.open(shot.path).convert("RGB")) / 255 * (2**bits - 1)
        target = root / shot.split / shot.classes[0] / f"{shot.path.stem}{suffix}"
        write_deep(target, values.round().astype(np.uint16))


def forms(data, scratch):
    shots = list(with_own_names(some_shots(data), scratch / "originals"))
    roots = []
    for write in (exports.folders, *exports.TABLE_FORMS):
        write(shots, root := scratch / write.__name__)
        roots.append(root)
    for bits in (10, 12, 14):
        for suffix in (".png", ".tif"):
            write_at_depth(shots, root := scratch / f"{bits}-bit{suffix}", bits, suffix)
            roots.append(root)
    for root in roots:
        task = recil.learn(root, meter="none", validation="split").results.tasks[-1]
        print(root.name, len(task.classes), "classes", task.metrics["accuracy/top1"], flush=True)


def turn(source, target, degrees):
    """Turn a photo, and fill its corners with its own mirror image, so that no edge shows."""
    pixels = np.asarray(Image.open(source).convert("RGB"))
    height, width = pixels.shape[:2]
    wide = Image.fromarray(np.pad(pixels, ((height,) * 2, (width,) * 2, (0, 0)), "reflect"))
    turned = wide.rotate(degrees, Image.Resampling.BICUBIC)
    target.parent.mkdir(parents=True, exist_ok=True)
    turned.crop((width, height, 2 * width, 2 * height)).save(target, quality=95)


def angles(data, scratch):
    rng = np.random.default_rng(0)
    for path in sorted((data / "val").glob("*/*")):
        turn(path, scratch / path.relative_to(data), rng.uniform(0, 360))
    for options in (
        {},
        {"augment": "rotate", "method_settings": "rotations=3"},
        {"augment": "rotate"},
    ):
        run = recil.learn(data, test=scratch / "val", meter="none", validation="split", **options)
        metrics = run.results.tasks[-1].metrics
        keys = "accuracy/top1", "accuracy/test", "flops/train", "time/train_s"
        print(options, {key: metrics[key] for key in keys}, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("trial", choices=["forms", "angles"])
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        {"forms": forms, "angles": angles}[arguments.trial](arguments.data, Path(name))
