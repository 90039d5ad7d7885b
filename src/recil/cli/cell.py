"""The process of one cell of a sweep. It is no command for users."""

import os
import signal
import sys
import threading

from recil.cli.main import exit_status_of
from recil.config.settings import ResumeSettings
from recil.runs.folder import RESULTS
from recil.studies.sweep.process import Order


def _carry_out_order() -> int:
    order = Order.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_stop_with_the_sweep, daemon=True).start()

    from recil.pipeline.resume import resume_run
    from recil.pipeline.run import run_experiment

    settings = order.settings
    if settings.out and (settings.out / RESULTS).exists():
        meter = None if settings.meter == "auto" else settings.meter
        changes = ResumeSettings.model_validate({"meter": meter, "method": settings.method})
        resume_run(settings.out, changes, order.publishes)
    else:
        run_experiment(settings, order.publishes)
    return 0


def _stop_with_the_sweep() -> None:
    """A killed sweep must not leave a run behind that holds the meter."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(exit_status_of(_carry_out_order))
