"""The fork server of a sweep: it imports the libraries once, and forks a process for each cell.

It is not a command for users. `recil.studies.process` starts it, and describes the protocol.
"""

import gc
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib import import_module
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from types import SimpleNamespace
from typing import NoReturn

from recil.cli.exit_status import exit_status_of
from recil.config.settings import ResumeSettings
from recil.logs import log
from recil.recording.job_start import Usage
from recil.runner.pipelines import start_run
from recil.runner.resume import resume_run
from recil.runs.folder import RESULTS
from recil.studies.process import CellJob

# What a run imports only once it needs it. None of them starts a thread or a GPU, as a fork
# would not survive that.
_PRELOADED = (
    "recil.experiments.pipeline",
    "recil.reports.plots",
    "recil.publishing.upload",
    "mlflow.pyfunc",
    "mlflow.store.tracking.sqlalchemy_store",
    "fvcore.nn",
    "torch._dynamo",
    "torch.onnx",
)


def _serve(sweep: Connection) -> None:
    """Fork a cell for each job that the sweep sends, and reply with the cell's exit status."""
    # A cell gets these signals too. The server must outlive it, so that the sweep can wait.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _preload_libraries()

    while True:
        try:
            job = CellJob.model_validate_json(sweep.recv_bytes())
            log_fd = recv_handle(sweep)
            stderr_fd = recv_handle(sweep)
        except (EOFError, OSError):  # the sweep has ended
            return

        pid = os.fork()
        if pid == 0:
            sweep.close()
            _run_cell_and_exit(job, log_fd, stderr_fd)
        os.close(log_fd)
        os.close(stderr_fd)

        _, wait_status = os.waitpid(pid, 0)
        with suppress(OSError):  # if the sweep has ended, the next read says so too
            sweep.send(os.waitstatus_to_exitcode(wait_status))


def _preload_libraries() -> None:
    gc.set_threshold(100_000)  # as in every command
    for name in _PRELOADED:
        with suppress(ImportError):  # a run says what it lacks, or does without
            import_module(name)
    gc.freeze()  # a cell's garbage collector would otherwise touch, and so copy, all their memory


def _run_cell_and_exit(job: CellJob, log_fd: int, stderr_fd: int) -> NoReturn:
    os.dup2(stderr_fd, sys.stderr.fileno())
    os.set_inheritable(log_fd, False)
    for name, level in job.log_levels.items():
        logging.getLogger(name).setLevel(level)
    log_queue = SimpleNamespace(put_nowait=Connection(log_fd).send)  # all that the handler calls
    log.addHandler(QueueHandler(log_queue))
    log.propagate = False

    _exit_at_once(exit_status_of(partial(_start_or_resume, job), Usage.now()))


def _exit_at_once(status: int) -> NoReturn:
    """End the process without unloading its libraries, which takes longer than a small cell."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _start_or_resume(job: CellJob) -> int:
    threading.Thread(target=_stop_with_the_sweep, args=[threading.get_ident()], daemon=True).start()

    settings = job.settings
    if settings.out and (settings.out / RESULTS).exists():
        meter = None if settings.meter == "auto" else settings.meter
        changes = ResumeSettings.model_validate({"meter": meter, "method": settings.method})
        resume_run(settings.out, changes, publishes=job.publishes)
    else:
        start_run(settings, publishes=job.publishes, shared_folder=job.shared_folder)
    return 0


def _stop_with_the_sweep(main_thread_id: int) -> None:
    """Interrupt this process once the sweep is gone, so that no run is left holding the meter."""
    os.read(sys.stdin.fileno(), 1)  # returns only when the sweep's end of the pipe closes
    # If this thread took the signal, a sleeping main thread would not wake to handle it.
    signal.pthread_kill(main_thread_id, signal.SIGTERM)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
    _exit_at_once(0)
