"""Stores small runs, and the public names, of the recil that is imported.

Run it once for each released format, with that release's source first on the path:

    PYTHONPATH=RELEASE/src:. python tests/promises/store_release.py /srv/line

The runs record the folder that it is given, which must not exist. It is removed afterwards.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import torch
import transformers
import yaml

import recil
import recil.learning
from recil.runs.results import FORMAT_VERSION
from tests.promises.going_on import go_on, logits
from tests.support.photos import COLOURS, write_photo
from tests.support.runs import around_tasks

HERE = Path(__file__).resolve().parent
SMALL = {
    "data": "photos",
    "increments": "2,1,1",
    "backbone": "./backbone",
    "image_size": 16,
    "batch_size": 8,
    "lr": 0.02,
    "epoch_scale": 0.02,
    "memory_per_class": 3,
    "precision": "fp32",
    "meter": "none",
    "inference_seconds": 0,
    "device": "cpu",
}
METERED = {"meter": "estimate", "baseline_seconds": 1, "inference_seconds": 1}
# A name ends in the state that the run is left in.
RUNS = {
    "podnet-finished": {"method": "podnet", "profile": "practical", **METERED},
    "der-interrupted": {"method": "der", "profile": "paper"},
    "foster-updated": {"method": "foster", "profile": "practical"},
    "pod-aanet-interrupted": {
        "method": "pod-aanet",
        "profile": "practical",
        "backbone": "tiny",
        "increments": "2,2",
    },
    "replay-held-back": {"method": "replay", "profile": "practical"},
    "icarl-interrupted": {"method": "icarl", "profile": "quick", "joint_update": "2"},
    "ranpac-updated": {
        "method": "ranpac",
        "profile": "practical",
        "method_settings": {"random_features": 32},
    },
    "simplecil-held-back": {"method": "simplecil", "profile": "quick"},
    "own-interrupted": {"method": "own_methods.py:Anchored", "profile": "practical"},
    "own-frozen-finished": {"method": "own_methods.py:Means", "profile": "quick"},
}


def add_class(name, colour, photos):
    for shot in range(photos):
        write_photo(Path("photos", name, f"{shot}.png"), colour, seed=100 * ord(name) + shot)


def save_backbone():
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 4, 8, 8], depths=[1] * 4, layer_type="basic"
    )
    transformers.ResNetModel(config).save_pretrained("backbone")
    Path("backbone/preprocessor_config.json").write_text('{"do_normalize": false}')


def store_run(name, options):
    last_task = options["increments"].count(",")

    def interrupt(number):
        if name.endswith("interrupted") and number == last_task:
            raise KeyboardInterrupt

    with around_tasks(after=interrupt), suppress(KeyboardInterrupt):
        recil.run("custom", out=f"runs/{name}", **options)


def store_runs():
    save_backbone()
    shutil.copy(HERE / "own_methods.py", ".")
    for name, colour, photos in zip("abcd", COLOURS, (20, 10, 10, 5), strict=False):
        add_class(name, colour, photos)
    for name, options in RUNS.items():
        store_run(name, SMALL | options)
    add_class("e", COLOURS[0], 10)  # it looks like a, so no model reaches 100%
    for name in RUNS:
        if name.endswith(("updated", "held-back")):
            gate = 100 if name.endswith("held-back") else None
            recil.update(f"runs/{name}", settle_seconds=0, min_accuracy=gate)
    add_class("f", COLOURS[5], 10)


def public_names():
    def help_of(*command):
        typed = [sys.executable, "-m", "recil", *command, "--help"]
        return subprocess.run(typed, capture_output=True, text=True, check=True).stdout

    commands = re.findall(r"^    ([a-z][\w-]+)", help_of(), re.MULTILINE)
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


def main(line):
    line.mkdir(parents=True)
    os.chdir(line)
    os.environ.update(RECIL_HOME=f"{line}/home", RECIL_HOST="station")
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
    torch.set_num_threads(1)
    store_runs()
    with tarfile.open(HERE / f"format-{FORMAT_VERSION}.tar.xz", "w:xz") as archive:
        for name in ("runs", "photos", "home/baselines"):
            archive.add(name, filter=anonymous)
        answers = {}
        for name in RUNS:
            folder = line / "runs" / name
            answers[name] = {"as_stored": logits(folder)}
            metrics = go_on(folder, line).results.tasks[-1].metrics
            answers[name] |= {"next": logits(folder), "flops": metrics["flops/train"]}
        Path("answers.json").write_text(json.dumps(answers))
        archive.add("answers.json", filter=anonymous)
    names = json.dumps(public_names(), indent=1)
    (HERE / f"format-{FORMAT_VERSION}-names.json").write_text(names + "\n")
    shutil.rmtree(line)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
