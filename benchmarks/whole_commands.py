"""Times whole commands, and how much of that lies outside their metered windows.

    python -m benchmarks.whole_commands GROCERY81 PARTS18 [--release 238c90f] [--only sweep]

With --release, it runs that commit's source. Weights and photos are loaded once before.
"""

import argparse
import json
import os
import shutil
import subprocess
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import run_recil

UNMETERED = ["--meter", "none"]


def frozen_sweep(recil, folder, grocery, parts):
    options = ["exp4", "--data", grocery, "--truncate", "--image-size", 64, *UNMETERED]
    recil("run", *options, "--method", "simplecil", "--dry-run")
    return recil("sweep", *options, "--method", "simplecil,ranpac,layer-lda", "--out", folder)


def podnet(recil, folder, grocery, parts):
    options = ["custom", "--data", parts, "--increments", "3,3", "--profile", "paper", *UNMETERED]
    recil("inspect", parts, "--out", folder.with_name("inspection"))
    return recil("run", *options, "--engine", "fast", "--epoch-scale", 0.1, "--out", folder)


def make_run(recil, folder, grocery, parts):
    return recil("run", "exp4", "--data", "demo", "--out", folder)


def update(recil, folder, grocery, parts):
    data = shutil.copytree(parts, folder.with_name("photos"))
    later = {photo: photo.read_bytes() for photo in sorted(data.glob("train/*/**/*.*"))[::36][:10]}
    for photo in later:
        photo.unlink()
    recil("learn", data, *UNMETERED, "--out", folder)
    for photo, content in later.items():
        photo.write_bytes(content)
    return recil("update", folder, "--settle-seconds", 0)


COMMANDS = {"sweep": frozen_sweep, "podnet": podnet, "make-run": make_run, "update": update}


def source_of(release, folder):
    archive = subprocess.check_output(["git", "archive", release, "src"])
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    return folder / "src"


def describe(name, command, scratch):
    runs = [json.loads(path.read_text()) for path in scratch.glob("out/**/results.json")]
    tasks = [task for run in runs for task in run["tasks"][-1 if name == "update" else 0 :]]
    inside_s = sum(task["metrics"]["time/train_s"] for task in tasks)
    accuracies = ", ".join(f"{run['summary']['summary/accuracy_avg']:.1f}" for run in runs)
    # du counts a file with several names once.
    usage = subprocess.check_output(["du", "-smc", scratch / "out", scratch / "mlruns"], text=True)
    cells = [
        name,
        f"{command.wall_s:.1f}",
        f"{command.wall_s - inside_s:.1f}",
        f"{command.cpu_s:.1f}",
        usage.split()[-2],
        accuracies,
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grocery", type=lambda name: Path(name).absolute())
    parser.add_argument("parts", type=lambda name: Path(name).absolute())
    parser.add_argument("--release")
    parser.add_argument("--only", choices=COMMANDS, nargs="+", default=list(COMMANDS))
    options = parser.parse_args()

    print("| Command | Time, s | Outside the windows, s | CPU s | Disk, MiB | Average accuracy |")
    with TemporaryDirectory() as sources:
        source = source_of(options.release, Path(sources)) if options.release else Path("src")
        recil = partial(run_recil, environment={"PYTHONPATH": str(source.absolute())})
        os.environ.pop("MLFLOW_TRACKING_URI", None)  # each command gets a store in its folder
        for name in options.only:
            with TemporaryDirectory() as scratch, chdir(scratch):
                command = COMMANDS[name](recil, Path("out"), options.grocery, options.parts)
                print(describe(name, command, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
