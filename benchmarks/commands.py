"""Runs Python in a process of its own, and measures that."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

# A small parent of its own, since a child's peak memory starts at that of its parent.
_MEASURING = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print("", used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


class Finished(NamedTuple):
    wall_s: float
    cpu_s: float
    output: str
    peak_mb: float


def python(*arguments, environment=None):
    started_s = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _MEASURING, sys.executable, *map(str, arguments)],
        env=os.environ | (environment or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    cpu_s, peak_kb = map(float, done.stderr.split()[-2:])
    return Finished(time.perf_counter() - started_s, cpu_s, done.stdout, peak_kb / 1024)


def recil_command(*arguments, environment=None):
    return python("-m", "recil", *arguments, environment=environment)
