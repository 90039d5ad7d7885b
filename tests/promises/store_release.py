"""Stores small runs, and the public names, of the recil that is imported.

Run it once for each release that changes what is stored, in a checkout of that release:

    python -m tests.promises.store_release RELEASE_NAME /srv/line

The runs record the folder that it is given, which must not exist. It is removed afterwards.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import yaml

import recil
import recil.learning
from tests.promises.going_on import SMALL, SWEEP, go_on, logits, sweep_accuracies
from tests.support.photos import COLOURS, write_photo
from tests.support.serving import serving, shots, until

HERE = Path(__file__).resolve().parent
RECIL = [sys.executable, "-m", "recil"]
BETWEEN_A_AND_B = (130, 120, 40)
# The options of `learn`, for runs that are then updated with the class e.
UPDATED_RUNS = {
    "learn-split": {"validation": "split"},
    "learn-podnet": {"method": "podnet"},
    "learn-tuned": {"method_settings": "tune=true"},
}
# The options of `run custom`, for runs that are stopped after their first task.
INTERRUPTED_RUNS = {
    "der-interrupted": {"method": "der"},
    "layer-lda-interrupted": {"method": "layer-lda"},
    "searched-interrupted": {"method": "layer-lda", "effort": "normal"},
}


def add_class(name, shots, folder="photos"):
    colour = COLOURS["abcdef".index(name)]
    for shot in shots:
        write_photo(Path(folder, name, f"{shot}.png"), colour, seed=1000 * ord(name) + shot)


def interrupt(task):
    raise KeyboardInterrupt


def store_first_tasks():
    for name in "abcd":
        add_class(name, range(15))
    for name in "abcde":
        add_class(name, range(100, 115), folder="later")
    recil.learn("photos", out="runs/station", unknown=False, **SMALL)
    for name, options in UPDATED_RUNS.items():
        recil.learn("photos", out=f"runs/{name}", **SMALL | options)
    for name, options in INTERRUPTED_RUNS.items():
        with suppress(KeyboardInterrupt):
            given = {"data": "photos", "increments": [2, 2], "out": f"runs/{name}", **options}
            recil.run("custom", on_task=interrupt, **SMALL | given)


def store_updates():
    recil.evaluate("runs/station", "later", max_error=30, refit=True, out="scorecard")
    add_class("e", range(15))
    for name in ("station", *UPDATED_RUNS):
        recil.update(f"runs/{name}", settle_seconds=0, gate=False)


def store_station():
    """Log some answers, leave one for review, learn taught photos, and teach one more."""
    with serving("runs/station", "--meter", "none", command=RECIL) as station:
        for photo in (*shots(COLOURS[0], 3), *shots(BETWEEN_A_AND_B, 2)):
            station.ask(photo)
        station.teach("a", shots(COLOURS[0], 3, first=1))
        assert station.finish("/update")["state"] == "deployed"
        station.teach("b", shots(COLOURS[1], 1))
        return {"review": station.json("/review"), "taught": station.json("/taught")}


def store_interrupted_sweep():
    """Stop a sweep in its third cell, and return the accuracies of an unbroken one."""
    options = [f"--{name}={value}" for name, value in SWEEP.items()]
    with subprocess.Popen([*RECIL, "sweep", "custom", *options, "--out=sweep"]) as sweep:
        until(lambda: any(Path("sweep").glob("replay*/answers/task-001*")), pause_s=0.01)
        sweep.send_signal(signal.SIGINT)
    return sweep_accuracies(recil.sweep("custom", out="unbroken", **SWEEP))


def answers_of(folder):
    """Return a run's logits as it is stored, and after it has gone on."""
    answers = {"as_stored": logits(folder)}
    if folder.name in INTERRUPTED_RUNS:
        copy = shutil.copytree(folder, Path("resumed", folder.name))
        last = go_on(copy, Path.cwd()).results.tasks[-1]
        answers["next"] = logits(copy)
        answers["flops"] = last.metrics["flops/train"]
    return answers


def public_names():
    def help_of(*command):
        typed = [*RECIL, *command, "--help"]
        return subprocess.run(typed, capture_output=True, text=True, check=True).stdout

    commands = re.findall(r"^  ([a-z][\w-]+)  ", help_of(), re.MULTILINE)
    project = Path(recil.__file__).parents[2] / "MLproject"
    return {
        "options": {name: sorted(set(re.findall(r"--[\w-]+", help_of(name)))) for name in commands},
        "entry_points": list(yaml.safe_load(project.read_text())["entry_points"]),
        "recil": recil.__all__,
        "recil.learning": recil.learning.__all__,
    }


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(release, line):
    line.mkdir(parents=True)
    os.chdir(line)
    os.environ.update(RECIL_HOME=f"{line}/home", RECIL_HOST="station", OMP_NUM_THREADS="1")
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
    store_first_tasks()
    store_updates()
    answers = {
        "station": store_station(),
        "sweep": store_interrupted_sweep(),
        "runs": {folder.name: answers_of(folder) for folder in sorted(Path("runs").iterdir())},
    }
    Path("answers.json").write_text(json.dumps(answers))
    for folder in ("runs", "sweep"):
        for plot in Path(folder).glob("*/*.png"):  # they would be most of the archive
            plot.unlink()
    with tarfile.open(HERE / f"{release}.tar.xz", "w:xz") as archive:
        for name in ("runs", "sweep", "photos", "later", "answers.json"):
            archive.add(name, filter=without_owner)
    (HERE / f"{release}-names.json").write_text(json.dumps(public_names(), indent=1) + "\n")
    shutil.rmtree(line)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
