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


def scored(predictor, val, change):
    by_class = [
        [predictor.predict(change(Image.open(path).convert("RGB"))) for path in folder.iterdir()]
        for folder in val
    ]
    pairs = zip(val, by_class, strict=True)
    accuracy = fmean(fmean(one.top[0].name == folder.name for one in own) for folder, own in pairs)
    refused = fmean(one.is_unknown for own in by_class for one in own)
    return f"{100 * accuracy:.1f} ({100 * refused:.0f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--effort")
    given = parser.parse_args()
    print("| Set | Pooling |", " | ".join(CONDITIONS), "| CPU s |")
    for photos in given.sets:
        with TemporaryDirectory() as out:
            run = recil.learn(photos / "train", effort=given.effort, meter="none", out=out)
            predictor, val = recil.Predictor(out), sorted((photos / "val").iterdir())
            cells = [scored(predictor, val, change) for change in CONDITIONS.values()]
        pooling = run.results.tasks[0].recipe["pooling"]
        for one in run.results.tried:
            print(one, flush=True)
        cells.append(f"{sum(job.metrics['job/cpu_s'] for job in run.results.jobs):.0f}")
        print(f"| `{photos.name}` | `{pooling}` |", " | ".join(cells), "|", flush=True)
