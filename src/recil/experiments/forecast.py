"""Forecasts a method's tasks from their plans, their image counts and the measured pace."""

from dataclasses import fields
from typing import NamedTuple

import numpy as np

from recil.experiments.pace import EntryPace, Pace, TaskPace
from recil.learning.exemplars import kept_count
from recil.learning.method import Method
from recil.learning.plan import Data, FeatureStep, ImageStep, Phase
from recil.learning.task import Task
from recil.runs.forecast import TaskForecast
from recil.training.engine import TrainingSetup
from recil.training.execute import image_count, planned_images
from recil.training.frozen_cache import is_worth_filling, view_count
from recil.training.setup import ExperimentSetup

_POWER_LOG_BYTES_PER_S = 50
_FIXED_SHARE_OF_A_STEP = 0.25  # what a step costs however small its batch is


class _Needs(NamedTuple):
    """What a part of a task's training takes."""

    seconds: float
    cache_bytes: float


def forecast_tasks(
    setup: ExperimentSetup, pace: Pace, method: Method, first: int, first_task: Task, depth: int
) -> list[TaskForecast]:
    """Forecast the tasks from number `first` on.

    Args:
        setup: The experiment.
        pace: The timings, from `measure_pace`.
        method: It is not trained. Only its plans are read, and they depend on counts alone.
        first: The number of the first task to forecast.
        first_task: That task, which may have become a joint one during the run.
        depth: The number of tasks from the last joint task to `first`. Ignored if that is joint.
    """
    val_labels = setup.val_loader().image_set.labels
    val_counts = np.bincount(val_labels, minlength=len(setup.catalog.classes))
    initial_bytes = sum(tensor.nbytes for tensor in setup.initial_backbone.state_dict().values())

    forecasts = []
    elapsed_s = 0.0
    for number in range(first, len(setup.catalog.increments)):
        task = first_task if number == first else setup.task(number)
        if task.is_joint:
            depth = 0
        task_pace = _pace_at_depth(pace, depth)
        declared = pace.declared[number]
        training = _training_needs(method, task, setup.training, task_pace)
        train_s = training.seconds + declared.seconds

        # A frozen backbone's outputs for the earlier classes' photos are cached.
        evaluates_all = method.trains_backbone or task.is_joint or number == first
        new_labels = setup.labels_brought_by(number)
        evaluated_labels = range(new_labels.stop) if evaluates_all else new_labels
        val_images = int(val_counts[evaluated_labels].sum())
        exemplars = kept_count(task.image_counts, method.budget.quota(task.classes))
        evaluation_s = (val_images + exemplars) * task_pace.evaluation_s
        evaluation_s += val_images * task_pace.also_evaluated_s
        overhead_s = evaluation_s + task_pace.bookkeeping_s

        saved_bytes = _saved_bytes(setup, method, number, exemplars, task_pace)
        power_log_bytes = (elapsed_s + train_s) * _POWER_LOG_BYTES_PER_S
        forecasts.append(
            TaskForecast(
                task=number,
                is_joint=task.is_joint,
                classes=task.classes,
                train_s=train_s,
                overhead_s=overhead_s,
                memory_bytes=task_pace.memory_bytes + training.cache_bytes + declared.working_bytes,
                disk_bytes=initial_bytes + saved_bytes + power_log_bytes,
            )
        )
        elapsed_s += train_s + overhead_s
        depth += 1
    return forecasts


def _saved_bytes(
    setup: ExperimentSetup, method: Method, number: int, exemplars: int, pace: TaskPace
) -> float:
    """Return the peak size of the checkpoints and models in the folder during task `number`."""
    checkpoint_bytes = pace.state_bytes + exemplars * 3 * setup.settings.image_size**2
    checkpoints = 1 + min(number, setup.settings.keep_models)  # the oldest goes after the task
    models = checkpoints + 2
    if not method.trains_backbone:
        models += 1  # the run's cache holds a frozen backbone
    return checkpoints * checkpoint_bytes + models * pace.model_bytes


def _training_needs(method: Method, task: Task, training: TrainingSetup, pace: TaskPace) -> _Needs:
    """Return the task's training time, and the peak size of its cache."""
    early = _early_stage_needs(method, task, training, pace)
    seconds = early.seconds
    phase_cache_bytes = 0.0
    for entry in method.plan(task):
        entry_pace = pace.entries.get(entry.name, EntryPace())
        if isinstance(entry, FeatureStep | ImageStep):
            seconds += entry_pace.forward_s * image_count(entry.data, method, task)
        elif isinstance(entry, Phase):
            phase = _phase_needs(entry, method, task, training, entry_pace)
            seconds += phase.seconds
            phase_cache_bytes = max(phase_cache_bytes, phase.cache_bytes)
    return _Needs(seconds, early.cache_bytes + phase_cache_bytes)


def _early_stage_needs(
    method: Method, task: Task, training: TrainingSetup, pace: TaskPace
) -> _Needs:
    """The frozen early stages run once per new image if they fit the cache, else at every step."""
    cache_bytes = pace.early_bytes * image_count(Data.NEW_AND_EXEMPLARS, method, task)
    if cache_bytes <= training.engine.cache_bytes:
        return _Needs(sum(task.new_image_counts) * pace.early_s, cache_bytes)
    passes = planned_images(method, task, training) / view_count(training)
    return _Needs(passes * pace.early_s, cache_bytes=0)


def _phase_needs(
    phase: Phase, method: Method, task: Task, training: TrainingSetup, pace: EntryPace
) -> _Needs:
    images = image_count(phase.data, method, task)
    epochs = training.scheduled(phase.schedule, images).epochs
    timed_steps = _full_steps(pace.step_images or training.batch_size, training.batch_size)
    steps_s = epochs * _full_steps(images, training.batch_size) * pace.step_s / timed_steps

    # The frozen functions run once for each view of an image if they are cached, else every epoch.
    uncached_images = _uncached_images(images, sum(task.new_image_counts), pace)
    cache_bytes = images * pace.cached_bytes
    fits = 0 < cache_bytes <= training.engine.cache_bytes
    if fits and is_worth_filling(training, uncached_images, epochs * images):
        fill_s = uncached_images * view_count(training) * pace.forward_s
        return _Needs(steps_s + fill_s, cache_bytes)
    return _Needs(steps_s + epochs * images * pace.forward_s, cache_bytes=0)


def _uncached_images(images: int, new_images: int, pace: EntryPace) -> float:
    """Return how many of a phase's images are not yet cached, averaged over its functions."""
    if pace.lasting_functions:  # all but the newest have cached the exemplars already
        return new_images + (images - new_images) / pace.lasting_functions
    return 0 if pace.repeats_functions else images


def _full_steps(images: float, batch_size: int) -> float:
    """Return an epoch's cost in full steps. A last, partial batch counts as a fraction."""
    steps, rest = divmod(images, batch_size)
    if rest:
        steps += _FIXED_SHARE_OF_A_STEP + (1 - _FIXED_SHARE_OF_A_STEP) * rest / batch_size
    return steps


def _pace_at_depth(pace: Pace, depth: int) -> TaskPace:
    """Return the pace at `depth`, interpolated between the measured depths.

    The interpolation is linear, because DER's costs grow linearly with depth.
    """
    if depth in pace.by_depth:
        return pace.by_depth[depth]
    deepest = max(pace.by_depth)
    if not min(pace.by_depth) < depth < deepest:
        return pace.by_depth[deepest]

    below = max(measured for measured in pace.by_depth if measured < depth)
    share = (depth - below) / (deepest - below)
    low = pace.by_depth[below]
    high = pace.by_depth[deepest]
    entries = {}
    for name, low_entry in low.entries.items():
        high_entry = high.entries.get(name, low_entry)
        entries[name] = EntryPace(**_interpolated_numbers(low_entry, high_entry, share))
    return TaskPace(entries, **_interpolated_numbers(low, high, share))


def _interpolated_numbers(
    low: EntryPace | TaskPace, high: EntryPace | TaskPace, share: float
) -> dict[str, float]:
    numbers = {}
    for field in fields(low):
        if field.name != "entries":
            start = getattr(low, field.name)
            end = getattr(high, field.name)
            numbers[field.name] = start + share * (end - start)
    return numbers
