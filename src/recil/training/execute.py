"""Runs a task's plan, and tells beforehand how many images it will train on."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import accumulate, zip_longest

import torch
from torch import Tensor

from recil.learning.method import Method
from recil.learning.plan import (
    Batch,
    ClassFeatures,
    Data,
    FeatureStep,
    ImageStep,
    Phase,
    PlanEntry,
    Step,
    Subset,
)
from recil.learning.task import Revision, Task
from recil.logs import Progress
from recil.models.backbone import Backbone
from recil.models.freezing import FrozenParameter
from recil.training.engine import TrainingSetup
from recil.training.frozen_cache import EARLY_STAGES, FrozenCache
from recil.training.loader import ImageLoader, to_device
from recil.training.loop import EntryWork, train

# Returns a context that yields a faster form of a frozen backbone.
Faster = Callable[[Backbone], AbstractContextManager[Backbone]]
Train = Callable[..., EntryWork]  # it takes the arguments of `train`


def run_plan(
    method: Method,
    task: Task,
    training: TrainingSetup,
    loader: ImageLoader,
    cache: FrozenCache,
    progress: Progress,
    faster: Faster = nullcontext,
    train: Train = train,
) -> list[EntryWork]:
    """Grow `method` for `task`, run its plan, and return the work of each entry.

    Args:
        method: The method, which has learned the task's old classes.
        task: The task to learn.
        training: The run's training settings.
        loader: Loads the training images.
        cache: Must last as long as `method` does: from one joint task to the next.
        progress: Is told each entry's name, and each batch's number of images.
        faster: Speeds up the feature steps that come after the last phase.
        train: Runs one phase.
    """
    runner = _EntryRunner(method, task, training, loader, cache, progress, train)
    phases_left = len(phases_of(method, task))
    work_by_entry = []
    with training.engine.heap():
        for entry in entries(method, task, runner.place_method):
            progress.describe(entry.name)
            # The backbone is not yet final while a phase is still to come.
            work_by_entry.append(runner.run(entry, nullcontext if phases_left > 0 else faster))
            if isinstance(entry, Phase):
                phases_left -= 1
    cache.end_task(method.exemplar_ids)
    return work_by_entry


def fit_head(
    method: Method, task: Task, training: TrainingSetup, loader: ImageLoader, faster: Faster
) -> None:
    """Grow a new frozen-backbone method for a joint task, and fit its head without any tuning."""
    cache = FrozenCache(training, loader)
    runner = _EntryRunner(method, task, training, loader, cache, Progress("Fitting", 1), train)
    *_, fitting = entries(method, task, runner.place_method)
    runner.run(fitting, faster)


def entries(method: Method, task: Task, place: Callable[[], object]) -> Iterator[PlanEntry]:
    """Yield the entries of the task's revision, then grow the method and yield those of its plan.

    `place` moves the method to its device.
    """
    if task.revision:
        if method.exemplars:
            method.exemplars = _revised_exemplars(method.exemplars, task, task.revision)
        place()
        yield from method.revising(task, task.revision)
    if task.new_classes:
        method.grow(task)
        place()
        yield from method.plan(task)


def phases_of(method: Method, task: Task) -> list[Phase]:
    """Return the phases of the task's plan, without those of a revision."""
    if not task.new_classes:
        return []
    return [entry for entry in method.plan(task) if isinstance(entry, Phase)]


def image_count(data: Data | Subset, method: Method, task: Task) -> int:
    """Return how many images `data` will select, from the task's counts alone."""
    return sum(_counts_by_class(data, method, task))


def _counts_by_class(data: Data | Subset, method: Method, task: Task) -> Sequence[int]:
    if isinstance(data, Subset):
        whole_counts = _counts_by_class(data.whole, method, task)
        return [len(data.of(torch.arange(count))) for count in whole_counts]
    if data is Data.NEW:
        return task.new_image_counts
    quota = method.budget.quota(task.old_classes)
    exemplar_counts = [min(count, quota) for count in task.image_counts]
    if data is Data.EXEMPLARS:
        return exemplar_counts
    return [*exemplar_counts[: task.old_classes], *task.new_image_counts]


def planned_images(method: Method, task: Task, training: TrainingSetup) -> int:
    """Return how many images the task's phases will train on, over all their epochs."""
    total = 0
    for phase in phases_of(method, task):
        images = image_count(phase.data, method, task)
        total += training.scheduled(phase.schedule, images).epochs * images * (1 + phase.replays)
    return total


def run_image_step(step: ImageStep, method: Method, batches: Iterable[Batch]) -> None:
    """Run the step in eval mode, with gradients for all parameters but the frozen stages'."""
    method.eval()
    for parameter in method.parameters():
        parameter.requires_grad_(not isinstance(parameter, FrozenParameter))
    step.run(batches)
    method.zero_grad()


def plain_batch(ids: Tensor, loader: ImageLoader, cache: FrozenCache) -> Batch:
    """Return the images `ids` in fp32, without augmentation."""
    return Batch(cache.inputs(ids).float(), loader.labels(ids), {}, to_device(ids, loader.device))


def refill_cache(cache: FrozenCache, names: Collection[str], method: Method, task: Task) -> None:
    """Recompute, after a resume, the cache entries `names` as they were when `task` ended."""
    ids = method.exemplar_ids
    if not names or len(ids) == 0:
        return
    if EARLY_STAGES in names:
        cache.prepare_inputs(ids)
    for phase in phases_of(method, task):
        frozen = phase.bind(task).frozen
        was_cached = {name: function for name, function in frozen.items() if name in names}
        cache.prepare(was_cached, ids, uses=math.inf)


@dataclass(frozen=True)
class _EntryRunner:
    """Runs the entries of one task's plan. Its fields are `run_plan`'s arguments."""

    method: Method
    task: Task
    training: TrainingSetup
    loader: ImageLoader
    cache: FrozenCache
    progress: Progress
    train: Train

    def place_method(self) -> None:
        self.training.engine.place(self.method, self.loader.device)

    def run(self, entry: PlanEntry, faster: Faster) -> EntryWork:
        passes_before = self.cache.early_passes
        if isinstance(entry, Step):
            work = self._run_step(entry)
        elif isinstance(entry, FeatureStep):
            work = self._run_feature_step(entry, faster)
        elif isinstance(entry, ImageStep):
            work = self._run_image_step(entry)
        else:
            work = self._run_phase(entry)
        return work._replace(early_passes=self.cache.early_passes - passes_before)

    def _run_step(self, step: Step) -> EntryWork:
        with torch.no_grad():
            step.run()
        return EntryWork(images=0, frozen={})

    def _run_feature_step(self, step: FeatureStep, faster: Faster) -> EntryWork:
        ids_by_class = self._ids_by_class(step.data)
        ids = _concatenated(ids_by_class)
        self.cache.prepare_inputs(ids)
        pooled_by = self.loader.pooled if step.needs_images else self.cache.pooled
        with torch.no_grad(), faster(step.backbone()) as backbone:
            classes = []
            if ids_by_class:
                pooled = pooled_by(backbone, ids)
                pooled_by_class = pooled.split([len(class_ids) for class_ids in ids_by_class])
                classes = list(map(ClassFeatures, ids_by_class, pooled_by_class))
            step.run(classes)
        return EntryWork(images=len(ids), frozen={})

    def _run_image_step(self, step: ImageStep) -> EntryWork:
        ids = _concatenated(self._ids_by_class(step.data))
        self.cache.prepare_inputs(ids)
        ids_by_batch = ids[torch.randperm(len(ids))].split(self.training.batch_size)
        batches = (plain_batch(batch_ids, self.loader, self.cache) for batch_ids in ids_by_batch)
        run_image_step(step, self.method, batches)
        return EntryWork(images=len(ids), frozen={})

    def _run_phase(self, phase: Phase) -> EntryWork:
        ids = _concatenated(self._ids_by_class(phase.data))
        if len(ids) == 0:  # no class has an image to hold out
            return EntryWork(images=0, frozen={})
        replayed = [_concatenated(self.method.exemplars[: self.task.old_classes])] * phase.replays
        self.cache.prepare_inputs(torch.cat([ids, *replayed]))
        work = self.train(
            self.method,
            phase.bind(self.task),
            phase.schedule,
            self.training,
            self.loader,
            self.cache,
            ids,
            self.progress.advance,
            replayed,
        )
        return work._replace(phase=phase.name)

    def _ids_by_class(self, data: Data | Subset) -> list[Tensor]:
        if isinstance(data, Subset):
            return [data.of(ids) for ids in self._ids_by_class(data.whole)]
        if data is Data.EXEMPLARS:
            return self.method.exemplars
        if data is Data.ADDED:
            return [torch.tensor(ids) for ids in added_ids(self.task).values()]

        new = [self.loader.ids_of(range(label, label + 1)) for label in self.task.new_labels]
        if data is Data.NEW:
            return new
        return self.method.exemplars[: self.task.old_classes] + new


def added_ids(task: Task) -> dict[int, range]:
    """Return the ids of the images that the task's revision adds, by label.

    Ids follow the order of the labels, and the added images are the last of their class.
    """
    if task.revision is None:
        return {}
    class_ends = list(accumulate(task.image_counts))
    return {
        label: range(class_ends[label] - count, class_ends[label])
        for label, count in task.revision.added.items()
    }


def _revised_exemplars(exemplars: list[Tensor], task: Task, revision: Revision) -> list[Tensor]:
    """Return the exemplars under their new ids, without removed images and with the added ones."""
    old_starts = [0, *accumulate(revision.earlier_counts)]
    new_starts = [0, *accumulate(task.image_counts)]
    added = added_ids(task)

    revised = []
    for label, old_ids in enumerate(exemplars):
        new_id_of = {
            old_starts[label] + old_index: new_starts[label] + new_index
            for new_index, old_index in enumerate(revision.places_kept(label))
        }
        kept = [new_id_of[old_id] for old_id in old_ids.tolist() if old_id in new_id_of]
        # Added and earlier images alternate, so that trimming a class keeps some of each.
        revised.append(torch.tensor(_interleaved(added.get(label, ()), kept)))
    return revised


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    ids: list[int] = []
    for pair in zip_longest(first, second):
        ids.extend(image_id for image_id in pair if image_id is not None)
    return ids


def _concatenated(ids_by_class: list[Tensor]) -> Tensor:
    """Concatenate the ids of any number of classes, even of none."""
    return torch.cat([torch.empty(0, dtype=torch.int64), *ids_by_class])
