"""Runs Python in a process of its own, and measures that."""

import os
import resource
import subprocess
import sys
import time
from typing import NamedTuple


class Finished(NamedTuple):
    wall_s: float
    cpu_s: float
    output: str


def python(*arguments, environment=None):
    before, started_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | (environment or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 0, done.stderr
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Finished(time.perf_counter() - started_s, cpu_s, done.stdout)


def recil_command(*arguments, environment=None):
    return python("-m", "recil", *arguments, environment=environment)
