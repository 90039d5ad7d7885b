"""The recorder: it meters a task, stores its record and publishes it.

This is the paper's Algorithm 1 without the learning. The recorder does not know who learns, and
never calls back:

    with recording(run, job) as recorder:
        with recorder.task() as window:
            train()
        recorder.commit(window, evaluate())
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from recil import metric
from recil.energy import clock
from recil.energy.metering import Metering, Window
from recil.errors import RecilError, writing_to
from recil.publishing.publisher import Publisher
from recil.recording.bookkeeping import record_lost_attempt, record_stop
from recil.recording.conditions import other_meter_flags
from recil.recording.job import Job
from recil.reports.photo_lists import write_photo_lists
from recil.reports.task_messages import log_task, warn_of_ending, warn_of_new_findings
from recil.runs import net_energy
from recil.runs.folder import POWER_LOG, Run
from recil.runs.results import (
    Attempt,
    Finding,
    Results,
    Status,
    TaskRecord,
    TaskResult,
    status_after,
)
from recil.runs.summary import summarise
from recil.runs.versions import save_new_task

_Accuracies = Sequence[float | None] | None


class RunChanges(NamedTuple):
    """What an update changes about its run. It takes effect together with the update's task."""

    settings: dict[str, Any]  # all of them, as `results.json` stores them
    data_warnings: list[str]  # the new ones
    has_synthetic_data: bool


class Recorder:
    """Adds tasks to a run whose folder is locked. `recording` makes one.

    A pipeline calls `task` and then `commit`. A caller that must not delay the next window calls
    `note` in place of `commit`, and `amend` when it knows more.
    """

    def __init__(
        self, run: Run, meter: Metering, publisher: Publisher | None, flags: Sequence[str]
    ) -> None:
        self.run = run
        self.metering = meter
        self._publisher = publisher
        self._flags = flags
        self._warned: set[str] = set()
        self._last_commit_s = time.monotonic()
        self._noted: dict[int, tuple[Window, TaskResult]] = {}  # by the task's number

    @property
    def task_number(self) -> int:
        """The number of the task that is being learned, or is next."""
        return len(self.run.results.tasks)

    @contextmanager
    def task(self) -> Iterator[Window]:
        """Meter the block as the next task's training, and yield its window."""
        self.begin_attempt()
        with self.metering.window() as window:
            yield window

    def begin_attempt(self) -> None:
        """Save that a task starts, so that its time and energy count as lost if it never ends."""
        clock.catch_up()
        started = datetime.fromtimestamp(clock.now_s(), UTC)
        origin = self.metering.origin
        self.run.results.attempt = Attempt(task=self.task_number, started=started, energy=origin)
        self.run.save_quickly()

    def lose_attempt(self) -> None:
        """Record the task that has started as lost work, for a run that may go on without it."""
        self.metering.abandon_window()
        record_lost_attempt(self.run, clock.now_s())
        self.run.save()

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
        record = self._add(window, result)
        record.held_back = bool(findings)
        record.findings = list(findings)
        if run_changes:
            _apply(run_changes, self.run.results, record)
        self._store(record)
        return record.model_copy(deep=True)

    def note(self, window: Window, result: TaskResult) -> None:
        """Add a task within milliseconds, so that it outlasts a kill. Nothing is published."""
        self._noted[self.task_number] = (window, result)
        self._add(window, result)
        self.run.save_quickly()

    def amend(
        self, metrics: Mapping[str, float], flags: Sequence[str], accuracy_by_task: _Accuracies
    ) -> None:
        """Add figures to the last task, deploy its model if it has one, and publish it."""
        self.measure_noted_again()
        record = self.run.results.tasks[-1]
        record.metrics |= metrics
        record.flags += [flag for flag in flags if flag not in record.flags]
        record.accuracy_by_task = list(accuracy_by_task or record.accuracy_by_task)
        self._store(record)

    def measure_noted_again(self) -> None:
        """Correct the noted tasks' energy, which had to do without a reading after their end."""
        for number, (window, result) in self._noted.items():
            if self.metering.sampler:
                self.metering.sampler.wait_for_reading_after(window.end_s)
            record = self.run.results.tasks[number]
            self._measure(record, window, result)
            self._warned |= warn_of_new_findings(record, self._warned)
        self._noted.clear()

    def _add(self, window: Window, result: TaskResult) -> TaskRecord:
        results = self.run.results
        record = TaskRecord(
            **dict(result),
            task=self.task_number,
            started=datetime.fromtimestamp(window.start_s, UTC),
            energy=self.metering.origin,
            shared_with=window.shared.run if window.shared else None,
            deployed_before=results.deployed,
        )
        self._measure(record, window, result)
        record.metrics[metric.SYSTEM_PEAK_MEMORY_MB] = self.metering.utilisation.take_peak_mb()
        now_s = time.monotonic()
        elapsed_s = now_s - self._last_commit_s
        record.metrics[metric.TIME_OVERHEAD_S] = max(0, elapsed_s - record.window_s)
        self._last_commit_s = now_s

        if len(results.tasks) == len(results.increments):  # the task was not planned
            results.increments.append(len(record.classes))
        results.tasks.append(record)
        results.attempt = None
        return record

    def _measure(self, record: TaskRecord, window: Window, result: TaskResult) -> None:
        """Give a record the metrics and the flags of its window."""
        measured, energy_flags = self.metering.measurements(window)
        meter_flags = other_meter_flags(self.run.results, record.energy)
        record.flags = [*energy_flags, *meter_flags, *result.flags, *self._flags]
        record.metrics.pop(metric.ENERGY_NET_KWH, None)
        record.metrics |= measured
        net = net_energy.of_tasks([record])
        if net and net.is_too_small:
            del record.metrics[metric.ENERGY_NET_KWH]

    def _store(self, record: TaskRecord) -> None:
        """Save the run with the last task's files, and publish it."""
        run = self.run
        # So far, this is the run's forgetting too.
        if (points := summarise(run.results).get(metric.SUMMARY_FORGETTING)) is not None:
            record.metrics[metric.FORGETTING] = points
        save_new_task(run)
        with writing_to(run.folder):
            write_photo_lists(run)

        log_task(record)
        self._warned |= warn_of_new_findings(record, self._warned)
        if self._publisher:
            self._publisher.publish(run)


def _apply(changes: RunChanges, results: Results, record: TaskRecord) -> None:
    record.by_update = True
    record.replaced_settings = {
        name: value for name, value in results.settings.items() if value != changes.settings[name]
    }
    results.settings = changes.settings
    results.data_warnings += changes.data_warnings
    results.synthetic_data |= changes.has_synthetic_data


@contextmanager
def recording(
    run: Run, job: Job, flags: Sequence[str] = (), publisher: Publisher | None = None
) -> Iterator[Recorder]:
    """Yield a recorder once the idle baseline is known, and record how the block ends.

    Args:
        run: A run whose folder is locked.
        job: The job whose meter measures the tasks.
        flags: Reasons to doubt every task that is recorded in the block.
        publisher: Copies the run to MLflow. By default it does so from this process.
    """
    publisher = publisher or Publisher()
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
        warn_of_ending(ended)

    try:
        run.results.status = "running"
        run.save()
        if not is_addition:
            publisher.announce(run)
        with job.metering(run.folder / POWER_LOG) as meter:
            origin = meter.origin
            yield Recorder(run, meter, None if is_addition else publisher, flags)
    except BaseException as error:
        with suppress(RecilError):  # a second error, as from a full disk, must not hide the first
            end(status_after(error))
        raise
    end("finished")
