"""Runs each cell in its own process, so that a crash or lack of memory ends only that cell.

The cells are forked from one process, which imports the libraries for all of them. A cell sends
its log records back, and stops when that process's standard input closes.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from logging import getLogger
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from tempfile import TemporaryFile

from pydantic import BaseModel

from recil.config.settings import RunRequest
from recil.energy.metering import opened_meter
from recil.logs import log, progress_log, result_log
from recil.studies.cells import Cell, CellOutcome
from recil.training.device import choose_device, gpu_of

_LAST_RECORDS_TIMEOUT_S = 5


class CellJob(BaseModel):
    settings: RunRequest
    publishes: bool
    shared: Path | None
    log_levels: dict[str, int]


def run_locally(cells: Sequence[Cell], folder: Path, shared: Path | None) -> Iterator[CellOutcome]:
    """Run the cells in turn, locally. Yield each as it ends, with the cause if it failed."""
    # A faulty meter or device would fail every cell, so report it once, before the first.
    for meter, device in {(cell.settings.meter, cell.settings.device) for cell in cells}:
        with opened_meter(meter, gpu_of(choose_device(device)), "a sweep"):
            pass
    with closing(CellProcesses()) as processes:
        for number, cell in enumerate(cells, start=1):
            result_log.info(f"Cell {number} of {len(cells)}: {cell.title}")
            settings = cell.settings.model_copy(update={"out": folder / cell.name})
            yield CellOutcome(cell, processes.run(settings, publishes=True, shared=shared))


class CellProcesses:
    def __init__(self) -> None:
        self._parent: tuple[subprocess.Popen[bytes], Connection] | None = None

    def run(self, settings: RunRequest, publishes: bool, shared: Path | None = None) -> str | None:
        """Start the run in `settings.out`, or resume it. Return why it failed, if it did."""
        levels = {one.name: one.getEffectiveLevel() for one in (log, result_log, progress_log)}
        job = CellJob(settings=settings, publishes=publishes, shared=shared, log_levels=levels)
        process, orders = self._parent = self._parent or _start_parent()
        ours, theirs = Pipe()
        # In a thread, so that an interruption cannot cut a record in two.
        relay = threading.Thread(target=_relay, args=[ours], daemon=True)
        relay.start()
        with TemporaryFile("w+", encoding="utf-8", errors="backslashreplace") as error_output:
            try:
                with theirs:
                    orders.send_bytes(job.model_dump_json().encode())
                    for descriptor in (theirs.fileno(), error_output.fileno()):
                        send_handle(orders, descriptor, process.pid)
                status = int(orders.recv_bytes())
            except BaseException as error:
                self.close()  # lets an interrupted run save itself
                if not isinstance(error, EOFError | OSError):
                    raise
                status = process.returncode or 1
            finally:
                relay.join(_LAST_RECORDS_TIMEOUT_S)
            error_output.seek(0)
            stderr = error_output.read().strip()
        if stderr:
            log.warning(f"the cell's process wrote:\n{stderr}")
        return _cause(status, stderr) if status else None

    def close(self) -> None:
        if self._parent:
            (process, orders), self._parent = self._parent, None
            orders.close()
            process.communicate()


def _start_parent() -> "tuple[subprocess.Popen[bytes], Connection]":
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "recil.cli.cell", str(theirs.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            # Under `mlflow run`, that MLflow run belongs to the sweep, not to the cell.
            env={name: value for name, value in os.environ.items() if name != "MLFLOW_RUN_ID"},
        )
    return process, ours


def _relay(connection: Connection) -> None:
    with connection, suppress(EOFError, OSError):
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
