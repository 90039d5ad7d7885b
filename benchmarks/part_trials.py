"""Prints what `recil learn SET/train` scores on SET/val, what that costs, and what it refuses.

    python -m benchmarks.part_trials TRIAL SET... [--effort low]

An accuracy is the mean over the classes. To try another release, put its `src` on PYTHONPATH.
"""

import argparse
import shutil
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageFilter

import recil
from benchmarks.commands import run_recil

CONDITIONS = {
    "dim, warm light": lambda photo: (np.asarray(photo) * (0.62, 0.55, 0.45)).astype(np.uint8),
    "a third wider": lambda photo: photo.crop(
        (0, photo.height // 8, photo.width, photo.height * 7 // 8)
    ),
    "blurred": lambda photo: photo.filter(ImageFilter.GaussianBlur(max(photo.size) / 200)),
}


def learn(paths, scratch, effort):
    """Learn some photos in a new process. Return a predictor, and the command's measurements."""
    shutil.rmtree(scratch)
    for path in paths:
        class_folder = scratch / "photos" / path.parent.name
        class_folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, class_folder)
    options = ["--effort", effort, "--meter", "none", "--out", scratch / "run"]
    store = {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"}
    command = run_recil("learn", scratch / "photos", *options, environment=store)
    return recil.Predictor(scratch / "run"), command


def accuracy_of(predictions, paths):
    hits = defaultdict(list)
    for prediction, path in zip(predictions, paths, strict=True):
        hits[path.parent.name].append(prediction.top[0].name == path.parent.name)
    return 100 * fmean(map(fmean, hits.values()))


def percent_unknown(predictions):
    return 100 * fmean(prediction.is_unknown for prediction in predictions)


def accuracy(photos, scratch, effort):
    """| Accuracy | Called unknown | CPU ms a photo, with decoding | CPU s to learn | MiB |"""
    predictor, command = learn(photos.glob("train/*/*"), scratch, effort)
    paths = sorted(photos.glob("val/*/*"))
    started_s = time.process_time()
    predictions = [predictor.predict(path) for path in paths]
    photo_ms = 1000 * (time.process_time() - started_s) / len(paths)
    figures = [accuracy_of(predictions, paths), percent_unknown(predictions), photo_ms]
    return [*figures, command.cpu_s, command.peak_mb]


def conditions(photos, scratch, effort):
    """| Dim, warm light | Called unknown | Wider | Called unknown | Blurred | Called unknown |"""
    predictor, _ = learn(photos.glob("train/*/*"), scratch, effort)
    paths = sorted(photos.glob("val/*/*"))
    figures = []
    for change in CONDITIONS.values():
        predictions = [predictor.predict(change(Image.open(path).convert("RGB"))) for path in paths]
        figures += [accuracy_of(predictions, paths), percent_unknown(predictions)]
    return figures


def contexts(photos, scratch, effort):
    """| Mean accuracy on the other backgrounds or cameras | For each that was learned |"""
    accuracies = []
    for context in sorted({path.name.partition("_")[0] for path in photos.glob("train/*/*")}):
        predictor, _ = learn(photos.glob(f"train/*/{context}_*"), scratch, effort)
        paths = [path for path in photos.glob("val/*/*") if not path.name.startswith(context)]
        accuracies.append(accuracy_of(map(predictor.predict, paths), paths))
    return [fmean(accuracies), *accuracies]


def lookalikes(photos, scratch, effort):
    """| Known photos refused | Photos of the left-out classes refused | The same in each turn |"""
    names = sorted(folder.name for folder in (photos / "train").iterdir())
    turns = []
    for turn in range(4):
        left_out = names[turn::4]
        learned = [path for path in photos.glob("train/*/*") if path.parent.name not in left_out]
        predictor, _ = learn(learned, scratch, effort)
        by_kind = defaultdict(list)
        for path in photos.glob("val/*/*"):
            by_kind[path.parent.name in left_out].append(predictor.predict(path))
        turns.append([percent_unknown(by_kind[False]), percent_unknown(by_kind[True])])
    return [*np.mean(turns, 0), *np.ravel(turns)]


def main():
    trials = {trial.__name__: trial for trial in (accuracy, conditions, contexts, lookalikes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--effort", default="normal")
    arguments = parser.parse_args()

    trial = trials[arguments.trial]
    print(f"| Set {trial.__doc__}")
    for photos in arguments.sets:
        with TemporaryDirectory() as scratch:
            figures = trial(photos, Path(scratch), arguments.effort)
        cells = " | ".join(f"{figure:.1f}" for figure in figures)
        print(f"| `{photos.name}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
