"""A data folder and a run that a test keeps up to date, as a station would."""

import json
from pathlib import Path

import recil
from recil.models.onnx_runner import Model
from tests.support.photos import COLOURS, write_photo
from tests.support.runs import small_learn

DATA, RUN = Path("data"), Path("run")
COLOUR_OF = dict(zip("abcdef", COLOURS, strict=True))


def shoot(name, shots, colour=None, folder=DATA):
    """Write photos of a class, each with noise of its own, and return their paths."""
    paths = [Path(folder, name, f"{name}{shot}.png") for shot in shots]
    for shot, path in zip(shots, paths, strict=True):
        write_photo(path, colour or COLOUR_OF[name], seed=1000 * ord(name[0]) + shot)
    return paths


def update(**options):
    return recil.update(RUN, **{"settle_seconds": 0, **options})


def files(split):
    return [row[0] for row in json.loads((RUN / "split.json").read_text())[split]]


def deployed_classes():
    return Model(RUN / "model.onnx").classes


def answers(*photos, run=RUN):
    return [one.answer for one in recil.predict(run, *photos)]


def start_line(names="abc", photos=10, **options):
    for name in names:
        shoot(name, range(photos))
    return small_learn(DATA, out=RUN, **options)
