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
KINDS = ("photos", "class", "another day", "classes", "few photos", "class", "delete", "photos")
FRUIT = ("Banana", "Avocado", "Lemon", "Kiwi", "Red-Delicious", "Oatly-Oat-Milk")


def listed(folder):
    return {own.name: sorted(own.iterdir()) for own in sorted(folder.iterdir())}


def file_under(folder, paths):
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copy(path, folder / f"{path.parents[1].name}-{path.name}")


def findings_of(run, **options):
    last = recil.update(run, settle_seconds=0, **options).run.results.tasks[-1]
    return [f"{one.text}. {one.cause}" for one in last.findings]


def honest_updates(photos, seed, scratch):
    """Yield each update's kind and findings, in a line that starts with most classes and photos."""
    dice, data, run = random.Random(seed), scratch / "data", scratch / "run"
    unused, later = listed(photos / "train"), listed(photos / "val")
    waiting = dice.sample(list(unused), max(4, len(unused) // 4))
    for name, paths in later.items():
        file_under(scratch / "test" / name, paths[: len(paths) // 2])
        later[name] = paths[len(paths) // 2 :]

    def add(name, share, source=unused):
        count = max(2, round(share * len(source[name])))
        file_under(data / name, source[name][:count])
        del source[name][:count]

    for name in unused.keys() - {*waiting}:
        add(name, 0.6)
    recil.learn(data, out=run, test=scratch / "test", **UNMETERED)
    for kind in KINDS:
        some = dice.sample(sorted(listed(data)), dice.randint(1, 4))
        if kind.startswith("class"):
            for _ in range(1 if kind == "class" else max(2, len(waiting) // 2)):
                add(waiting.pop(), dice.uniform(0.2, 0.9))
        for name in some:
            if kind == "delete":
                for path in dice.sample(paths := listed(data)[name], len(paths) // 5):
                    path.unlink()
            elif kind == "another day":
                add(name, dice.uniform(0.2, 1), later)
            elif "photos" in kind:
                add(name, 0.1 if kind == "few photos" else dice.uniform(0.3, 0.8))
        yield kind, (findings := findings_of(run))
        if findings:
            findings_of(run, gate=False)


def harmful_updates(grocery, coins, scratch):
    """Yield each case's name and findings."""
    shop, data, run = listed(grocery / "train"), scratch / "data", scratch / "run"
    bananas = (shop["Banana"][30:] + listed(grocery / "val")["Banana"])[:29]

    def black_frames():
        (data / "Black").mkdir()
        for shot in range(20):
            noise = np.random.default_rng(shot).integers(0, 6, (120, 160, 3), np.uint8)
            Image.fromarray(noise).save(data / f"Black/{shot}.jpg")

    for name, spoil in {
        "29 bananas under Lemon": lambda: file_under(data / "Lemon", bananas),
        "a class of black frames": black_frames,
        "banana beside Banana": lambda: file_under(data / "banana", bananas),
        "bananas under a second name": lambda: file_under(data / "Plantain", bananas),
        "19 copies in a new class": lambda: file_under(
            data / "Fruit", shop["Kiwi"][:19] + shop["Mango"][:11]
        ),
        "19 copies in a known class": lambda: file_under(data / "Lemon", shop["Kiwi"][:19]),
    }.items():
        for one in FRUIT:
            file_under(data / one, shop[one][:30])
        recil.learn(data, out=run, image_size=64, **UNMETERED)
        spoil()
        yield name, findings_of(run)
        for folder in (data, run):
            shutil.rmtree(folder)
    shutil.copytree(coins / "train", data)
    later = listed(coins / "val")
    for name, paths in later.items():
        file_under(scratch / "test" / name, paths[10:])
    recil.learn(data, out=run, test=scratch / "test", **UNMETERED)
    file_under(data / "1c", later["5c"][:10])
    yield "ten 5c under 1c", findings_of(run)


def report(title, trial, *arguments):
    # Publishing would be most of the time, and changes no finding.
    with (
        TemporaryDirectory() as scratch,
        patch("recil.classifier.pipeline.new_link", lambda: None),
        patch("recil.recording.recovery.relink"),
    ):
        for name, findings in trial(*arguments, Path(scratch)):
            print(title, name, "HELD" if findings else "deployed", *findings, sep=" | ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["honest", "harmful"])
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    given = parser.parse_args()
    if given.trial == "harmful":
        report("harmful", harmful_updates, *given.sets)
    for photos in given.sets if given.trial == "honest" else ():
        for seed in given.seeds:
            report(f"{photos.name}, seed {seed}", honest_updates, photos, seed)
