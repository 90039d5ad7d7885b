"""The process of one cell of a sweep. It is no command for users."""

import logging
import os
import signal
import sys
import threading
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from types import SimpleNamespace

from recil.cli.exit_status import exit_status_of
from recil.config.settings import ResumeSettings
from recil.runs.folder import RESULTS
from recil.support.logs import log
from recil.workflows.sweep.process import CellJob


def _run_cell() -> int:
    sweep = Connection(int(sys.argv[1]))
    os.set_inheritable(sweep.fileno(), False)
    job = CellJob.model_validate_json(sweep.recv_bytes())
    settings, publishes = job.settings, job.publishes
    threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
    for name, level in job.log_levels.items():
        logging.getLogger(name).setLevel(level)
    log.addHandler(QueueHandler(SimpleNamespace(put_nowait=sweep.send)))
    log.propagate = False

    from recil.experiment.resume import resume_run
    from recil.experiment.run import run_experiment

    if settings.out and (settings.out / RESULTS).exists():
        meter = None if settings.meter == "auto" else settings.meter
        changes = ResumeSettings.model_validate({"meter": meter, "method": settings.method})
        resume_run(settings.out, changes, publishes)
    else:
        run_experiment(settings, publishes)
    return 0


def _stop_with_the_sweep() -> None:
    """Stop this process if the sweep is killed, so that no run is left holding the meter."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(exit_status_of(_run_cell))
