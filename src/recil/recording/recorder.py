"""The recorder: it meters a task, stores its record and publishes it.

This is the paper's Algorithm 1 without the learning. The recorder does not know who learns, and
never calls back:

    with recording(run, job) as recorder:
        with recorder.task() as window:
            train()
        recorder.commit(window, evaluate())
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from recil import metric
from recil.energy import clock
from recil.energy.metering import Metering, Window, metering
from recil.errors import RecilError
from recil.files import file_sha256
from recil.publishing.publisher import Publisher
from recil.recording.bookkeeping import record_stop, save_and_deploy
from recil.recording.conditions import other_meter_flags
from recil.recording.job import Job
from recil.reports.task_messages import log_task, warn_of_findings, warn_of_new_findings
from recil.runs.folder import BACKBONE, POWER_LOG, Run, checkpoint_name
from recil.runs.results import (
    Attempt,
    Finding,
    Results,
    Status,
    TaskRecord,
    TaskResult,
    status_after,
)


class RunChanges(NamedTuple):
    """What an update changes about its run. It takes effect together with the update's task."""

    settings: dict[str, Any]  # all of them, as `results.json` stores them
    data_warnings: list[str]  # the new ones
    has_synthetic_data: bool


class Recorder:
    """Adds tasks to a run whose folder is locked. `recording` makes one."""

    def __init__(
        self, run: Run, meter: Metering, publisher: Publisher | None, flags: Sequence[str]
    ) -> None:
        self.run = run
        self.metering = meter
        self._publisher = publisher
        self._flags = flags
        self._warned: set[str] = set()
        self._last_commit_s = time.monotonic()

    @property
    def task_number(self) -> int:
        """The number of the task that is being learned, or is next."""
        return len(self.run.results.tasks)

    @contextmanager
    def task(self) -> Iterator[Window]:
        """Meter the block as the next task's training, and yield its window.

        The attempt is saved first. So if the task is never committed, even after a kill, its time
        and energy are recorded as lost work.
        """
        clock.catch_up()
        started = datetime.fromtimestamp(clock.now_s(), UTC)
        origin = self.metering.origin
        self.run.results.attempt = Attempt(task=self.task_number, started=started, energy=origin)
        self.run.save()
        with self.metering.window() as window:
            yield window

    def commit(
        self,
        window: Window,
        result: TaskResult,
        findings: Sequence[Finding] = (),
        run_changes: RunChanges | None = None,
    ) -> TaskRecord:
        """Add a task to the run, deploy its model unless that is held back, and publish it.

        The task's model and checkpoint must lie at `run.model_file` and `run.checkpoint_file`.
        Until this call they do not count, and the next command deletes them.

        Args:
            window: The task's metered window, from `task`.
            result: What the task has achieved.
            findings: Reasons to hold its model back. With any, the deployed model stays.
            run_changes: What else changes, if the task is an update.

        Returns:
            A copy of the stored record.
        """
        results = self.run.results
        record = self._record(window, result, findings)
        if run_changes:
            _apply(run_changes, results, record)
        if results.is_complete:  # the task was not planned
            results.increments.append(len(record.classes))
        results.tasks.append(record)
        results.checkpoint = checkpoint_name(record.task)
        results.attempt = None
        if record.is_deployable:
            results.deployed = record.task
        if (self.run.folder / BACKBONE).exists():
            results.backbone_sha256 = file_sha256(self.run.folder / BACKBONE)
        save_and_deploy(self.run)

        log_task(record)
        if not results.is_complete:  # the end repeats them all
            self._warned |= warn_of_new_findings(record, self._warned)
        if self._publisher:
            self._publisher.publish(self.run)
        return record.model_copy(deep=True)

    def _record(
        self, window: Window, result: TaskResult, findings: Sequence[Finding]
    ) -> TaskRecord:
        number = self.task_number
        origin = self.metering.origin
        measured, energy_flags = self.metering.measurements(window)
        files = {
            "model": self.run.model_file(number),
            "checkpoint": self.run.checkpoint_file(number),
        }
        record = TaskRecord(
            **dict(result),
            task=number,
            started=datetime.fromtimestamp(window.start_s, UTC),
            energy=origin,
            shared_with=window.shared.run if window.shared else None,
            sha256={name: file_sha256(path) for name, path in files.items() if path.exists()},
            held_back=bool(findings),
            findings=list(findings),
            deployed_before=self.run.results.deployed,
        )
        meter_flags = other_meter_flags(self.run.results, origin)
        record.flags = [*energy_flags, *meter_flags, *result.flags, *self._flags]
        record.metrics |= measured

        now_s = time.monotonic()
        record.metrics[metric.TIME_OVERHEAD_S] = now_s - self._last_commit_s - record.window_s
        self._last_commit_s = now_s
        return record


def _apply(changes: RunChanges, results: Results, record: TaskRecord) -> None:
    record.by_update = True
    record.replaced_settings = {
        name: value for name, value in results.settings.items() if value != changes.settings[name]
    }
    results.settings = changes.settings
    results.data_warnings += changes.data_warnings
    results.synthetic_data |= changes.has_synthetic_data


@contextmanager
def recording(run: Run, job: Job, flags: Sequence[str] = ()) -> Iterator[Recorder]:
    """Yield a recorder once the idle baseline is known, and record how the block ends.

    Args:
        run: A run whose folder is locked.
        job: The job whose meter measures the tasks.
        flags: Reasons to doubt every task that is recorded in the block.
    """
    publisher = Publisher()
    first_task = len(run.results.tasks)
    is_addition = run.results.is_complete  # that is brief, so it is published only at its end
    origin = None

    def end(status: Status) -> None:
        ended = Run.open(run.folder)  # an interruption may have left `run` half updated
        record_stop(ended, status, clock.now_s())
        publisher.close(ended)
        ended.results.jobs.append(job.record(ended.results, first_task, origin))
        ended.save()
        publisher.publish_job_record(ended)
        warn_of_findings(ended, first_task if is_addition else 0)

    try:
        run.results.status = "running"
        run.save()
        if not is_addition:
            publisher.publish(run)
        power_log = run.folder / POWER_LOG
        with metering(job.sampler, job.settings, job.gpu, power_log, job.baseline) as meter:
            origin = meter.origin
            yield Recorder(run, meter, None if is_addition else publisher, flags)
    except BaseException as error:
        with suppress(RecilError):  # a second error, as from a full disk, must not hide the first
            end(status_after(error))
        raise
    end("finished")
