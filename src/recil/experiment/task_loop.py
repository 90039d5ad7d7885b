"""The one path of every task: learn it in a metered window, assess its model, and commit it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from recil import metric
from recil.energy import clock
from recil.experiment.assessment import assess
from recil.experiment.diagnosis import diagnose
from recil.experiment.energy_of_use import measure_inference
from recil.experiment.job import Job
from recil.experiment.learner import Learner
from recil.experiment.messages import precision_line, recipe_line, task_line, warn_of_findings
from recil.experiment.metering import Metering, Window, metering, other_meter_flags
from recil.experiment.needs import find_needs
from recil.experiment.stopping import record_stop
from recil.runs.answers import TEST, VALIDATION, Answer, accuracy_by_class, save_answers
from recil.runs.folder import POWER_LOG, Run, checkpoint_name
from recil.runs.portraits import renew_portraits
from recil.runs.results import Attempt, Status, TaskHook, TaskRecord, status_after
from recil.runs.split_file import save_split
from recil.runs.tracking.publisher import Publisher
from recil.runs.versions import commit
from recil.support.errors import RecilError
from recil.support.files import file_sha256
from recil.support.logs import log, result_log
from recil.support.progress import Progress, reporting_progress


class Learned(NamedTuple):
    """A task whose files are written. It counts only once it is committed."""

    record: TaskRecord
    validated: Sequence[Answer]
    tested: Sequence[Answer]
    deployed_answers: Mapping[str | None, str]  # as in `TaskOutcome`


class TaskLoop:
    def __init__(
        self,
        run: Run,
        learner: Learner,
        windows: Metering,
        progress: Progress,
        after_task: TaskHook,
    ) -> None:
        self._run, self._learner, self._metering = run, learner, windows
        self._progress, self._after_task = progress, after_task
        self._warned: set[str] = set()
        self._committed_s = time.monotonic()

    def share_first_task(self, folder: Path) -> None:
        self._learner.share_first_task(folder, self._run, self._metering)

    def learn_the_rest(self, flags: Sequence[str] = ()) -> None:
        tasks = self._run.results.tasks
        for number in range(len(tasks), len(self._run.results.increments)):
            accuracy = tasks[-1].metrics.get(metric.ACCURACY_TOP1) if tasks else None
            self.commit(self.learn(self._learner.inputs.is_joint(number, accuracy), flags).record)

    def learn(self, is_joint: bool, flags: Sequence[str]) -> Learned:
        """Learn the run's next task, and write its model, checkpoint, split and answers."""
        run, inputs, origin = self._run, self._learner.inputs, self._metering.origin
        number, catalog, windows = len(run.results.tasks), inputs.catalog, list[Window]()

        @contextmanager
        def metered() -> Iterator[None]:
            clock.catch_up()
            started = datetime.fromtimestamp(clock.now_s(), UTC)
            run.results.attempt = Attempt(task=number, started=started, energy=origin)
            run.save()
            with self._metering.window() as window:
                yield
            windows.append(window)

        self._progress.title = f"Task {number} of 0–{len(catalog.increments) - 1}"
        outcome = self._learner.learn(run, number, is_joint, metered, self._progress)
        candidate, (window,) = outcome.candidate, windows
        metrics, own_flags, by_task, validated, tested, promises = assess(
            candidate, inputs, run, number
        )
        outcome.save_checkpoint(run.checkpoint_file(number))
        save_split(catalog, run.split_file(number))
        if inputs.settings.validation == "cross":  # a study's runs are seldom served
            renew_portraits(run, catalog, inputs.rows)
        save_answers(run.answers_file(number), {VALIDATION: validated, TEST: tested})

        measured, energy_flags = self._metering.measurements(window)
        classes = [catalog.classes[label] for label in inputs.labels_brought_by(number)]
        answered = {catalog.classes[label] for label in inputs.answered_labels(number)}
        caveats = [text for text, names in catalog.doubts.items() if set(names) & {*classes}]
        files = {"model": run.model_file(number), "checkpoint": run.checkpoint_file(number)}
        seen = inputs.test.seen if inputs.test else {}
        in_use = [photo for photo in catalog.photos if photo.class_name in answered]
        needs = find_needs(validated, in_use, outcome.accuracy_left_out)
        record = TaskRecord(
            task=number,
            kind="joint" if is_joint else "incremental",
            classes=classes,
            started=datetime.fromtimestamp(window.start_s, UTC),
            energy=origin,
            metrics={**metrics, **measured, **outcome.metrics, metric.DATA_CLASSES: len(answered)},
            flags=[
                *energy_flags,
                *other_meter_flags(run.results, origin),
                *own_flags,
                *caveats,
                *flags,
            ],
            accuracy_by_task=by_task,
            keeps_all_old_data=outcome.keeps_all_old_data,
            precision="int8" if candidate.precision.int8 else "fp32",
            sha256={name: file_sha256(path) for name, path in files.items() if path.exists()},
            phases=outcome.phases,
            diagnosis=diagnose(metrics, outcome.phases, len(validated), inputs.settings),
            accuracy_by_class=accuracy_by_class(validated),
            test_accuracy_by_class=accuracy_by_class(tested),
            one_session_classes=len(answered & {*candidate.one_session}),
            seen_test_photos=sum(one.file in seen for one in tested),
            is_cross_validated=catalog.is_cross_validated,
            recipe={**outcome.recipe},
            promises=promises,
            misfiled=outcome.misfiled,
            needs=needs if inputs.settings.validation == "cross" else None,
            deployed_before=run.results.deployed,
        )
        outcome.amend(record)
        return Learned(record, validated, tested, outcome.deployed_answers)

    def commit(self, record: TaskRecord) -> None:
        """Add the task to the run, and deploy its model unless that is held back."""
        results, since_s = self._run.results, self._committed_s
        self._committed_s = time.monotonic()
        overhead_s = self._committed_s - since_s - record.window_s
        record.metrics[metric.TIME_OVERHEAD_S] = overhead_s
        results.tasks.append(record)
        results.checkpoint, results.attempt = checkpoint_name(record.task), None
        results.deployed = record.task if record.is_deployable else results.deployed
        commit(self._run)
        for line in filter(None, (recipe_line(record), task_line(record), precision_line(record))):
            result_log.info(line)
        found = {flag: flag for flag in record.flags}
        found |= {name: f"task {record.task}: {text}" for name, text in record.diagnosis.items()}
        for name, text in found.items():
            if name not in self._warned and not results.is_complete:  # the end repeats them
                log.warning(text)
        self._warned.update(found)
        self._after_task(record)


@contextmanager
def working_on(
    run: Run, learner: Learner, job: Job, on_task: TaskHook | None
) -> Iterator[TaskLoop]:
    """Yield the loop of a run whose folder is locked, and record how the block ends."""
    publisher, first_task, origin = Publisher(), len(run.results.tasks), None
    is_update = run.results.is_complete  # it is brief, so it is published only at its end

    def after_task(record: TaskRecord) -> None:
        if not is_update:
            publisher.publish(run)
        if on_task:
            on_task(record.model_copy(deep=True))

    def end(status: Status) -> None:
        ended = Run.open(run.folder)  # an interruption may have left `run` half updated
        record_stop(ended, status, clock.now_s())
        publisher.close(ended)
        ended.results.jobs.append(job.record(ended.results, first_task, origin))
        ended.save()
        publisher.add_to_closed(ended)
        warn_of_findings(ended, first_task if is_update else 0)

    try:
        run.results.status = "running"
        run.save()
        if not is_update:
            publisher.publish(run)
        settings, power_log = learner.inputs.settings, run.folder / POWER_LOG
        with metering(job.recorder, settings, job.gpu, power_log, job.baseline) as windows:
            origin = windows.origin
            with reporting_progress("Starting", 1) as progress:
                yield TaskLoop(run, learner, windows, progress, after_task)
            learner.finish()
            measure_inference(learner.inputs, run, windows)
    except BaseException as error:
        with suppress(RecilError):  # a second error, as from a full disk, must not hide the first
            end(status_after(error))
        raise
    end("finished")
