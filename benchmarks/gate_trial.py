"""Counts the honest updates that the gate holds back, and tries it on harmful ones.

    python -m benchmarks.gate_trial honest SET... [--seeds 10 11]
    python -m benchmarks.gate_trial harmful GROCERY81 COINS8

Each set has `train` and `val` folders. Half of `val` is given as --test, and the other half stands
for new photos from another day.
"""

import argparse
import random
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from PIL import Image

import recil

UNMETERED = {"meter": "none", "inference_seconds": 0}
UPDATE_KINDS = (
    "photos",
    "class",
    "another day",
    "classes",
    "few photos",
    "class",
    "delete",
    "photos",
)
GROCERY_CLASSES = ("Banana", "Avocado", "Lemon", "Kiwi", "Red-Delicious", "Oatly-Oat-Milk")


def photos_by_class(folder):
    return {child.name: sorted(child.iterdir()) for child in sorted(folder.iterdir())}


def copy_into(folder, paths):
    """Copy photos, each under a name that starts with its split, so that names do not collide."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copy(path, folder / f"{path.parents[1].name}-{path.name}")


def update(run, **options):
    """Update the run, and return the gate's findings."""
    task = recil.update(run, settle_seconds=0, **options).run.results.tasks[-1]
    return [f"{finding.text}. {finding.cause}" for finding in task.findings]


def honest_updates(photos, seed, scratch):
    """Yield each update's kind and findings, for a run that starts with most classes and photos."""
    rng = random.Random(seed)
    data = scratch / "data"
    run = scratch / "run"
    unused = photos_by_class(photos / "train")
    waiting_classes = rng.sample(list(unused), max(4, len(unused) // 4))
    another_day = {}
    for name, paths in photos_by_class(photos / "val").items():
        half = len(paths) // 2
        copy_into(scratch / "test" / name, paths[:half])
        another_day[name] = paths[half:]

    def add_photos(name, share, source=unused):
        count = max(2, round(share * len(source[name])))
        copy_into(data / name, source[name][:count])
        del source[name][:count]

    def change_class(name, kind):
        if kind == "delete":
            paths = photos_by_class(data)[name]
            for path in rng.sample(paths, len(paths) // 5):
                path.unlink()
        elif kind == "another day":
            add_photos(name, rng.uniform(0.2, 1), another_day)
        elif kind == "few photos":
            add_photos(name, 0.1)
        elif kind == "photos":
            add_photos(name, rng.uniform(0.3, 0.8))

    for name in unused.keys() - set(waiting_classes):
        add_photos(name, 0.6)
    recil.learn(data, out=run, test=scratch / "test", **UNMETERED)

    for kind in UPDATE_KINDS:
        chosen_classes = rng.sample(sorted(photos_by_class(data)), rng.randint(1, 4))
        if kind in ("class", "classes"):
            new_class_count = 1 if kind == "class" else max(2, len(waiting_classes) // 2)
            for _ in range(new_class_count):
                add_photos(waiting_classes.pop(), rng.uniform(0.2, 0.9))
        else:
            for name in chosen_classes:
                change_class(name, kind)

        findings = update(run)
        yield kind, findings
        if findings:
            update(run, gate=False)


def write_black_frames(folder):
    folder.mkdir()
    for shot in range(20):
        noise = np.random.default_rng(shot).integers(0, 6, (120, 160, 3), np.uint8)
        Image.fromarray(noise).save(folder / f"{shot}.jpg")


def harmful_updates(grocery, coins, scratch):
    """Yield each case's name and findings."""
    data = scratch / "data"
    run = scratch / "run"
    groceries = photos_by_class(grocery / "train")
    bananas = (groceries["Banana"][30:] + photos_by_class(grocery / "val")["Banana"])[:29]
    kiwis = groceries["Kiwi"][:19]
    mangoes = groceries["Mango"][:11]
    mistakes = {
        "29 bananas under Lemon": lambda: copy_into(data / "Lemon", bananas),
        "a class of black frames": lambda: write_black_frames(data / "Black"),
        "banana beside Banana": lambda: copy_into(data / "banana", bananas),
        "bananas under a second name": lambda: copy_into(data / "Plantain", bananas),
        "19 copies in a new class": lambda: copy_into(data / "Fruit", kiwis + mangoes),
        "19 copies in a known class": lambda: copy_into(data / "Lemon", kiwis),
    }
    for case, make_mistake in mistakes.items():
        for name in GROCERY_CLASSES:
            copy_into(data / name, groceries[name][:30])
        recil.learn(data, out=run, image_size=64, **UNMETERED)
        make_mistake()
        yield case, update(run)
        shutil.rmtree(data)
        shutil.rmtree(run)

    shutil.copytree(coins / "train", data)
    later_coins = photos_by_class(coins / "val")
    for name, paths in later_coins.items():
        copy_into(scratch / "test" / name, paths[10:])
    recil.learn(data, out=run, test=scratch / "test", **UNMETERED)
    copy_into(data / "1c", later_coins["5c"][:10])
    yield "ten 5c under 1c", update(run)


def report(title, trial, *arguments):
    # Publishing would be most of the time, and changes no finding.
    with (
        TemporaryDirectory() as scratch,
        patch("recil.classifier.pipeline.link_for_new_run", lambda: None),
        patch("recil.recording.bookkeeping.restore_link"),
    ):
        for name, findings in trial(*arguments, Path(scratch)):
            outcome = "HELD" if findings else "deployed"
            print(title, name, outcome, *findings, sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["honest", "harmful"])
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    arguments = parser.parse_args()

    if arguments.trial == "harmful":
        report("harmful", harmful_updates, *arguments.sets)
        return
    for photos in arguments.sets:
        for seed in arguments.seeds:
            report(f"{photos.name}, seed {seed}", honest_updates, photos, seed)


if __name__ == "__main__":
    main()
