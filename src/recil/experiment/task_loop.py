"""The task loop: learns each task in a metered window, then evaluates, exports and records it."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime

from recil import metric
from recil.energy import clock
from recil.experiment.assessment import Assessment, Assessor
from recil.experiment.diagnosis import diagnose, phase_records
from recil.experiment.flop_count import count_task_flops, total_flops
from recil.experiment.forecast.forecast import forecast_tasks
from recil.experiment.forecast.pace import Pace
from recil.experiment.messages import precision_line, task_line
from recil.experiment.metering import Metering, other_meter_flags
from recil.experiment.setup import Setup, seed_task
from recil.experiment.variants import Variants
from recil.learning.method import Method
from recil.learning.task import Task
from recil.runs.answers import accuracy_by_class
from recil.runs.cache import RunCache
from recil.runs.checkpoint import Checkpoint, drop_old_checkpoints
from recil.runs.folder import Run
from recil.runs.results import Attempt, TaskHook, TaskRecord
from recil.support.files import file_sha256
from recil.support.logs import log, result_log
from recil.support.progress import Progress, reporting_progress
from recil.training.execute import learn_task, planned_images, refill
from recil.training.frozen_cache import FrozenCache


class TaskLoop:
    def __init__(
        self, setup: Setup, run: Run, flags: Sequence[str] = (), amend: TaskHook | None = None
    ) -> None:
        """Prepare to continue after the run's last recorded task.

        `flags` are added to every remaining task. `amend` is called just before a task is saved, so
        its changes to the run or the record are saved together with the task, or not at all.
        """
        self._amend = amend
        self._setup = setup
        self._run = run
        self._flags = list(flags)
        self._train = setup.loader(setup.catalog.train, setup.rows)
        self._run_cache = RunCache(run.folder)
        self._assessor = Assessor(setup, run, self._train, self._run_cache)

    def run_all(self, metering: Metering, pace: Pace | None, after_task: TaskHook) -> None:
        """Learn the remaining tasks. A `pace` lets the progress report foresee their times."""
        setup, results = self._setup, self._run.results
        numbers = range(len(results.tasks), len(setup.catalog.increments))
        warned: set[str] = set()
        recorded_s = time.monotonic()
        if results.checkpoint and not self._task(numbers.start).is_joint:
            self._restore(Checkpoint.load(self._run.folder / results.checkpoint))
        else:
            self._follow(setup.new_method(), [])
        with reporting_progress("Starting", 1) as progress:
            for number in numbers:
                task = self._task(number)
                progress.title = f"Task {number} of 0–{numbers[-1]}"
                with self._stage(number, task, pace, progress):
                    record, assessment = self._learn_and_measure(number, task, metering, progress)

                checkpoint = self._checkpoint(task, assessment).save(self._run.folder, number)
                record.sha256["checkpoint"] = file_sha256(self._run.folder / checkpoint)
                since_s, recorded_s = recorded_s, time.monotonic()
                overhead_s = recorded_s - since_s - record.metrics[metric.TIME_TRAIN_S]
                record.metrics[metric.TIME_OVERHEAD_S] = overhead_s
                self._record(record, checkpoint)
                for line in filter(None, (task_line(record), precision_line(record))):
                    result_log.info(line)
                for flag in record.flags:
                    if flag not in warned and number != numbers[-1]:
                        log.warning(flag)
                for symptom, finding in record.diagnosis.items():
                    if symptom not in warned and number != numbers[-1]:
                        log.warning(f"task {number}: {finding}")
                warned.update(record.flags, record.diagnosis)
                after_task(record)
        self._variants.end_job()

    def _stage(
        self, number: int, task: Task, pace: Pace | None, progress: Progress
    ) -> AbstractContextManager[None]:
        """Return the task's stage of the progress report."""
        images = planned_images(self._method, task, self._setup.settings.epoch_scale)
        if pace is None:  # each task then counts the same
            progress.total = progress.done + len(self._setup.catalog.increments) - number
            return progress.stage(0.9, images, 0.1)
        # Forecast at each task, since a `below:N` rule can add a joint update at any time.
        ahead = forecast_tasks(self._setup, pace, self._method, number, task, len(self._increments))
        progress.total = progress.done + sum(one.train_s + one.overhead_s for one in ahead)
        return progress.stage(ahead[0].train_s, images, ahead[0].overhead_s)

    def _task(self, number: int) -> Task:
        tasks = self._run.results.tasks
        return self._setup.task(
            number, tasks[-1].metrics.get(metric.ACCURACY_TOP1) if tasks else None
        )

    def _record(self, record: TaskRecord, checkpoint: str) -> None:
        """Save the task and deploy its model. It counts as finished once `results.json` has it."""
        results = self._run.results
        if record.task == len(self._setup.catalog.increments) - 1:  # only the last can be undone
            self._run.keep_for_undo(record.task)
        if self._amend:
            self._amend(record)
        results.tasks.append(record)
        results.checkpoint, results.attempt = checkpoint, None
        self._run.save()
        self._run.deploy()
        drop_old_checkpoints(self._run, record.task)

    def _follow(self, method: Method, increments: Sequence[int]) -> None:
        """Go on with `method`, which has learned `increments` since the last joint task."""
        self._method, self._increments = method, list(increments)
        self._cache = FrozenCache(self._setup.training, self._train, method.early_stages)
        self._variants = Variants(self._setup, method, self._run_cache, self._train)

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._follow(self._setup.restored_method(checkpoint), checkpoint.increments)
        self._variants.restore(checkpoint)
        if self._setup.revision and self._setup.revision.changes_images:
            return  # the exemplars are about to get other ids
        image_counts = self._setup.task(len(self._run.results.tasks) - 1).image_counts
        last_task = Task(sum(self._increments[:-1]), image_counts)
        refill(self._cache, checkpoint.cached, self._method, last_task)

    def _learn_and_measure(
        self, number: int, task: Task, metering: Metering, progress: Progress
    ) -> tuple[TaskRecord, Assessment]:
        setup = self._setup
        if task.is_joint:
            self._follow(setup.new_method(), [])
        if task.new_classes:
            self._increments.append(task.new_classes)
        method, val = self._method, self._assessor.val
        old_images = sum(task.image_counts[: task.old_classes])
        keeps_all_old_data = not task.is_joint and len(method.exemplar_ids) == old_images
        if task.new_classes:
            costs = count_task_flops(method, task, self._train)
        else:  # the training photos may be gone
            costs = count_task_flops(method, task, val.loader, val.ids(task.classes))

        self._variants.start_task(task, val.loader)
        clock.catch_up()
        started = datetime.fromtimestamp(clock.now_s(), UTC)
        self._run.results.attempt = Attempt(task=number, started=started, energy=metering.origin)
        self._run.save()
        seed_task(setup.settings.seed, number)
        with metering.window() as window:
            done = learn_task(
                method,
                task,
                setup.training,
                self._train,
                self._cache,
                progress,
                self._variants.frozen_forward,
            )

        progress.describe("evaluation")
        with setup.training.engine.heap():
            assessment = self._assessor.assess(self._variants.choices(task), number, task)
        measured, energy_flags = metering.measurements(window)
        energy_flags = energy_flags + other_meter_flags(self._run.results, metering.origin)
        classes = [setup.catalog.classes[label] for label in setup.labels_brought_by(number)]
        caveats = [text for text, names in setup.catalog.doubts.items() if set(names) & {*classes}]
        phases, answered = phase_records(done), {*assessment.deployment.classes.values()}
        seen, model = setup.test.seen if setup.test else {}, self._run.pending_model(number)
        record = TaskRecord(
            task=number,
            kind="joint" if task.is_joint else "incremental",
            classes=classes,
            started=datetime.fromtimestamp(window.start_s, UTC),
            energy=metering.origin,
            metrics={
                **assessment.metrics,
                **measured,
                metric.FLOPS_TRAIN: total_flops(costs, done),
                metric.MEMORY_EXEMPLARS: len(method.exemplar_ids),
                metric.DATA_CLASSES: len(answered),
            },
            flags=energy_flags + assessment.flags + caveats + self._flags,
            accuracy_by_task=assessment.accuracy_by_task,
            keeps_all_old_data=keeps_all_old_data,
            precision=assessment.precision,
            sha256={"model": file_sha256(model)} if model.exists() else {},
            phases=phases,
            diagnosis=diagnose(
                assessment.metrics, phases, len(assessment.validated), setup.settings
            ),
            accuracy_by_class=accuracy_by_class(assessment.validated),
            test_accuracy_by_class=accuracy_by_class(assessment.tested),
            one_session_classes=len(answered & {*setup.catalog.one_session}),
            seen_test_photos=sum(one.file in seen for one in assessment.tested),
        )
        return record, assessment

    def _checkpoint(self, task: Task, assessment: Assessment) -> Checkpoint:
        method, (int8_extractor, twin_state) = self._method, self._variants.stored
        return Checkpoint(
            self._increments,
            method.state(),
            method.exemplars,
            self._train.pixels(method.exemplar_ids),
            self._cache.names,
            task.image_counts,
            assessment.deployment,
            assessment.novelty.state_dict() if assessment.novelty else {},
            int8_extractor,
            twin_state,
        )
