"""Measures `learn` and `update` on a catalogue of many classes, with six small photos of each.

    python -m benchmarks.catalogue [--classes 200 2000 10000] [--effort low]

The photos are synthetic: a class is a pattern of colours, and each photo of it has other noise.
"""

import argparse
import os
import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.commands import run_recil

PHOTOS_PER_CLASS = 6
SIZE_PX = 32


def write_class(number):
    rng = np.random.default_rng(number)
    pattern = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((SIZE_PX, SIZE_PX))
    folder = Path("photos", f"part{number:05}")
    folder.mkdir(parents=True)
    for shot in range(PHOTOS_PER_CLASS):
        turned = pattern.rotate(rng.uniform(-20, 20), translate=tuple(rng.integers(-2, 3, 2)))
        pixels = np.asarray(turned) * rng.uniform(0.7, 1) + rng.normal(0, 12, (SIZE_PX, SIZE_PX, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{shot}.png")


def size_mb(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6


def report(class_count, name, command, more=""):
    figures = f"{command.wall_s:.1f} | {command.cpu_s:.1f} | {command.peak_mb * 2**20 / 1e9:.2f}"
    print(f"| {class_count} | {name} | {figures} | {more} |", flush=True)


def measure(class_count, effort):
    for number in range(class_count):
        write_class(number)
    learn = ["learn", "photos", "--image-size", SIZE_PX, "--effort", effort, "--meter", "none"]
    dry_run = run_recil(*learn, "--dry-run")
    forecast = re.findall(r"Time: [^,]+|At most .* of disk", dry_run.output)
    report(class_count, "dry run", dry_run, "; ".join(forecast))
    report(class_count, "learn", run_recil(*learn, "--out", "run"), f"{size_mb('run'):.0f} MB")

    for number in (class_count, class_count + 1):
        before_mb = size_mb("run")
        write_class(number)
        update = run_recil("update", "run", "--settle-seconds", 0)
        report(class_count, "update", update, f"{size_mb('run') - before_mb:+.1f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", default=[200, 2000, 10_000])
    parser.add_argument("--effort", default="low")
    options = parser.parse_args()

    os.environ.pop("MLFLOW_TRACKING_URI", None)  # each size gets a store in its folder
    print("| Classes | Command | Time, s | CPU s | Memory, GB | Forecast, or the run's folder |")
    for class_count in options.classes:
        with TemporaryDirectory() as scratch, chdir(scratch):
            measure(class_count, options.effort)


if __name__ == "__main__":
    main()
