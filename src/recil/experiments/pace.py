"""Measures a run's pace, by timing a few real steps of a few tasks on a throwaway method.

A task's depth is the number of tasks since the last joint one. It determines the method's
structure, and therefore its pace.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from recil.experiments.extractors import Extractors
from recil.experiments.flop_count import count_task_flops
from recil.experiments.reader import Reader
from recil.host import home_folder, peak_memory_bytes
from recil.inference.candidate import CHECKED_PHOTOS
from recil.inference.export import export_and_measure
from recil.inference.extractor import Extractor
from recil.learning.method import Method
from recil.learning.plan import FeatureStep, Lifetime, Phase, Plan
from recil.learning.task import Task
from recil.runs.forecast import Stopwatch
from recil.training import graphs
from recil.training.checkpoint import save_tensors
from recil.training.device import gpu_of
from recil.training.execute import image_count
from recil.training.frozen_cache import EARLY_STAGES, FrozenCache, view_count
from recil.training.loader import ImageLoader
from recil.training.loop import Trainer
from recil.training.setup import Setup

_BRIEF_S = 0.02
_MATRIX_SIDE = 256
# Work that takes little of a run is timed for only this share of the time given to a training step.
_MINOR_SHARE = 0.15


@dataclass(frozen=True)
class EntryPace:
    """The measured costs of one entry of a method's plan. A field that does not apply is 0."""

    step_images: float = 0  # a full batch, or all the phase's images if they are fewer
    step_s: float = 0  # for those, with frozen outputs cached if the engine caches
    forward_s: float = 0  # per image: in a feature step, or through all cached frozen functions
    cached_bytes: float = 0  # per image, for all its augmented views
    lasting_functions: float = 0  # how many of the cached functions outlive the task
    repeats_functions: float = 0  # 1 if an earlier phase of the task has cached them


@dataclass(frozen=True)
class TaskPace:
    entries: Mapping[str, EntryPace]  # by name
    evaluation_s: float  # per image, through the deployed network
    also_evaluated_s: float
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
    by_depth: Mapping[int, TaskPace]
    declared: Sequence[StepCosts]  # by task


def measure_pace(setup: Setup, stopwatch: Stopwatch | None = None, first: int = 0) -> Pace:
    """Measure the pace of the tasks from number `first` on.

    With a `stopwatch`, the measurement is thorough enough for a forecast. Without one, it is brief
    and only good enough for a progress bar.
    """
    watch = stopwatch or Stopwatch(gpu_of(setup.device), _BRIEF_S)
    loader = setup.val_loader()  # since old training photos may be gone
    numbers = range(len(setup.catalog.increments))
    tasks = [replace(setup.task(number), revision=None) for number in numbers]
    depths, flops_per_s = _depths_to_time(tasks, first), _flops_per_s(setup.device, watch)
    by_depth, declared = {}, []
    start = max(number for number in range(first + 1) if tasks[number].is_joint)
    for number, task in enumerate(tasks):
        if number < start or not task.new_classes:
            declared.append(StepCosts())
            continue
        if task.is_joint:
            method = setup.new_method()
        if stopwatch and number in depths:
            counting_s = watch.repeatedly(partial(count_task_flops, method, task, loader), share=0)
        method.grow(task)
        declared.append(_declared(method.plan(task), flops_per_s))
        if number not in depths:
            continue
        _forget_peak_memory(setup.device)
        setup.training.engine.place(method, setup.device)
        with setup.training.engine.heap():
            pace = _task_pace(setup, method, task, loader, watch)
        if stopwatch:
            pace = _with_bookkeeping(pace, method, task.classes, loader, watch, counting_s)
        by_depth[depths[number]] = pace
    return Pace(by_depth, declared)


def _depths_to_time(tasks: Sequence[Task], first: int) -> dict[int, int]:
    """Return the depth of each task that is to be timed, by task number.

    These are the first three tasks and the last of the longest stretch between joint tasks.
    """
    starts = [number for number, task in enumerate(tasks) if task.is_joint]
    stretches = map(range, starts, [*starts[1:], len(tasks)])
    stretch = max((one for one in stretches if one.stop > first), key=len)
    timed = (*stretch[:3], stretch[-1])
    return {number: number - stretch.start for number in timed if number >= first}


def _flops_per_s(device: torch.device, watch: Stopwatch) -> float:
    """Return the speed of an fp64 matrix product, the typical work of steps without gradients."""
    matrix = torch.ones(_MATRIX_SIDE, _MATRIX_SIDE, dtype=torch.float64, device=device)
    return 2 * _MATRIX_SIDE**3 / watch.repeatedly(lambda: matrix @ matrix, _MINOR_SHARE)


def _declared(plan: Plan, flops_per_s: float) -> StepCosts:
    flops = sum(entry.flops() for entry in plan if not isinstance(entry, Phase))
    sizes_bytes = [entry.working_bytes() for entry in plan if isinstance(entry, FeatureStep)]
    return StepCosts(flops / flops_per_s, max(sizes_bytes, default=0))


def _task_pace(
    setup: Setup, method: Method, task: Task, loader: ImageLoader, watch: Stopwatch
) -> TaskPace:
    ids = _repeated(loader.ids_of(range(task.classes)), loader.plain_batch_size)
    cache = _cache_of_inputs(setup, method, loader, ids)
    extractors = Extractors(setup, method, None, loader, ids)

    def each_s(work: Callable[[], object]) -> float:
        return watch.repeatedly(work, _MINOR_SHARE if method.trains_backbone else 1) / len(ids)

    def reading_s(reader: Reader) -> float:
        return each_s(lambda: reader.read(loader, ids))

    evaluation_s, early_s = reading_s(extractors.reader()), 0.0
    if EARLY_STAGES in cache.names:  # otherwise, the entries' own times include them
        fill = partial(_cache_of_inputs, setup, method, loader, ids[:1])
        early_s = watch.repeatedly(fill, _MINOR_SHARE) / cache.fill_size
    entries: dict[str, EntryPace] = {}
    seen_functions: set[str] = set()
    memory_bytes = _memory_bytes(loader.device)
    for entry in method.plan(task):
        if isinstance(entry, Phase):
            pace, names, memory_bytes = _phase_pace(setup, method, task, entry, loader, watch)
            entries[entry.name] = replace(pace, repeats_functions=names <= seen_functions)
            seen_functions |= names
        elif isinstance(entry, FeatureStep):
            with extractors.faster(method, loader, None, entry.backbone()) as backbone:
                forward_s = each_s(partial(cache.pooled, backbone, ids))
            entries[entry.name] = EntryPace(forward_s=forward_s)
    others_s = sum(reading_s(Reader(Extractor(one))) for one in method.also_evaluated().values())
    early_bytes = cache.size_bytes / len(ids.unique())
    return TaskPace(entries, evaluation_s, others_s, memory_bytes, early_s, early_bytes)


def _phase_pace(
    setup: Setup, method: Method, task: Task, phase: Phase, loader: ImageLoader, watch: Stopwatch
) -> tuple[EntryPace, set[str], int]:
    """Return a phase's pace, the names of cached functions that outlive it, and peak memory."""
    training, objective = setup.training, phase.bind(task)
    batch_size = min(training.batch_size, max(2, image_count(phase.data, method, task)))
    ids = _repeated(loader.ids_of(task.new_labels), batch_size)
    cache, pace = _cache_of_inputs(setup, method, loader, ids), EntryPace()
    inputs_bytes = cache.size_bytes
    cache.prepare(objective.frozen, ids, uses=math.inf)
    if cached := {name: one for name, one in objective.frozen.items() if name in cache.names}:
        fill_s = watch.repeatedly(
            lambda: [[*cache.computed(one, ids[:1])] for one in cached.values()], _MINOR_SHARE, 0
        )
        pace = EntryPace(
            forward_s=fill_s / (cache.fill_size * view_count(training)),
            cached_bytes=(cache.size_bytes - inputs_bytes) / len(ids.unique()),
            lasting_functions=sum(
                one.lifetime is Lifetime.UNTIL_JOINT_UPDATE for one in cached.values()
            ),
        )
    trainer = Trainer(
        method, objective, phase.schedule, training, loader, cache, full_batches=math.inf
    )
    warm_up = graphs.WARM_UP_STEPS + 1 if training.engine.with_graphs else 2
    step_s = watch.repeatedly(lambda: trainer.step(ids), warm_up=warm_up)
    memory_bytes = _memory_bytes(loader.device)
    trainer.close()
    cache.end_phase()
    return (
        replace(pace, step_s=step_s, step_images=batch_size),
        {*cache.names} - {EARLY_STAGES} or {phase.name},
        memory_bytes,
    )


def _cache_of_inputs(
    setup: Setup, method: Method, loader: ImageLoader, ids: torch.Tensor
) -> FrozenCache:
    cache = FrozenCache(setup.training, loader, method.early_stages)
    cache.prepare_inputs(ids)
    return cache


def _with_bookkeeping(
    pace: TaskPace,
    method: Method,
    classes: int,
    loader: ImageLoader,
    watch: Stopwatch,
    counting_s: float,
) -> TaskPace:
    pixels = loader.pixels(_repeated(torch.arange(len(loader.image_set.labels)), CHECKED_PHOTOS))
    with TemporaryDirectory(dir=home_folder("")) as folder:
        model, state = Path(folder, "model.onnx"), Path(folder, "state")

        def export() -> None:
            with suppress(Exception):  # the task itself will name the cause
                parts = Extractor(method.network).parts(loader.size_px, range(classes))
                export_and_measure(parts, 0, {}, pixels.numpy(), None, model)

        export_s = watch.once(export)
        saving_s = watch.once(lambda: save_tensors(state, method.state()))
        return replace(
            pace,
            memory_bytes=max(pace.memory_bytes, _memory_bytes(loader.device)),
            bookkeeping_s=counting_s + export_s + saving_s,
            state_bytes=state.stat().st_size,
            model_bytes=model.stat().st_size if model.exists() else 0,
        )


def _repeated(ids: torch.Tensor, count: int) -> torch.Tensor:
    return ids[torch.arange(count) % len(ids)]


def _forget_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def _memory_bytes(device: torch.device) -> int:
    """Return the peak memory use so far: the GPU's on CUDA, otherwise this process's."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return peak_memory_bytes()
