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


def class_and_background(file):
    return file.parent, file.stem.partition("_")[0]


def write_folds(photos, folder):
    """Copy the photos to `FOLD/SPLIT/CLASS` in `folder`."""
    for _, group in groupby(sorted(photos.glob("*/*.jpg")), class_and_background):
        files = list(group)
        for index, file in enumerate(files):
            held_out_fold = index * FOLDS // len(files)
            for fold in range(FOLDS):
                split = "val" if fold == held_out_fold else "train"
                class_folder = folder / str(fold) / split / file.parent.name
                class_folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, class_folder)


def run_fold(fold_folder, method, values, image_size):
    """Return the last and the average accuracy, the lowest on new classes, TFLOP and findings."""
    method_settings = {}
    for schedule in SCHEDULES[method]:
        for name, value in values.items():
            method_settings[f"{schedule}.{name}"] = value

    with TemporaryDirectory() as out:
        results = recil.run(
            "custom",
            data=fold_folder,
            out=out,
            method=method,
            method_settings=method_settings,
            seed=int(fold_folder.name) + 1,
            image_size=image_size,
            **PROTOCOL,
        ).results
    return (
        results.summary[metric.SUMMARY_ACCURACY_LAST],
        results.summary[metric.SUMMARY_ACCURACY_AVG],
        min(task.metrics[metric.ACCURACY_NEW] for task in results.tasks[1:]),
        results.summary[metric.SUMMARY_FLOPS_TRAIN] / 1e12,
        sum(len(task.diagnosis) for task in results.tasks),
    )


def grid_points(axes):
    """Return every combination of values. `axes` maps a setting to its comma-separated values."""
    choices = [values.split(",") for values in axes.values()]
    return [dict(zip(axes, point, strict=True)) for point in product(*choices)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--grid", nargs="+", default=GRID)
    parser.add_argument("--image-size", type=int, default=128)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    axes = dict(axis.split("=") for axis in arguments.grid)

    with (
        TemporaryDirectory() as scratch,
        ProcessPoolExecutor(arguments.workers, get_context("spawn")) as pool,
    ):
        write_folds(arguments.photos, Path(scratch))
        folds = sorted(Path(scratch).iterdir())
        trials = []
        for values, method in product(grid_points(axes), SCHEDULES):
            jobs = [
                pool.submit(run_fold, fold, method, values, arguments.image_size) for fold in folds
            ]
            trials.append((method, values, jobs))

        print("| Method |", " | ".join(axes), "| Last | Average | Lowest new | TFLOP | Findings |")
        for method, values, jobs in trials:
            figures_by_fold = [job.result() for job in jobs]
            means = [f"{fmean(column):.1f}" for column in zip(*figures_by_fold, strict=True)]
            print("|", " | ".join([method, *values.values(), *means]), "|", flush=True)


if __name__ == "__main__":
    main()
