"""Runs a cell in a process of its own, so that its crash or its memory cannot end the others."""

import os
import signal
import subprocess
import sys

from pydantic import BaseModel

from recil.config.settings import Settings


class Order(BaseModel):
    """One line on the process's standard input. It stops when that input ends."""

    settings: Settings
    publishes: bool


def run_in_own_process(order: Order) -> str | None:
    """Starts the run in `settings.out`, or goes on with it. Returns why it failed, if it did."""
    # That run is the sweep's own, if `mlflow run` has started it.
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_RUN_ID"}
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "recil.cli.cell"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        encoding="utf-8",
        errors="backslashreplace",
    )
    assert process.stdin and process.stderr
    try:
        print(order.model_dump_json(), file=process.stdin, flush=True)
        complaints = process.stderr.read()
        process.wait()
    finally:
        process.communicate()  # ends its input, and lets an interrupted run save itself
    sys.stderr.write(complaints)
    return _cause(process.returncode, complaints) if process.returncode else None


def _cause(status: int, complaints: str) -> str:
    if status < 0:
        guess = ", as happens when memory runs out" * (-status == signal.SIGKILL)
        return f"Its process was ended by {signal.Signals(-status).name}{guess}."
    lines = complaints.strip().splitlines() or [f"Its process ended with status {status}."]
    ours = [line.removeprefix("recil: ") for line in lines if line.startswith("recil: ")]
    return (ours or lines)[-1]
