"""The subprocess that runs one update or rollback for the station.

It reads a `JobRequest` from its standard input, and writes a `JobOutcome` as one line of JSON.
"""

import gc
import logging
import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress

# An update would import these itself. Here they load before the request arrives.
import recil.classifier.pipeline
import recil.updates.learning  # noqa: F401
from recil import metric
from recil.config.commands import RollbackSettings, UpdateSettings
from recil.config.validation import validate
from recil.data.audit import MIN_TRAINING_PHOTOS
from recil.errors import RecilError, explaining_missing_packages
from recil.logs import log, result_log
from recil.runs.results import TaskRecord
from recil.station.jobs import JobOutcome, JobRequest
from recil.units import counted
from recil.updates.request import StationOptions
from recil.updates.rollback import roll_back
from recil.updates.update import update_run

# Sends an outcome to the station. Only the first call has an effect.
SendOutcome = Callable[[JobOutcome], None]

# What an operator can do about each finding of the gate, by its code.
_REMEDIES = {
    "blank": "Check the camera and the light. Remove those photos, and take new ones.",
    "duplicate": "If it is the same part, move the photos to the name that it already has.",
    "not_learned": "Check that all its photos show the same part, and add more.",
}
_DEFAULT_REMEDY = "Check the photos that are not learned yet. Move or remove any that are wrong."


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
        headline = "That did not work. Your photos are kept. Try again, or call your engineer."
        details = [error.cause, error.remedy]
        send(JobOutcome(state="failed", headline=headline, for_engineer=details))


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
    note = "Photos that were taught later come back with the next update, unless you remove them."
    send(JobOutcome(state="deployed", headline=headline, lines=[note]))


def _update(request: JobRequest, send: SendOutcome) -> None:
    def send_task(task: TaskRecord) -> None:
        send(_task_outcome(task, request.known_classes))

    settings = validate(UpdateSettings, {"meter": request.meter})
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


def _task_outcome(task: TaskRecord, known_classes: Collection[str]) -> JobOutcome:
    """Describe a task to an operator, whose station has answered `known_classes` so far."""
    if task.is_deployable:
        return _deployed_outcome(task, known_classes)
    return _held_back_outcome(task)


def _held_back_outcome(task: TaskRecord) -> JobOutcome:
    reasons = [f"{finding.text[0].upper()}{finding.text[1:]}." for finding in task.findings]
    remedies = [_REMEDIES.get(finding.code, _DEFAULT_REMEDY) for finding in task.findings]
    causes = [finding.cause for finding in task.findings if finding.cause]
    return JobOutcome(
        state="held_back",
        headline="Not learned. The station goes on as before.",
        lines=reasons + _without_repeats(remedies),
        for_engineer=causes + task.flags,
    )


def _deployed_outcome(task: TaskRecord, known_classes: Collection[str]) -> JobOutcome:
    # After a rollback, classes of earlier tasks are new to the station too.
    classes = _without_repeats([*task.classes, *task.accuracy_by_class])
    new_classes = [name for name in classes if name not in known_classes]

    lines = []
    for name in _without_repeats([*new_classes, *task.changes.added_photos]):
        lines += _class_lines(task, name, is_new=name in new_classes)
    lines += [f"{name} is no longer answered." for name in task.changes.retired]

    learned = ", ".join(new_classes) if new_classes else "the changes"
    parts = counted(int(task.metrics[metric.DATA_CLASSES]), "part")
    headline = f"Learned {learned}. The station knows {parts}."
    return JobOutcome(state="deployed", headline=headline, lines=lines)


def _class_lines(task: TaskRecord, name: str, is_new: bool) -> list[str]:
    """Say how well a class is recognised, and ask for more photos if a new one has few."""
    score = task.accuracy_by_class.get(name)
    if not score:
        return []
    right = round(score.accuracy * score.photos / 100)
    lines = [f"{name}: right on {right:,} of {counted(score.photos, 'photo')} in a test."]
    if is_new and score.photos < MIN_TRAINING_PHOTOS and task.is_cross_validated:
        lines.append(f"Give it at least {MIN_TRAINING_PHOTOS} photos, from different sides.")
    return lines


def _without_repeats(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(texts))


if __name__ == "__main__":
    main()
