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
from tests.support.deep_photos import write_16_bit

EVERY_NTH_CLASS = 5
PHOTOS_PER_CLASS = 16


def sample_shots(data):
    shots = []
    for split in ("train", "val"):
        for folder in sorted((data / split).iterdir())[::EVERY_NTH_CLASS]:
            for path in sorted(folder.iterdir())[:PHOTOS_PER_CLASS]:
                shots.append(exports.Shot(path, (folder.name,), split))
    return shots


def with_unique_names(shots, folder):
    """Link the shots into `folder` under unique names, which a table without folders needs."""
    folder.mkdir()
    renamed = []
    for number, shot in enumerate(shots):
        link = folder / f"{number:04}{shot.path.suffix}"
        link.symlink_to(shot.path.resolve())
        renamed.append(shot._replace(path=link))
    return renamed


def write_at_depth(shots, root, bits, suffix):
    for shot in shots:
        values = np.asarray(Image.open(shot.path).convert("RGB")) / 255 * (2**bits - 1)
        target = root / shot.split / shot.classes[0] / f"{shot.path.stem}{suffix}"
        write_16_bit(target, values.round().astype(np.uint16))


def forms(data, scratch):
    """Learn the same photos from each kind of label table, and at each bit depth."""
    shots = with_unique_names(sample_shots(data), scratch / "originals")
    roots = []
    for write in (exports.folders, *exports.TABLE_FORMS):
        root = scratch / write.__name__
        write(shots, root)
        roots.append(root)
    for bits in (10, 12, 14):
        for suffix in (".png", ".tif"):
            root = scratch / f"{bits}-bit{suffix}"
            write_at_depth(shots, root, bits, suffix)
            roots.append(root)

    for root in roots:
        task = recil.learn(root, meter="none", validation="split").results.tasks[-1]
        print(root.name, len(task.classes), "classes", task.metrics["accuracy/top1"], flush=True)


def write_rotated(source, target, degrees):
    """Rotate a photo, and fill its corners with its own mirror image, so that no edge shows."""
    pixels = np.asarray(Image.open(source).convert("RGB"))
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, ((height, height), (width, width), (0, 0)), "reflect")
    rotated = Image.fromarray(padded).rotate(degrees, Image.Resampling.BICUBIC)
    target.parent.mkdir(parents=True, exist_ok=True)
    rotated.crop((width, height, 2 * width, 2 * height)).save(target, quality=95)


def angles(data, scratch):
    """Test on randomly rotated photos, with and without rotations in training."""
    rng = np.random.default_rng(0)
    for path in sorted((data / "val").glob("*/*")):
        write_rotated(path, scratch / path.relative_to(data), rng.uniform(0, 360))

    for options in (
        {},
        {"augment": "rotate", "method_settings": "rotations=3"},
        {"augment": "rotate"},
    ):
        run = recil.learn(data, test=scratch / "val", meter="none", validation="split", **options)
        metrics = run.results.tasks[-1].metrics
        keys = "accuracy/top1", "accuracy/test", "flops/train", "time/train_s"
        print(options, {key: metrics[key] for key in keys}, flush=True)


def main():
    trials = {"forms": forms, "angles": angles}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("trial", choices=trials)
    arguments = parser.parse_args()

    with TemporaryDirectory() as scratch:
        trials[arguments.trial](arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
