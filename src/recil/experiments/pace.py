"""Measures a run's pace, by timing a few real steps of a few tasks on a throwaway method.

A task's depth is the number of tasks since the last joint one. It determines the method's
structure, and therefore its pace.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from torch import Tensor

from recil.experiments.extractors import ExtractorForms
from recil.experiments.flop_count import count_task_flops
from recil.experiments.network_runner import NetworkRunner
from recil.host import home_folder, peak_memory_bytes
from recil.inference.candidate import CHECKED_PHOTOS
from recil.inference.export import export_and_measure
from recil.inference.extractor import Extractor
from recil.learning.method import Method
from recil.learning.plan import FeatureStep, ImageStep, Lifetime, Objective, Phase, Plan
from recil.learning.task import Task
from recil.runs.forecast import Stopwatch
from recil.training import cuda_graphs
from recil.training.checkpoint import save_tensors
from recil.training.device import gpu_of
from recil.training.execute import image_count, plain_batch, run_image_step
from recil.training.frozen_cache import EARLY_STAGES, FrozenCache, view_count
from recil.training.loader import ImageLoader
from recil.training.loop import Trainer
from recil.training.setup import ExperimentSetup

_BRIEF_TIMING_S = 0.02
_TIMED_ONCE_ABOVE_S = 0.15
# Work that takes little of a run is timed for only this share of the time given to a training step.
_MINOR_SHARE = 0.15
_MATRIX_SIDE = 256


@dataclass(frozen=True)
class EntryPace:
    """The measured costs of one entry of a method's plan. A field that does not apply is 0."""

    step_images: float = 0  # a full batch, or all the phase's images if they are fewer
    step_s: float = 0  # for those, with frozen outputs cached if the engine caches
    forward_s: float = 0  # per image: in a step, or through all cached frozen functions
    cached_bytes: float = 0  # per image, for all its augmented views
    lasting_functions: float = 0  # how many of the cached functions outlive the task
    repeats_functions: float = 0  # 1 if an earlier phase of the task has cached them


@dataclass(frozen=True)
class TaskPace:
    """The measured costs of a task at one depth."""

    entries: Mapping[str, EntryPace]  # by name
    evaluation_s: float  # per image, through the deployed network
    also_evaluated_s: float  # per image, through the method's other networks, such as a teacher
    memory_bytes: float
    # Of caching the frozen early stages' output, per image with all its augmented views:
    early_s: float = 0
    early_bytes: float = 0
    # Measured only when `measure_pace` is given a stopwatch:
    bookkeeping_s: float = 0  # counting FLOPs, the export and the checkpoint
    state_bytes: float = 0
    model_bytes: float = 0


@dataclass(frozen=True)
class StepCosts:
    """The time and memory that a task's steps declare, not counting their forward passes."""

    seconds: float = 0
    working_bytes: int = 0


@dataclass(frozen=True)
class Pace:
    by_depth: Mapping[int, TaskPace]  # only a few depths are timed
    declared: Sequence[StepCosts]  # by task


def measure_pace(
    setup: ExperimentSetup, stopwatch: Stopwatch | None = None, first: int = 0
) -> Pace:
    """Measure the pace of the tasks from number `first` on.

    With a `stopwatch`, the measurement is thorough enough for a forecast. Without one, it is brief
    and only good enough for a progress bar.
    """
    is_thorough = stopwatch is not None
    stopwatch = stopwatch or Stopwatch(gpu_of(setup.device), _BRIEF_TIMING_S, _TIMED_ONCE_ABOVE_S)
    loader = setup.stand_in_loader(setup.image_counts)  # since old training photos may be gone
    tasks = setup.tasks
    depths_to_time = _depths_to_time(tasks, first)
    flops_per_s = _flops_per_s(setup.device, stopwatch)
    last_joint = max(number for number in range(first + 1) if tasks[number].is_joint)

    by_depth = {}
    declared = []
    for number, task in enumerate(tasks):
        if number < last_joint or not task.new_classes:
            declared.append(StepCosts())
            continue
        if task.is_joint:
            method = setup.new_method()
        timer = _TaskTimer(setup, method, task, loader, stopwatch)
        is_timed = number in depths_to_time

        # Counting FLOPs grows a copy of the method, so it is timed before the method has grown.
        counting_s = timer.time_flop_counting() if is_timed and is_thorough else 0
        method.grow(task)
        declared.append(_declared_costs(method.plan(task), flops_per_s))
        if is_timed:
            pace = timer.time_training()
            if is_thorough:
                pace = timer.add_bookkeeping(pace, counting_s)
            by_depth[depths_to_time[number]] = pace
        else:
            timer.run_image_steps()
    return Pace(by_depth, declared)


def _depths_to_time(tasks: Sequence[Task], first: int) -> dict[int, int]:
    """Return the depth of each task that is to be timed, by task number.

    These are the first three tasks and the last of the longest stretch between joint tasks.
    """
    joint_numbers = [number for number, task in enumerate(tasks) if task.is_joint]
    bounds = pairwise([*joint_numbers, len(tasks)])
    stretches = [range(start, stop) for start, stop in bounds if stop > first]
    longest = max(stretches, key=len)
    timed = [*longest[:3], longest[-1]]
    return {number: number - longest.start for number in timed if number >= first}


def _flops_per_s(device: torch.device, stopwatch: Stopwatch) -> float:
    """Return the speed of an fp64 matrix product, the typical work of steps without gradients."""
    matrix = torch.ones(_MATRIX_SIDE, _MATRIX_SIDE, dtype=torch.float64, device=device)
    product_s = stopwatch.repeatedly(lambda: matrix @ matrix, _MINOR_SHARE)
    return 2 * _MATRIX_SIDE**3 / product_s


def _declared_costs(plan: Plan, flops_per_s: float) -> StepCosts:
    flops = sum(entry.flops() for entry in plan if not isinstance(entry, Phase))
    working_bytes = [entry.working_bytes() for entry in plan if isinstance(entry, FeatureStep)]
    return StepCosts(flops / flops_per_s, max(working_bytes, default=0))


class _TimedPhase(NamedTuple):
    pace: EntryPace
    lasting_names: set[str]  # of the frozen functions that stay cached after it
    memory_bytes: int


@dataclass(frozen=True)
class _TaskTimer:
    """Times the parts of one task, on a few of the loader's images."""

    setup: ExperimentSetup
    method: Method
    task: Task
    loader: ImageLoader
    stopwatch: Stopwatch

    def time_flop_counting(self) -> float:
        count = partial(count_task_flops, self.method, self.task, self.loader)
        return self.stopwatch.repeatedly(count, share=0)

    def time_training(self) -> TaskPace:
        """Time the evaluation and each entry of the plan. The method must have grown."""
        engine = self.setup.training.engine
        _reset_peak_memory(self.setup.device)
        engine.place(self.method, self.setup.device)
        with engine.heap():
            return self._task_pace()

    def run_image_steps(self) -> None:
        """Run them on two images, since the next task's loss may need what they leave."""
        self.setup.training.engine.place(self.method, self.setup.device)
        for entry in self.method.plan(self.task):
            if isinstance(entry, ImageStep):
                self._image_step(entry, images=2)()

    def add_bookkeeping(self, pace: TaskPace, counting_s: float) -> TaskPace:
        """Export and save the method, and return `pace` with the time and sizes of that."""
        loader = self.loader
        all_ids = torch.arange(len(loader.image_set.labels))
        pixels = loader.pixels(_cycled(all_ids, CHECKED_PHOTOS))
        with TemporaryDirectory(dir=home_folder("")) as folder:
            model_file = Path(folder, "model.onnx")
            state_file = Path(folder, "state")

            def export() -> None:
                with suppress(Exception):  # the task itself will name the cause
                    extractor = Extractor(self.method.network)
                    parts = extractor.parts(
                        loader.size_px, [[label] for label in range(self.task.classes)]
                    )
                    export_and_measure(parts, 0, {}, pixels.numpy(), None, model_file)

            export_s = self.stopwatch.once(export)
            saving_s = self.stopwatch.once(lambda: save_tensors(state_file, self.method.state()))
            return replace(
                pace,
                memory_bytes=max(pace.memory_bytes, _peak_memory_bytes(loader.device)),
                bookkeeping_s=counting_s + export_s + saving_s,
                state_bytes=state_file.stat().st_size,
                model_bytes=model_file.stat().st_size if model_file.exists() else 0,
            )

    def _task_pace(self) -> TaskPace:
        method = self.method
        loader = self.loader
        ids = _cycled(loader.ids_of(range(self.task.classes)), loader.plain_batch_size)
        cache = self._cache_with_inputs(ids)
        extractors = ExtractorForms(self.setup, method, run_cache=None, loader=loader, ids=ids)

        evaluation_s = self._evaluation_s(extractors.uncached_runner(), ids)
        early_s = 0.0
        if EARLY_STAGES in cache.names:  # otherwise, the entries' own times include them
            fill = partial(self._cache_with_inputs, ids[:1])
            early_s = self.stopwatch.repeatedly(fill, _MINOR_SHARE) / cache.fill_size

        entries = {}
        cached_names: set[str] = set()
        memory_bytes = _peak_memory_bytes(loader.device)
        for entry in method.plan(self.task):
            if isinstance(entry, Phase):
                timed = self._time_phase(entry)
                is_repeated = bool(timed.lasting_names) and timed.lasting_names <= cached_names
                entries[entry.name] = replace(timed.pace, repeats_functions=is_repeated)
                cached_names |= timed.lasting_names
                memory_bytes = timed.memory_bytes
            elif isinstance(entry, FeatureStep):
                with extractors.fastest_backbone(method, loader, None, entry.backbone()) as fastest:
                    pooled_by = loader.pooled if entry.needs_images else cache.pooled
                    forward_s = self._forward_s(partial(pooled_by, fastest, ids), len(ids))
                entries[entry.name] = EntryPace(forward_s=forward_s)
            elif isinstance(entry, ImageStep):
                images = self.setup.training.batch_size
                step_s = self._forward_s(self._image_step(entry, images), images)
                entries[entry.name] = EntryPace(forward_s=step_s)

        also_evaluated_s = 0.0
        for network in method.also_evaluated().values():
            also_evaluated_s += self._evaluation_s(NetworkRunner(Extractor(network)), ids)

        return TaskPace(
            entries,
            evaluation_s=evaluation_s,
            also_evaluated_s=also_evaluated_s,
            memory_bytes=memory_bytes,
            early_s=early_s,
            early_bytes=cache.size_bytes / len(ids.unique()),
        )

    def _image_step(self, step: ImageStep, images: int) -> Callable[[], None]:
        ids = _cycled(self.loader.ids_of(self.task.new_labels), images)
        batch = plain_batch(ids, self.loader, self._cache_with_inputs(ids))
        return partial(run_image_step, step, self.method, [batch])

    def _time_phase(self, phase: Phase) -> _TimedPhase:
        training = self.setup.training
        objective = phase.bind(self.task)
        images = image_count(phase.data, self.method, self.task)
        batch_size = min(training.batch_size, max(2, images))
        ids = _cycled(self.loader.ids_of(self.task.new_labels), batch_size * (1 + phase.replays))
        cache = self._cache_with_inputs(ids)
        caching_pace = self._time_caching(objective, cache, ids)

        trainer = Trainer(
            self.method,
            objective,
            phase.schedule,
            replace(training, batch_size=len(ids)),
            self.loader,
            cache,
            full_batches=math.inf,
        )
        warm_up = cuda_graphs.WARM_UP_STEPS + 1 if training.engine.with_graphs else 2
        step_s = self.stopwatch.repeatedly(lambda: trainer.step(ids), warm_up=warm_up)
        memory_bytes = _peak_memory_bytes(self.loader.device)
        trainer.close()
        cache.end_phase()

        pace = replace(caching_pace, step_s=step_s, step_images=batch_size)
        return _TimedPhase(pace, set(cache.names) - {EARLY_STAGES}, memory_bytes)

    def _time_caching(self, objective: Objective, cache: FrozenCache, ids: Tensor) -> EntryPace:
        """Cache the objective's frozen functions for `ids`, and return what that takes."""
        inputs_bytes = cache.size_bytes
        cache.prepare(objective.frozen, ids, uses=math.inf)
        functions = [function for name, function in objective.frozen.items() if name in cache.names]
        if not functions:
            return EntryPace()

        def compute_again() -> None:
            for function in functions:
                list(cache.computed(function, ids[:1]))

        fill_s = self.stopwatch.repeatedly(compute_again, _MINOR_SHARE, warm_up=0)
        lifetimes = [function.lifetime for function in functions]
        return EntryPace(
            forward_s=fill_s / (cache.fill_size * view_count(self.setup.training)),
            cached_bytes=(cache.size_bytes - inputs_bytes) / len(ids.unique()),
            lasting_functions=lifetimes.count(Lifetime.UNTIL_JOINT_UPDATE),
        )

    def _evaluation_s(self, runner: NetworkRunner, ids: Tensor) -> float:
        return self._forward_s(partial(runner.run, self.loader, ids), len(ids))

    def _forward_s(self, forward: Callable[[], object], images: int) -> float:
        """Return the seconds per image of a forward pass, which is a frozen method's main work."""
        share = _MINOR_SHARE if self.method.trains_backbone else 1
        return self.stopwatch.repeatedly(forward, share) / images

    def _cache_with_inputs(self, ids: Tensor) -> FrozenCache:
        cache = FrozenCache(self.setup.training, self.loader, self.method.early_stages)
        cache.prepare_inputs(ids)
        return cache


def _cycled(ids: Tensor, count: int) -> Tensor:
    """Return exactly `count` ids, repeating them if they are fewer."""
    return ids[torch.arange(count) % len(ids)]


def _reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def _peak_memory_bytes(device: torch.device) -> int:
    """Return the peak memory use so far: the GPU's on CUDA, otherwise this process's."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return peak_memory_bytes()
