"""Runs each cell in its own process, so that a crash or lack of memory ends only that cell.

A fork server, `recil.cli.cell`, imports the libraries once and forks a process for each cell.
The one in `multiprocessing` does not suit a library call. It runs the caller's main script again
in each child, and it outlives the sweep with the environment of the first call.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from tempfile import TemporaryFile

from pydantic import BaseModel

from recil.config.settings import RunRequest
from recil.energy.sources import opened_meter, wait_for_meter
from recil.errors import InputError
from recil.logs import log, progress_log, result_log
from recil.studies.cells import Cell, CellOutcome
from recil.training.device import choose_device, gpu_of

_LAST_RECORDS_TIMEOUT_S = 5
_ERROR_PREFIX = "recil: "  # with which the command prints the cause of an error


class CellJob(BaseModel):
    """What a cell's process is to do."""

    settings: RunRequest
    publishes: bool
    shared_folder: Path | None
    log_levels: dict[str, int]  # by the logger's name


def run_locally(
    processes: "CellProcesses", cells: Sequence[Cell], folder: Path, shared_folder: Path | None
) -> Iterator[CellOutcome]:
    """Run the cells one after another on this machine, and yield each one's outcome."""
    # A faulty meter or device would fail every cell, so report it once, before the first.
    for meter, device in {(cell.settings.meter, cell.settings.device) for cell in cells}:
        gpu = gpu_of(choose_device(device))
        with opened_meter(meter, gpu, "a sweep"):
            pass

    for number, cell in enumerate(cells, start=1):
        result_log.info(f"Cell {number} of {len(cells)}: {cell.title}")
        settings = cell.settings.model_copy(update={"out": folder / cell.name})
        fault = processes.run(settings, publishes=True, shared_folder=shared_folder)
        yield CellOutcome(cell, fault)


class CellProcesses:
    """Runs cells, one at a time. It starts the fork server when needed, and again if that dies."""

    def __init__(self) -> None:
        self._server: _ForkServer | None = None
        self._messages: set[str] = set()  # cells on the same photos would repeat each other's

    def start_server(self) -> "_ForkServer":
        """Return the server. A new one imports its libraries while the caller goes on."""
        if self._server is None or not self._server.is_running:
            self._server = _ForkServer()
        return self._server

    def run(
        self, settings: RunRequest, publishes: bool, shared_folder: Path | None = None
    ) -> str | None:
        """Start the run in `settings.out`, or resume it. Return why it failed, if it did."""
        with suppress(InputError):  # the cell then fails, and says why
            wait_for_meter(settings.meter)

        loggers = (log, result_log, progress_log)
        job = CellJob(
            settings=settings,
            publishes=publishes,
            shared_folder=shared_folder,
            log_levels={logger.name: logger.getEffectiveLevel() for logger in loggers},
        )
        server = self.start_server()

        with TemporaryFile("w+", encoding="utf-8", errors="backslashreplace") as stderr_file:
            with _relaying_logs(self._messages) as log_pipe:
                exit_status = server.run_cell(job, log_pipe.fileno(), stderr_file.fileno())
            stderr_file.seek(0)
            stderr = stderr_file.read().strip()

        if stderr:
            log.warning(f"the cell's process wrote:\n{stderr}")
        return _cause_of_failure(exit_status, stderr) if exit_status else None

    def close(self) -> None:
        if self._server:
            self._server.stop()


class _ForkServer:
    """The sweep's side of the fork server.

    For each cell, the server receives the job and two file descriptors, and replies with the exit
    status. Nothing is written to its standard input: a cell stops when that closes, which also
    happens if the sweep is killed.
    """

    def __init__(self) -> None:
        environment = dict(os.environ)
        environment.pop("MLFLOW_RUN_ID", None)  # under `mlflow run`, that run is the sweep's

        self._connection, server_end = Pipe()
        with server_end:
            # With -P, no file in the current folder can shadow a library.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "recil.cli.cell", str(server_end.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[server_end.fileno()],
                env=environment,
            )

    @property
    def is_running(self) -> bool:
        return not self._connection.closed

    def run_cell(self, job: CellJob, log_fd: int, stderr_fd: int) -> int:
        """Have a cell forked, and return its exit status, or minus the signal that ended it."""
        try:
            self._connection.send_bytes(job.model_dump_json().encode())
            send_handle(self._connection, log_fd, self._process.pid)
            send_handle(self._connection, stderr_fd, self._process.pid)
            return self._connection.recv()
        except (EOFError, OSError):  # the server has died
            self.stop()
            return self._process.returncode or 1
        except BaseException:  # as on Ctrl-C: the run saves itself while its log is still shown
            self.stop()
            raise

    def stop(self) -> None:
        """Interrupt the running cell, if there is one, and wait until the server has ended."""
        if self.is_running:
            self._connection.close()
            self._process.communicate()  # closes its standard input


@contextmanager
def _relaying_logs(messages: set[str]) -> Iterator[Connection]:
    """Yield a pipe. The log records sent into it are handled as if they had been logged here.

    Apart from results and progress, one is dropped if it is among the earlier `messages`.
    """
    receiver, sender = Pipe(duplex=False)

    def relay() -> None:
        with receiver, suppress(EOFError, OSError):
            while True:
                record = receiver.recv()
                if record.getMessage() not in messages:
                    logging.getLogger(record.name).handle(record)
                if record.name == log.name:
                    messages.add(record.getMessage())

    # In a thread, so that an interruption cannot cut a record in two.
    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield sender
    finally:
        sender.close()
        thread.join(_LAST_RECORDS_TIMEOUT_S)


def _cause_of_failure(exit_status: int, stderr: str) -> str:
    if exit_status == -signal.SIGKILL:
        return "Its process was ended by SIGKILL, as happens when memory runs out."
    if exit_status < 0:
        return f"Its process was ended by {signal.Signals(-exit_status).name}."

    lines = stderr.splitlines()
    for line in reversed(lines):
        if line.startswith(_ERROR_PREFIX):
            return line.removeprefix(_ERROR_PREFIX)
    if lines:
        return lines[-1]  # of a traceback, this names the exception
    return f"Its process ended with status {exit_status}."
