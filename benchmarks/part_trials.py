"""Prints what `recil learn SET/train` scores on SET/val, as it is and under other conditions.

    python -m benchmarks.part_trials SET... [--effort low]

An accuracy is the mean over the classes. It is followed by the share of photos called unknown.
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageFilter

import recil

CONDITIONS = {
    "as it is": lambda photo: photo,
    "dim, warm light": lambda photo: (np.asarray(photo) * (0.62, 0.55, 0.45)).astype(np.uint8),
    "a third wider": lambda photo: photo.crop(
        (0, photo.height // 8, photo.width, photo.height * 7 // 8)
    ),
    "blurred": lambda photo: photo.filter(ImageFilter.GaussianBlur(max(photo.size) / 200)),
}


def score(predictor, class_folders, condition):
    """Return a table cell: the accuracy, and the share of photos called unknown, in percent."""
    recalls = []
    is_unknown = []
    for folder in class_folders:
        hits = []
        for path in folder.iterdir():
            prediction = predictor.predict(condition(Image.open(path).convert("RGB")))
            hits.append(prediction.top[0].name == folder.name)
            is_unknown.append(prediction.is_unknown)
        recalls.append(fmean(hits))
    return f"{100 * fmean(recalls):.1f} ({100 * fmean(is_unknown):.0f})"


def print_trial(photos, effort):
    with TemporaryDirectory() as out:
        results = recil.learn(photos / "train", effort=effort, meter="none", out=out).results
        predictor = recil.Predictor(out)
        class_folders = sorted((photos / "val").iterdir())
        cells = [score(predictor, class_folders, condition) for condition in CONDITIONS.values()]

    for candidate in results.tried:
        print(candidate, flush=True)
    pooling = results.tasks[0].recipe["pooling"]
    cpu_s = sum(job.metrics["job/cpu_s"] for job in results.jobs)
    print(f"| `{photos.name}` | `{pooling}` | {' | '.join(cells)} | {cpu_s:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--effort")
    arguments = parser.parse_args()

    print("| Set | Pooling |", " | ".join(CONDITIONS), "| CPU s |")
    for photos in arguments.sets:
        print_trial(photos, arguments.effort)


if __name__ == "__main__":
    main()
