"""Gives each of the paper's incremental methods the same trials, on training photos alone.

    python -m benchmarks.recipe_trial parts18/train [--workers 14] [--grid 'lr_factor=1,3' ...]

Each third of the photos is held out in turn, with a seed of its own. A third is a run of
neighbouring files on each background, since neighbours look alike.
"""

import argparse
import shutil
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby, product
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import recil
from recil import metric

FOLDS = 3
PROTOCOL = {"increments": "6,3...", "memory_per_class": 5, "meter": "none"}
# The schedules of each method's later tasks, to which a trial's values apply.
SCHEDULES = {
    "podnet": ["main"],
    "der": ["later"],
    "foster": ["boosting", "compression"],
    "pod-aanet": ["main"],
}
GRID = ["lr_factor=1,3", "least_steps=400,1200", "most_epochs=240", "frozen_statistics=true,false"]


def write_folds(photos, folder):
    files = sorted(photos.glob("*/*.jpg"))
    for _, run in groupby(files, lambda file: (file.parent, file.stem.partition("_")[0])):
        run = list(run)
        for (place, file), fold in product(enumerate(run), range(FOLDS)):
            split = "val" if place * FOLDS // len(run) == fold else "train"
            (own := folder / str(fold) / split / file.parent.name).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(file, own)


def figures_of(data, method, values, image_size):
    """Return the last and the average accuracy, the lowest on new classes, TFLOP and findings."""
    changes = {
        f"{one}.{name}": value for one in SCHEDULES[method] for name, value in values.items()
    }
    with TemporaryDirectory() as out:
        options = {"method": method, "method_settings": changes, "seed": int(data.name) + 1}
        options |= PROTOCOL | {"image_size": image_size}
        results = recil.run("custom", data=data, out=out, **options).results
    return (
        results.summary[metric.SUMMARY_ACCURACY_LAST],
        results.summary[metric.SUMMARY_ACCURACY_AVG],
        min(task.metrics[metric.ACCURACY_NEW] for task in results.tasks[1:]),
        results.summary[metric.SUMMARY_FLOPS_TRAIN] / 1e12,
        sum(len(task.diagnosis) for task in results.tasks),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--grid", nargs="+", default=GRID)
    parser.add_argument("--image-size", type=int, default=128)
    parser.add_argument("--workers", type=int, default=1)
    given = parser.parse_args()
    axes = dict(axis.split("=") for axis in given.grid)
    points = product(*(values.split(",") for values in axes.values()))
    trials = list(product([dict(zip(axes, point, strict=True)) for point in points], SCHEDULES))
    with (
        TemporaryDirectory() as name,
        ProcessPoolExecutor(given.workers, get_context("spawn")) as pool,
    ):
        write_folds(given.photos, Path(name))
        folds = sorted(Path(name).iterdir())
        jobs = [
            [pool.submit(figures_of, fold, method, values, given.image_size) for fold in folds]
            for values, method in trials
        ]
        print("| Method |", " | ".join(axes), "| Last | Average | Lowest new | TFLOP | Findings |")
        for (values, method), own in zip(trials, jobs, strict=True):
            means = [
                f"{fmean(one):.1f}" for one in zip(*(job.result() for job in own), strict=True)
            ]
            print("|", " | ".join([method, *values.values(), *means]), "|", flush=True)
