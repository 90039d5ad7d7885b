"""A data folder and a run that a test keeps up to date, as a station would."""

import json
from pathlib import Path

import recil
from recil.models.onnx_runner import Model
from tests.support.photos import COLOURS, write_photo
from tests.support.runs import small_learn, small_run

DATA = Path("data")
RUN = Path("run")
COLOUR_OF = dict(zip("abcdef", COLOURS, strict=True))


def shoot(name, shots, colour=None, folder=DATA):
    """Write a photo of a class for each number in `shots`, and return their paths.

    Each has noise of its own, on the class's colour unless another is given.
    """
    paths = []
    for shot in shots:
        path = Path(folder, name, f"{name}{shot}.png")
        write_photo(path, colour or COLOUR_OF[name], seed=1000 * ord(name[0]) + shot)
        paths.append(path)
    return paths


def start_classifier(names="abc", photos=10, **options):
    """Photograph these classes, and `learn` them as the run."""
    for name in names:
        shoot(name, range(photos))
    return small_learn(DATA, out=RUN, **options)


def start_experiment(names, method, increments=None, photos=10, **options):
    """Photograph these classes, and `run` a method on them: by default, in one task."""
    for name in names:
        shoot(name, range(photos))
    return small_run(DATA, increments or [len(names)], method=method, out=RUN, **options)


def update(**options):
    """Update the run, without waiting for new files to settle."""
    options.setdefault("settle_seconds", 0)
    return recil.update(RUN, **options)


def files(split):
    """Return the run's "train" or "val" files."""
    rows = json.loads((RUN / "split.json").read_text())[split]
    return [row[0] for row in rows]


def deployed_classes():
    return Model(RUN / "model.onnx").classes


def answers(*photos, run=RUN):
    return [prediction.answer for prediction in recil.predict(run, *photos)]
