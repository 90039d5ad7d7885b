"""Prints the table of docs/measurements.md: accuracy against the energy of training and of use.

    python benchmarks/learn_table.py DATA --meter URL BACKBONE@SIZE[@METHOD_SETTINGS] ...

DATA has `train` and `val` folders. Each model learns all classes. Its accuracy is also given
apart for every second class, on which defaults are chosen, and for the remaining classes.
"""

import argparse
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from sys import stderr

import recil

HEADINGS = (
    "Backbone",
    "Size",
    "Settings",
    "All classes",
    "Tuning half",
    "Held-out half",
    "Training TFLOP",
    "Training Wh",
    "A prediction, ms",
    "A prediction, J",
    "ONNX MB",
)


def accuracy_on(classes, predictions):
    """Return the accuracy, in percent, on the photos of these classes."""
    hits = []
    for prediction in predictions:
        true_class = Path(prediction.file).parent.name
        if true_class in classes:
            hits.append(prediction.answer == true_class)
    return 100 * fmean(hits)


def measure_row(data, candidate, **options):
    backbone, size_px, *method_settings = candidate.split("@")
    with redirect_stdout(stderr):
        run = recil.learn(
            data,
            backbone=backbone,
            image_size=size_px,
            effort="low",
            unknown=False,
            validation="split",
            method_settings=",".join(method_settings) or None,
            **options,
        )

    summary = run.results.summary
    metrics = run.results.tasks[-1].metrics
    classes = sorted(folder.name for folder in (data / "val").iterdir())
    predictions = recil.predict(run.folder, data / "val")
    return (
        f"`{backbone}`",
        size_px,
        "".join(f"`{setting}`" for setting in method_settings),
        f"{metrics['accuracy/top1']:.1f}",
        f"{accuracy_on(classes[::2], predictions):.1f}",
        f"{accuracy_on(classes[1::2], predictions):.1f}",
        f"{summary['summary/flops_train'] / 1e12:.2f}",
        f"{1000 * summary['summary/energy_net_kwh']:.2f}",
        f"{metrics['model/latency_ms']:.1f}",
        f"{summary['summary/inference_j']:.2f}",
        f"{metrics['model/onnx_mb']:.0f}",
    )


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("candidates", nargs="+")
    parser.add_argument("--meter", default="auto")
    arguments = parser.parse_args()

    print_row(HEADINGS)
    print_row(["---"] * len(HEADINGS))
    for candidate in arguments.candidates:
        print_row(
            measure_row(arguments.data, candidate, meter=arguments.meter, inference_seconds=5)
        )


if __name__ == "__main__":
    main()
