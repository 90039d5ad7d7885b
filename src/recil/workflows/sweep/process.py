"""Runs each cell in its own process, so that a crash or lack of memory ends only that cell.

The process gets its job through a connection, and sends its log records back. It stops when its
standard input closes.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from logging import getLogger
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryFile

from pydantic import BaseModel

from recil.config.settings import Settings
from recil.experiment.metering import opened_meter
from recil.support.logs import log, progress_log, result_log
from recil.training.device import choose_device, gpu_of
from recil.workflows.sweep.cells import Cell

_LAST_RECORDS_TIMEOUT_S = 5


class CellJob(BaseModel):
    settings: Settings
    publishes: bool
    log_levels: dict[str, int]


def run_here(cells: Sequence[Cell], folder: Path) -> Iterator[tuple[Cell, str | None]]:
    """Run the cells in turn, locally. Yield each as it ends, with the cause if it failed."""
    # A faulty meter or device would fail every cell, so report it once, before the first.
    for meter, device in {(cell.settings.meter, cell.settings.device) for cell in cells}:
        with opened_meter(meter, gpu_of(choose_device(device)), "a sweep"):
            pass
    for number, cell in enumerate(cells, start=1):
        result_log.info(f"Cell {number} of {len(cells)}: {cell.title}")
        settings = cell.settings.model_copy(update={"out": folder / cell.name})
        yield cell, run_in_own_process(settings, publishes=True)


def run_in_own_process(settings: Settings, publishes: bool) -> str | None:
    """Start the run in `settings.out`, or resume it. Return why it failed, if it did."""
    levels = {one.name: one.getEffectiveLevel() for one in (log, result_log, progress_log)}
    ours, theirs = Pipe()
    job = CellJob(settings=settings, publishes=publishes, log_levels=levels)
    with TemporaryFile("w+", encoding="utf-8", errors="backslashreplace") as error_output:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "recil.cli.cell", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stderr=error_output,
                pass_fds=[theirs.fileno()],
                # Under `mlflow run`, that MLflow run belongs to the sweep, not to the cell.
                env={name: value for name, value in os.environ.items() if name != "MLFLOW_RUN_ID"},
            )
        # In a thread, so that an interruption cannot cut a record in two.
        relay = threading.Thread(target=_serve, args=[ours, job], daemon=True)
        relay.start()
        try:
            process.wait()
        finally:
            process.communicate()  # closes its input, and lets an interrupted run save itself
            relay.join(_LAST_RECORDS_TIMEOUT_S)
        error_output.seek(0)
        stderr = error_output.read().strip()
    if stderr:
        log.warning(f"the cell's process wrote:\n{stderr}")
    return _cause(process.returncode, stderr) if process.returncode else None


def _serve(connection: Connection, job: CellJob) -> None:
    """Send the job, and pass on the log records that come back until the process ends."""
    with connection, suppress(EOFError, OSError):
        connection.send_bytes(job.model_dump_json().encode())
        while True:
            record = connection.recv()
            getLogger(record.name).handle(record)


def _cause(status: int, stderr: str) -> str:
    if status < 0:
        guess = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
        return f"Its process was ended by {signal.Signals(-status).name}{guess}."
    lines = stderr.splitlines() or [f"Its process ended with status {status}."]
    ours = [line.removeprefix("recil: ") for line in lines if line.startswith("recil: ")]
    return (ours or lines)[-1]
