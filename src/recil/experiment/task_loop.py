"""The task loop: learns each task in a metered window, then evaluates, exports and records it."""

import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from recil import metric
from recil.energy import clock
from recil.experiment.diagnosis import diagnose, phase_records
from recil.experiment.evaluation import evaluate, logits_and_features
from recil.experiment.flop_count import count_task_flops, total_flops
from recil.experiment.forecast.forecast import forecast_tasks
from recil.experiment.forecast.pace import Pace
from recil.experiment.messages import task_line
from recil.experiment.metering import Metering
from recil.experiment.scored_photos import ScoredPhotos
from recil.experiment.setup import Setup, seed_task
from recil.learning.task import Task
from recil.models.export import ONNX_CHECK_IMAGES, export_and_measure
from recil.runs.answers import (
    TEST,
    VALIDATION,
    Answer,
    accuracy_by_class,
    accuracy_of,
    save_answers,
)
from recil.runs.checkpoint import Checkpoint, drop_old_checkpoints
from recil.runs.folder import Run
from recil.runs.results import Attempt, TaskHook, TaskRecord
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
        self._val = ScoredPhotos(setup, setup.catalog.val, setup.rows)
        self._test = ScoredPhotos(setup, test.photos, test.rows) if (test := setup.test) else None
        self._start_afresh()

    def run_all(self, metering: Metering, pace: Pace, after_task: TaskHook) -> None:
        setup, results = self._setup, self._run.results
        numbers = range(len(results.tasks), len(setup.catalog.increments))
        warned: set[str] = set()
        recorded_s = time.monotonic()
        if results.checkpoint and not self._task(numbers.start).is_joint:
            self._restore(Checkpoint.load(self._run.folder / results.checkpoint))
        with reporting_progress("Starting", 1) as progress:
            for number in numbers:
                task = self._task(number)
                # Forecast at each task, since a `below:N` rule can add a joint update at any time.
                ahead = forecast_tasks(
                    setup, pace, self._method, number, task, len(self._increments)
                )
                progress.total = progress.done + sum(one.train_s + one.overhead_s for one in ahead)
                progress.title = f"Task {number} of 0–{numbers[-1]}"
                images = planned_images(self._method, task, setup.settings.epoch_scale)
                with progress.stage(ahead[0].train_s, images, ahead[0].overhead_s):
                    record = self._learn_and_measure(number, task, metering, progress)

                checkpoint = self._checkpoint().save(self._run.folder, number)
                since_s, recorded_s = recorded_s, time.monotonic()
                overhead_s = recorded_s - since_s - record.metrics[metric.TIME_TRAIN_S]
                record.metrics[metric.TIME_OVERHEAD_S] = overhead_s
                self._record(record, checkpoint)
                result_log.info(task_line(record))
                for flag in record.flags:
                    if flag not in warned and number != numbers[-1]:
                        log.warning(flag)
                for symptom, finding in record.diagnosis.items():
                    if symptom not in warned and number != numbers[-1]:
                        log.warning(f"task {number}: {finding}")
                warned.update(record.flags, record.diagnosis)
                after_task(record)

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

    def _start_afresh(self) -> None:
        self._method = self._setup.new_method()
        self._cache = FrozenCache(self._setup.training, self._train)
        for photos in filter(None, (self._val, self._test)):
            photos.features.clear()
        self._increments: list[int] = []  # new classes per task, since the last joint task

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._method = self._setup.restored_method(checkpoint)
        self._increments = list(checkpoint.increments)
        image_counts = self._setup.task(len(self._run.results.tasks) - 1).image_counts
        last_task = Task(sum(self._increments[:-1]), image_counts)
        refill(self._cache, checkpoint.cached, self._method, last_task)

    def _learn_and_measure(
        self, number: int, task: Task, metering: Metering, progress: Progress
    ) -> TaskRecord:
        setup, val = self._setup, self._val
        if task.is_joint:
            self._start_afresh()
        self._increments.append(task.new_classes)
        method = self._method
        old_images = sum(task.image_counts[: task.old_classes])
        keeps_all_old_data = not task.is_joint and len(method.exemplar_ids) == old_images
        costs = count_task_flops(method, task, self._train)

        clock.catch_up()
        started = datetime.fromtimestamp(clock.now_s(), UTC)
        self._run.results.attempt = Attempt(task=number, started=started, energy=metering.origin)
        self._run.save()
        seed_task(setup.settings.seed, number)
        with metering.window() as window:
            done = learn_task(method, task, setup.training, self._train, self._cache, progress)

        progress.describe("evaluation")
        labels_by_task = [setup.labels_brought_by(earlier) for earlier in range(number + 1)]
        with setup.training.engine.heap():
            evaluation = evaluate(
                method, labels_by_task, self._train, val.loader, val.bursts, val.features
            )
        footprint, export_flags = self._export(number, task, evaluation.temperature)
        validated = val.answers(evaluation.logits, evaluation.temperature)
        tested = self._test_answers(labels_by_task, evaluation.temperature, not export_flags)
        save_answers(self._run.answers_file(number), {VALIDATION: validated, TEST: tested})
        test_metrics = accuracy_of(tested).as_metrics(metric.ACCURACY_TEST) if tested else {}
        measured, energy_flags = metering.measurements(window)
        classes = [setup.catalog.classes[label] for label in labels_by_task[-1]]
        caveats = [text for text, names in setup.catalog.doubts.items() if set(names) & {*classes}]
        phases = phase_records(done)
        learned, seen = setup.catalog.classes[: task.classes], setup.test.seen if setup.test else {}
        return TaskRecord(
            task=number,
            kind="joint" if task.is_joint else "incremental",
            classes=classes,
            started=datetime.fromtimestamp(window.start_s, UTC),
            energy=metering.origin,
            metrics={
                **evaluation.metrics,
                **test_metrics,
                **measured,
                **footprint,
                metric.FLOPS_TRAIN: total_flops(costs, done),
                metric.MEMORY_EXEMPLARS: len(method.exemplar_ids),
                metric.DATA_CLASSES: task.classes,
            },
            flags=energy_flags + export_flags + caveats + self._flags,
            accuracy_by_task=evaluation.by_task,
            keeps_all_old_data=keeps_all_old_data,
            phases=phases,
            diagnosis=diagnose(evaluation.metrics, phases, len(validated), setup.settings),
            accuracy_by_class=accuracy_by_class(validated),
            test_accuracy_by_class=accuracy_by_class(tested),
            one_session_classes=len({*learned} & {*setup.catalog.one_session}),
            seen_test_photos=sum(one.file in seen for one in tested),
        )

    def _test_answers(
        self, labels_by_task: Sequence[range], temperature: float, is_faithful: bool
    ) -> list[Answer]:
        """Return the task's answers for the test photos, exactly as `recil predict` gives them."""
        test = self._test
        if not (test and len(test.ids(labels_by_task[-1].stop))):
            return []
        with self._setup.training.engine.heap():
            logits, _ = logits_and_features(
                self._method, labels_by_task, test.loader, test.features
            )
        if (exported := self._run.pending_model(len(labels_by_task) - 1)).exists():
            logits = test.as_exported(logits, exported, is_faithful)
        return test.answers(logits, temperature)

    def _export(
        self, number: int, task: Task, temperature: float
    ) -> tuple[dict[str, float], list[str]]:
        ids = self._val.ids(task.classes)
        return export_and_measure(
            self._method.network,
            self._setup.catalog.classes[: task.classes],
            {"run": self._run.results.title, "task": str(number), "temperature": str(temperature)},
            self._val.loader.pixels(ids[:: math.ceil(len(ids) / ONNX_CHECK_IMAGES)]),
            self._run.pending_model(number),
        )

    def _checkpoint(self) -> Checkpoint:
        method = self._method
        pixels = self._train.pixels(method.exemplar_ids)
        return Checkpoint(
            self._increments, method.state(), method.exemplars, pixels, self._cache.names
        )
