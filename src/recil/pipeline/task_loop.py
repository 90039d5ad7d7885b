"""The task loop: learn inside a metered window, then evaluate, export and record."""

import math
from collections.abc import Callable
from datetime import UTC, datetime

import torch

from recil.energy.recorder import now_s
from recil.footprint.measure import export_and_measure
from recil.learning.task import Task
from recil.pipeline.evaluation import evaluate
from recil.pipeline.metering import Metering
from recil.pipeline.rehearsal import rehearse, total_flops
from recil.pipeline.seeds import seed_task
from recil.pipeline.setup import Setup
from recil.runs.checkpoint import Checkpoint, drop_old_checkpoint
from recil.runs.folder import MODEL, Run
from recil.runs.results import TaskRecord
from recil.terminal.console import Bar, progress_bar, say, warn
from recil.terminal.report import task_line
from recil.training.execute import learn_task, planned_images
from recil.training.feed import Feed
from recil.training.loop import warm_up

_ONNX_CHECK_IMAGES = 16


class TaskLoop:
    def __init__(self, setup: Setup, run: Run, train: Feed, val: Feed, metering: Metering) -> None:
        self._setup = setup
        self._run = run
        self._train, self._val = train, val
        self._metering = metering
        self._method = setup.new_method()
        self._increments: list[int] = []  # since the last joint task

    def run_all(self, publish: Callable[[], None]) -> None:
        setup, results = self._setup, self._run.results
        numbers = range(len(setup.catalog.increments))
        planned = [self._planned_images(setup.task(number)) for number in numbers]
        accuracy = None
        recorded_s = now_s()
        warm_up(setup.device)
        with progress_bar("Starting", sum(planned)) as bar:
            for number in numbers:
                task = setup.task(number, accuracy)
                # A joint update that `below:N` calls for is not known any earlier.
                bar.total = bar.done + self._planned_images(task) + sum(planned[number + 1 :])
                bar.title = f"Task {number} of 0–{numbers[-1]}"
                record = self._learn_and_measure(number, task, bar)

                results.checkpoint = self._checkpoint().save(self._run.folder, number)
                since_s, recorded_s = recorded_s, now_s()
                overhead_s = recorded_s - since_s - record.metrics["time/train_s"]
                record.metrics["time/overhead_s"] = overhead_s
                results.tasks.append(record)
                self._run.save()
                drop_old_checkpoint(self._run.folder, number)
                publish()
                say(task_line(record))
                accuracy = record.metrics["accuracy/top1"]

    def _planned_images(self, task: Task) -> int:
        return planned_images(self._method, task, self._setup.settings.epoch_scale)

    def _learn_and_measure(self, number: int, task: Task, bar: Bar) -> TaskRecord:
        setup = self._setup
        if task.is_joint:
            self._method, self._increments = setup.new_method(), []
        self._increments.append(task.new_classes)
        method = self._method
        old_images = sum(task.image_counts[: task.old_classes])
        keeps_all_old_data = not task.is_joint and _exemplar_count(method.exemplars) == old_images
        costs = rehearse(method, task, self._train)

        seed_task(setup.settings.seed, number)
        with self._metering.window() as window:
            images = learn_task(method, task, setup.recipe, self._train, bar)

        bar.describe("evaluation")
        labels_by_task = [setup.labels_brought_by(earlier) for earlier in range(number + 1)]
        accuracies, accuracy_by_task = evaluate(method, labels_by_task, self._train, self._val)
        footprint, export_flags = self._export(task)
        for flag in export_flags:
            warn(flag)
        measured, energy_flags = self._metering.measurements(window)
        return TaskRecord(
            task=number,
            kind="joint" if task.is_joint else "incremental",
            classes=[setup.catalog.classes[label] for label in labels_by_task[-1]],
            started=datetime.fromtimestamp(window.start_s, UTC),
            energy=self._metering.origin,
            metrics={
                **accuracies,
                **measured,
                **footprint,
                "flops/train": total_flops(costs, images),
                "memory/exemplars": _exemplar_count(method.exemplars),
                "data/classes": task.classes,
            },
            flags=energy_flags + export_flags,
            accuracy_by_task=accuracy_by_task,
            keeps_all_old_data=keeps_all_old_data,
        )

    def _export(self, task: Task) -> tuple[dict[str, float], list[str]]:
        ids = self._val.ids_of(range(task.classes))
        return export_and_measure(
            self._method.network,
            self._setup.catalog.classes[: task.classes],
            {"run": self._run.results.title},
            self._val.pixels(ids[:: math.ceil(len(ids) / _ONNX_CHECK_IMAGES)]),
            self._run.folder / MODEL,
        )

    def _checkpoint(self) -> Checkpoint:
        exemplars = self._method.exemplars
        ids = torch.cat([torch.empty(0, dtype=torch.int64), *exemplars])
        return Checkpoint(
            self._increments, self._method.state(), exemplars, self._train.pixels(ids)
        )


def _exemplar_count(exemplars: list[torch.Tensor]) -> int:
    return sum(map(len, exemplars))
