"""Times each command that takes an input, on a small one and on one of ten times the size.

    python -m benchmarks.every_command CIFAR100_208 [--classes 10 100] [--show]

A class has 32 training and 8 validation photos, and a task has five classes. With --show, it
also prints what each command has printed.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import requests

from benchmarks.commands import MeasuredCommand, run_recil

PHOTOS_PER_CLASS = {"train": 32, "val": 8}
CONTEXTS = "even=*[02468].jpg,odd=*[13579].jpg"
QUICK = "--data photos --profile quick --meter none --inference-seconds 0"
TASKS = f"custom {QUICK} --increments 5,5..."

# In this order, since each may need what an earlier one has written.
COMMANDS = {
    "inspect": "inspect photos --out photos.html",
    "learn": "learn photos --meter none --inference-seconds 0 --out line",
    "evaluate": "evaluate line photos/val --out scores",
    "predict": "predict line photos/val",
    "explain": "explain line --out maps",
    "update": "update line --settle-seconds 0",
    "rollback": "rollback line",
    "serve": "serve line",
    "doctor": f"doctor {TASKS}",
    "run": f"run {TASKS} --method replay --out replay",
    "resume": "resume replay",
    "sync": "sync replay --tracking-uri sqlite:///other.db",
    "sweep": f"sweep {TASKS} --method replay,finetune --out sweep",
    "compare": "compare sweep --out report",
    "plan": "plan sweep --min-accuracy 1 --out plan",
    "ui": "ui replay --open false",
    "contexts": f"contexts {QUICK} --context-map {CONTEXTS} --out contexts",
    "study": f"study {QUICK} --dry-run --out study",
    "track": "track --method own --meter none --task-starts Task --out own -- sh tasks.sh",
    "cache": "cache",
}


def copy_photos(source, names):
    for split, count in PHOTOS_PER_CLASS.items():
        for name in names:
            folder = Path("photos", split, name)
            folder.mkdir(parents=True)
            for photo in sorted((source / split / name).iterdir())[:count]:
                shutil.copy(photo, folder)


def run_server(arguments, photos):
    """Measure a server until it has answered for its page, and for each of the photos."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "recil", *arguments, "--port", str(port)]
    started_s = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        while server.poll() is None:
            with suppress(requests.ConnectionError):
                requests.get(address).raise_for_status()
                break
            time.sleep(0.1)
        for photo in photos:
            requests.post(f"{address}/predict", photo.read_bytes()).raise_for_status()
        wall_s = time.perf_counter() - started_s
        root = psutil.Process(server.pid)
        processes = [root, *root.children(recursive=True)]
        cpu_s = sum(sum(process.cpu_times()[:2]) for process in processes)
        memory_mb = sum(process.memory_info().rss for process in processes) / 2**20
        server.terminate()
    return MeasuredCommand(wall_s, cpu_s, "", memory_mb)


def measure_all(source, class_count, commands):
    """Yield each command's name with its measurements, in a folder that is the current one."""
    names = sorted(folder.name for folder in (source / "train").iterdir())
    copy_photos(source, names[: class_count - 1])
    Path("tasks.sh").write_text("echo Task; sleep 0.1\n" * (class_count // 5))

    for name in commands:
        arguments = COMMANDS[name].split()
        if name == "update":
            copy_photos(source, [names[class_count - 1]])
        if name == "serve":
            yield name, run_server(arguments, sorted(Path("photos/val").glob("*/*")))
        elif name == "ui":
            yield name, run_server(arguments, [])
        else:
            yield name, run_recil(*arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=lambda name: Path(name).absolute())
    parser.add_argument("--classes", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--only", choices=COMMANDS, nargs="+", default=list(COMMANDS))
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()

    os.environ.pop("MLFLOW_TRACKING_URI", None)  # each size gets a store in its folder
    print("| Command | Classes | Time, s | CPU s | Memory, MiB | Lines printed |")
    for class_count in options.classes:
        with TemporaryDirectory() as scratch, chdir(scratch):
            for name, command in measure_all(options.cifar, class_count, options.only):
                figures = f"{command.wall_s:.1f} | {command.cpu_s:.1f} | {command.peak_mb:.0f}"
                lines = len(command.output.splitlines())
                print(f"| {name} | {class_count} | {figures} | {lines} |", flush=True)
                if options.show:
                    print(command.output[-4000:])


if __name__ == "__main__":
    main()
