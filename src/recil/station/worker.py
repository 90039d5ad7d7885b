"""The subprocess that runs one update or rollback for the station.

It reads a `JobRequest` from its standard input, and writes a `JobOutcome` as one line of JSON.
"""

import gc
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress

# An update would import these itself. Here they load before the request arrives.
import recil.classifier.pipeline
import recil.updates.learning  # noqa: F401
from recil.config.commands import RollbackSettings, UpdateSettings
from recil.config.validation import validate
from recil.errors import RecilError, explaining_missing_packages
from recil.logs import log, result_log
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.station.jobs import JobOutcome, JobRequest
from recil.station.outcomes import failure_outcome, task_outcome
from recil.station.parts import move_photos
from recil.updates.request import StationOptions
from recil.updates.rollback import roll_back
from recil.updates.update import update_run

# Sends an outcome to the station. Only the first call has an effect.
SendOutcome = Callable[[JobOutcome], None]


def main() -> None:
    gc.set_threshold(100_000)  # the process is short-lived, so collect garbage rarely
    logging.basicConfig(format="%(message)s")
    result_log.setLevel(logging.INFO)

    request_json = sys.stdin.read()
    if not request_json:  # the station has no job after all
        return

    send = _reserve_stdout()
    try:
        with explaining_missing_packages():
            run_job(JobRequest.model_validate_json(request_json), send)
    except RecilError as error:
        log.warning(str(error))
        send(failure_outcome(error))


def _reserve_stdout() -> SendOutcome:
    """Keep standard output for the outcome, and send whatever libraries print to standard error."""
    pipe = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)

    def send(outcome: JobOutcome) -> None:
        # OSError: the station has gone. ValueError: an earlier outcome has closed the pipe.
        with suppress(OSError, ValueError), pipe:
            pipe.write(f"{outcome.model_dump_json()}\n")

    return send


def run_job(request: JobRequest, send: SendOutcome) -> None:
    """Run an update or a rollback, and send its outcome as soon as that is known."""
    if request.kind == "rollback":
        _roll_back(request, send)
    else:
        _update(request, send)


def _roll_back(request: JobRequest, send: SendOutcome) -> None:
    run = roll_back(request.folder, RollbackSettings(to=request.to))
    headline = f"Version {run.results.deployed} answers now."
    note = (
        "Later lessons and changes to parts come back with the next lesson, unless you undo them."
    )
    send(JobOutcome(state="deployed", headline=headline, lines=[note]))


def _update(request: JobRequest, send: SendOutcome) -> None:
    def send_task(task: TaskRecord) -> None:
        send(task_outcome(Run.open(request.folder), task, request.known_classes))

    changes = request.changes
    for name, into in changes.merge.items():
        move_photos(Run.open(request.folder), name, into)
    options = {
        "meter": request.meter,
        "rename": list(changes.rename.items()),
        "retire": [*changes.retire, *changes.merge],
        "restore": changes.restore,
    }
    settings = validate(UpdateSettings, options)
    update = update_run(request.folder, settings, send_task, StationOptions(request.baseline))

    # If a task was learned, its outcome has been sent. What follows is for the other cases.
    results = update.run.results
    last_task = results.tasks[-1]
    if update.is_held_back:
        send_task(last_task)
        return

    if results.deployed != last_task.task:
        advice = (
            f"Version {last_task.task} has learned these photos. "
            "Choose it under Status, or remove them."
        )
    else:
        advice = "A new part needs at least two different photos."
    send(JobOutcome(state="unchanged", headline="There was nothing new to learn.", lines=[advice]))


if __name__ == "__main__":
    main()
