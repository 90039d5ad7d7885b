"""`recil track -- COMMAND`: meters a program that is not changed."""

import shutil
from collections.abc import Sequence
from queue import Empty
from typing import NamedTuple

from recil.config.tracking import PatternSettings, TrackSettings
from recil.energy.clock import now_s
from recil.errors import InputError, RecilError
from recil.logs import log
from recil.runs.folder import Run
from recil.tracker.log_formats import LogFormat, log_format_for
from recil.tracker.program import STOP_SIGNALS, Program, cannot_start_error, running
from recil.tracker.surroundings import is_first_rank
from recil.tracker.task_reader import TaskReader
from recil.tracker.tracked_run import tracked_run
from recil.tracker.tracker import Tracker

# After this long without a task, the user is told, so that a typo does not cost them days.
_PATIENCE_S = 300
# If the tasks are less of the program's time than this, their lines cannot have come on time.
_MIN_METERED_SHARE = 0.001
_MIN_JUDGED_S = 1


class TrackedCommand(NamedTuple):
    """The program's exit status, and its run. There is none on a later rank."""

    exit_status: int
    run: Run | None


def track_command(
    command: Sequence[str], settings: TrackSettings, patterns: PatternSettings
) -> TrackedCommand:
    """Run a program, and record the tasks that its output marks.

    Raises:
        InputError: If it cannot be started, or has succeeded without showing its tasks.
    """
    log_format = log_format_for(patterns)
    if not shutil.which(command[0]):  # before a baseline is waited for
        raise cannot_start_error(command[0], "there is no such program")

    if not is_first_rank():
        with running(command, reads_output=False) as program:
            return TrackedCommand(program.exit_status, None)

    with Tracker(tracked_run(settings, is_command=True)) as tracker:
        with running(command, reads_output=bool(log_format.patterns)) as program:
            reader = TaskReader(tracker, log_format, program.started_s)
            _read_to_the_end(program, reader, log_format)

        if program.exit_status == 0 and not program.was_told_to_stop:
            reader.finish(program.ended_s)
            _require_tasks(program, reader)
        else:
            tracker.close(_error_of(program))
    assert tracker.folder and tracker.results
    return TrackedCommand(program.exit_status, Run(tracker.folder, tracker.results))


def _read_to_the_end(program: Program, reader: TaskReader, log_format: LogFormat) -> None:
    warning_due_s = program.started_s + _PATIENCE_S if log_format.task_starts else None
    while True:
        if warning_due_s and now_s() > warning_due_s:
            warning_due_s = None
            if not reader.has_started:
                log.warning(f"no line has matched '{log_format.task_starts}' in {_PATIENCE_S} s")
        try:
            line = program.lines.get(timeout=1)  # so that a signal is handled in any case
        except Empty:
            continue
        if line is None:
            return
        reader.read(line)


def _require_tasks(program: Program, reader: TaskReader) -> None:
    if error := reader.unmatched_error():
        raise error
    duration_s = program.ended_s - program.started_s
    if duration_s > _MIN_JUDGED_S and reader.metered_s < _MIN_METERED_SHARE * duration_s:
        raise InputError(
            "The program's lines arrived all at once, so the times of its tasks are unknown.",
            "Let it flush each line, or start each with a timestamp as Python's logging does. "
            "`conda run` needs --no-capture-output.",
        )


def _error_of(program: Program) -> BaseException:
    """Return an error that gives the run its status: interrupted or failed."""
    if program.was_told_to_stop or program.exit_status - 128 in STOP_SIGNALS:
        return KeyboardInterrupt()
    return RecilError(f"The program has ended with status {program.exit_status}.", remedy="")
