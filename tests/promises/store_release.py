"""Stores small runs, and the public names, of the recil that is imported.

Run it once for each release that changes what is stored, with that release's source first on the
path:

    PYTHONPATH=RELEASE/src:. python tests/promises/store_release.py RELEASE_NAME /srv/line

The runs record the folder that it is given, which must not exist. It is removed afterwards.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest.mock import patch

import torch
import yaml

import recil
import recil.learning
from tests.promises.going_on import logits
from tests.support.photos import COLOURS, write_photo

HERE = Path(__file__).resolve().parent
SMALL = {
    "profile": "quick",
    "image_size": 16,
    "batch_size": 8,
    "lr": 0.02,
    "epoch_scale": 0.03,
    "memory_per_class": 3,
    "precision": "fp32",
    "meter": "none",
    "inference_seconds": 0,
    "device": "cpu",
}
RANPAC = {"method": "ranpac", "method_settings": {"random_features": 32}}
# The options of `learn`, and those of an update after the photos have gained the class e.
RUNS = {
    "learn": ({}, None),
    "learn-int8": ({"deploy_precision": "int8"}, None),
    "learn-auto": ({"deploy_precision": "auto"}, {}),
    "learn-views": ({"method_settings": "zooms=1,rotations=2"}, None),
    "learn-updated": ({}, {}),
    "learn-retired": ({}, {"retire": "b"}),
    "learn-held-back": ({}, {"min_class_accuracy": 100, "min_accuracy": 100}),
    "replay-updated": ({"method": "replay"}, {}),
    "ranpac-auto": ({**RANPAC, "deploy_precision": "auto"}, {}),
}


def add_class(name, colour, shots):
    for shot in shots:
        write_photo(Path("photos", name, f"{shot}.png"), colour, seed=100 * ord(name) + shot)


def store_runs():
    for name, colour, photos in zip("abcd", COLOURS, (20, 10, 10, 5), strict=False):
        add_class(name, colour, range(photos))
    for name, (options, _) in RUNS.items():
        recil.learn("photos", out=f"runs/{name}", **SMALL | options)
    add_class("a", COLOURS[0], range(20, 23))
    add_class("e", COLOURS[4], range(10))
    for name, (_, options) in RUNS.items():
        if name.endswith("held-back"):
            add_class("x", COLOURS[0], range(20))  # it looks like a, so no model reaches 100%
        if options is not None:
            recil.update(f"runs/{name}", settle_seconds=0, **options)
        shutil.rmtree("photos/x", ignore_errors=True)


def public_names():
    def help_of(*command):
        typed = [sys.executable, "-m", "recil", *command, "--help"]
        return subprocess.run(typed, capture_output=True, text=True, check=True).stdout

    commands = re.findall(r"^  ([a-z][\w-]+)  ", help_of(), re.MULTILINE)
    project = Path(recil.__file__).parents[2] / "MLproject"
    return {
        "options": {name: sorted({*re.findall(r"--[\w-]+", help_of(name))}) for name in commands},
        "entry_points": list(yaml.safe_load(project.read_text())["entry_points"]),
        "recil": recil.__all__,
        "recil.learning": recil.learning.__all__,
    }


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main(release, line):
    line.mkdir(parents=True)
    os.chdir(line)
    os.environ.update(RECIL_HOME=f"{line}/home", RECIL_HOST="station")
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
    torch.set_num_threads(1)
    # So small a network is no faster in int8, and `auto` would never choose that.
    with patch("recil.models.graph.Graph.speed_up_over", return_value=2):
        store_runs()
    answers = {name: {"as_stored": logits(line / "runs" / name)} for name in RUNS}
    Path("answers.json").write_text(json.dumps(answers))
    for plot in Path("runs").rglob("*.png"):  # they would be most of the archive
        plot.unlink()
    with tarfile.open(HERE / f"{release}.tar.xz", "w:xz") as archive:
        for name in ("runs", "photos", "answers.json"):
            archive.add(name, filter=anonymous)
    (HERE / f"{release}-names.json").write_text(json.dumps(public_names(), indent=1) + "\n")
    shutil.rmtree(line)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
