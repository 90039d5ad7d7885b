"""Accuracy against FLOPs, time and model size, for every method that suits a small ViT.

    python -m benchmarks.priced_table cifar100-100 OUT [--photos 30]

It learns the first 20 classes of iCaRL's order in four tasks, under the `practical` profile. A
repeated command skips the finished methods. It prints a table, and draws OUT/priced.png.
"""

import argparse
import shutil
from pathlib import Path

from matplotlib.patches import Patch

import recil
from recil import metric
from recil.data.class_order import order_classes
from recil.reports.colours import BLUE, GREEN, GREY, ORANGE
from recil.reports.plot_style import add_legend, new_figure, save, style_axes
from recil.runs.folder import Run

CLASSES = 20
PROTOCOL = {
    "increments": "5...",
    "backbone": "timm:vit_small_patch16_224.augreg_in21k",
    "image_size": 96,
    "memory_per_class": 5,
    "meter": "none",
    "inference_seconds": 0,
    "keep_models": 1,
}
FAMILIES = {
    "frozen backbone": (GREEN, ["simplecil", "ranpac", "fecam", "layer-lda"]),
    "trained, without exemplars": (
        ORANGE,
        ["finetune", "slca", "l2p", "ease", "inflora", "lwf", "ewc"],
    ),
    "trained, with exemplars": (
        BLUE,
        ["replay", "bic", "derpp", "icarl", "wa", "podnet", "der", "foster"],
    ),
    "all photos": (GREY, ["joint"]),
}
COSTS = {
    "training TFLOP": lambda results: results.summary[metric.SUMMARY_FLOPS_TRAIN] / 1e12,
    "training time, s": lambda results: results.summary[metric.SUMMARY_TIME_TRAIN_S],
    "ONNX model, MB": lambda results: results.tasks[-1].metrics[metric.MODEL_ONNX_MB],
}


def write_subset(photos, folder, per_class):
    """Copy each class's first photos. The folders' numbers keep the classes in order."""
    names = [path.name for path in (photos / "train").iterdir()]
    for number, name in enumerate(order_classes(names, "shuffled", 1993)[:CLASSES]):
        for split in ("train", "val"):
            copy = folder / split / f"{number:02}-{name}"
            copy.mkdir(parents=True)
            for file in sorted((photos / split / name).iterdir())[:per_class]:
                shutil.copy(file, copy)


def last_accuracy(results):
    return results.summary[metric.SUMMARY_ACCURACY_LAST]


def print_table(results_by_method):
    for name, results in sorted(
        results_by_method.items(), key=lambda item: -last_accuracy(item[1])
    ):
        last = results.tasks[-1].metrics
        cells = [
            f"`{name}`",
            f"{last_accuracy(results):.1f}",
            f"{results.summary[metric.SUMMARY_ACCURACY_AVG]:.1f}",
            *(
                f"{cost(results):.{digits}f}"
                for cost, digits in zip(COSTS.values(), (1, 0, 0), strict=True)
            ),
            f"{last[metric.FLOPS_INFERENCE] / 1e9:.1f}",
            f"{last[metric.MEMORY_TOTAL_MB]:.0f}",
        ]
        print(f"| {' | '.join(cells)} |")


def draw(results_by_method, path):
    """Draw a row for each method, so that names never overlap."""
    names = sorted(results_by_method, key=lambda name: last_accuracy(results_by_method[name]))
    colour_of = {name: colour for colour, members in FAMILIES.values() for name in members}
    colours = [colour_of[name] for name in names]
    figure = new_figure("", 11, 1.3 + 0.23 * len(names))
    panels = figure.subplots(1, 4, sharey=True)
    for axes, (label, value) in zip(
        panels, {"last accuracy, %": last_accuracy, **COSTS}.items(), strict=True
    ):
        bars = axes.barh(names, [value(results_by_method[name]) for name in names], color=colours)
        axes.bar_label(bars, fmt="%.1f" if "FLOP" in label else "%.0f", padding=2, fontsize=8)
        axes.set(xlabel=label, xmargin=0.14, ymargin=0.01)
        style_axes(axes)
        axes.grid(False)
    handles = [Patch(color=colour) for colour, _ in FAMILIES.values()]
    add_legend(figure, handles, list(FAMILIES), columns=len(FAMILIES))
    save(figure, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--photos", type=int, default=30, dest="per_class", help="in each split")
    options = parser.parse_args()
    data = options.out / "data"
    if not data.exists():
        write_subset(options.photos, data, options.per_class)

    results_by_method = {}
    for _, names in FAMILIES.values():
        for name in names:
            folder = options.out / name
            if not folder.exists():
                recil.run("custom", data=data, method=name, out=folder, **PROTOCOL)
            results = Run.open(folder).results
            results_by_method[name] = (
                results if results.is_complete else recil.resume(folder).results
            )
    print_table(results_by_method)
    draw(results_by_method, options.out / "priced.png")


if __name__ == "__main__":
    main()
