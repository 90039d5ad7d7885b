"""Runs Python in a subprocess, and measures its time and memory."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

# The command gets a small parent process, since a child's peak memory starts at its parent's.
_MEASURING_PARENT = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print("", usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


class MeasuredCommand(NamedTuple):
    wall_s: float
    cpu_s: float
    output: str
    peak_mb: float


def run_python(*arguments, environment=None):
    """Run Python, which must succeed. `environment` holds additional variables."""
    started_s = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-c", _MEASURING_PARENT, sys.executable, *map(str, arguments)],
        env=os.environ | (environment or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    wall_s = time.perf_counter() - started_s
    assert process.returncode == 0, process.stderr

    cpu_s, peak_kb = process.stderr.split()[-2:]
    return MeasuredCommand(
        wall_s=wall_s, cpu_s=float(cpu_s), output=process.stdout, peak_mb=float(peak_kb) / 1024
    )


def run_recil(*arguments, environment=None):
    return run_python("-m", "recil", *arguments, environment=environment)
