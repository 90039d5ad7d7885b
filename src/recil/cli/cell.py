"""Forks the process of each of a sweep's cells. It is no command for users."""

import atexit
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

from recil.cli.exit_status import exit_status_of
from recil.config.settings import ResumeSettings
from recil.logs import log
from recil.recording.job_start import Usage
from recil.runner.pipelines import start_run
from recil.runner.resume import resume_run
from recil.runs.folder import RESULTS
from recil.studies.process import CellJob

# What a run imports only once it needs it. None of them starts a thread or a GPU.
_LIBRARIES = (
    "recil.experiments.pipeline",
    "recil.reports.plots",
    "recil.publishing.upload",
    "fvcore.nn",
    "torch._dynamo",
    "torch.onnx",
)


def _fork_cells() -> int:
    """Fork a cell for each order, and answer with its exit status. Each process returns its own."""
    for number in (signal.SIGINT, signal.SIGTERM):  # a cell gets them too, and must be waited for
        signal.signal(number, signal.SIG_IGN)
    for name in _LIBRARIES:
        with suppress(ImportError):  # a run says what it lacks, or does without
            import_module(name)
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton reports that its objects have leaked
    orders = Connection(int(sys.argv[1]))
    try:
        while True:
            job = CellJob.model_validate_json(orders.recv_bytes())
            records, error_output = recv_handle(orders), recv_handle(orders)
            if not (cell := os.fork()):
                break
            os.close(records)
            os.close(error_output)
            orders.send_bytes(b"%d" % os.waitstatus_to_exitcode(os.waitpid(cell, 0)[1]))
    except (EOFError, OSError):  # the sweep has ended
        return 0
    orders.close()
    os.dup2(error_output, sys.stderr.fileno())
    os.set_inheritable(records, False)
    return exit_status_of(partial(_run_cell, job, Connection(records)), Usage.now())


def _run_cell(job: CellJob, sweep: Connection) -> int:
    settings = job.settings
    threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
    for name, level in job.log_levels.items():
        logging.getLogger(name).setLevel(level)
    log.addHandler(QueueHandler(SimpleNamespace(put_nowait=sweep.send)))
    log.propagate = False
    if settings.out and (settings.out / RESULTS).exists():
        meter = None if settings.meter == "auto" else settings.meter
        changes = ResumeSettings.model_validate({"meter": meter, "method": settings.method})
        resume_run(settings.out, changes, job.publishes)
    else:
        start_run(settings, None, job.publishes, job.shared)
    return 0


def _stop_with_the_sweep() -> None:
    """Stop this process if the sweep is killed, so that no run is left holding the meter."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(_fork_cells())
