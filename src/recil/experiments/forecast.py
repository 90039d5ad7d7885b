"""Forecasts a method's tasks from their plans, their image counts and the measured pace."""

import numpy as np

from recil.experiments.pace import EntryPace, Pace, TaskPace
from recil.learning.exemplars import kept_count
from recil.learning.method import Method
from recil.learning.plan import Data, FeatureStep, Phase
from recil.learning.task import Task
from recil.runs.forecast import TaskForecast
from recil.training.engine import TrainingSetup
from recil.training.execute import image_count, planned_images
from recil.training.frozen_cache import is_worth_filling, view_count
from recil.training.setup import Setup

_POWER_LOG_BYTES_PER_S = 50


def forecast_tasks(
    setup: Setup, pace: Pace, method: Method, first: int, first_task: Task, depth: int
) -> list[TaskForecast]:
    """Forecast the tasks from number `first` on.

    `depth` is the number of tasks from the last joint task to `first`, and is ignored if `first` is
    joint. `method` is not trained: only its plans are read, and they depend on counts alone.
    """
    val_counts = np.bincount(
        setup.val_loader().image_set.labels, minlength=len(setup.catalog.classes)
    )
    initial_bytes = sum(one.nbytes for one in setup.initial_backbone.state_dict().values())
    forecasts: list[TaskForecast] = []
    for number in range(first, len(setup.catalog.increments)):
        task = first_task if number == first else setup.task(number)
        depth = 0 if task.is_joint else depth
        at = _at_depth(pace, depth)
        train_s, cache_bytes = _training_needs(method, task, setup.training, at)
        declared = pace.declared[number]
        train_s += declared.seconds

        exemplars = kept_count(task.image_counts, method.budget.quota(task.classes))
        sees_all = method.trains_backbone or task.is_joint or number == first
        evaluated = range(task.classes) if sees_all else setup.labels_brought_by(number)
        val_images = int(val_counts[evaluated].sum())
        evaluation_s = (val_images + exemplars) * at.evaluation_s + val_images * at.also_evaluated_s
        checkpoint_bytes = at.state_bytes + exemplars * 3 * setup.settings.image_size**2
        elapsed_s = train_s + sum(one.train_s + one.overhead_s for one in forecasts)
        kept = 1 + min(number, setup.settings.keep_models)  # the oldest goes after the task
        models = kept + (2 if method.trains_backbone else 3)  # the cache holds a frozen backbone
        disk_bytes = initial_bytes + kept * checkpoint_bytes + models * at.model_bytes
        forecasts.append(
            TaskForecast(
                task=number,
                is_joint=task.is_joint,
                classes=task.classes,
                train_s=train_s,
                overhead_s=evaluation_s + at.bookkeeping_s,
                memory_bytes=at.memory_bytes + cache_bytes + declared.working_bytes,
                disk_bytes=disk_bytes + elapsed_s * _POWER_LOG_BYTES_PER_S,
            )
        )
        depth += 1
    return forecasts


def _training_needs(
    method: Method, task: Task, training: TrainingSetup, at: TaskPace
) -> tuple[float, float]:
    """Return the task's training time in seconds, and the peak size of its cache in bytes."""
    cache_bytes, new_images = 0.0, sum(task.new_image_counts)
    early_bytes = at.early_bytes * image_count(Data.NEW_AND_EXEMPLARS, method, task)
    if early_bytes <= training.engine.cache_bytes:
        seconds = new_images * at.early_s
    else:  # they run at every step
        passes = planned_images(method, task, training) / view_count(training)
        seconds, early_bytes = passes * at.early_s, 0
    for entry in method.plan(task):
        pace = at.entries.get(entry.name, EntryPace())
        if isinstance(entry, FeatureStep):
            seconds += pace.forward_s * image_count(entry.data, method, task)
        if not isinstance(entry, Phase):
            continue
        images = image_count(entry.data, method, task)
        epochs = training.scheduled(entry.schedule, images).epochs
        timed_steps = _steps(pace.step_images or training.batch_size, training.batch_size)
        seconds += epochs * _steps(images, training.batch_size) * pace.step_s / timed_steps
        missing = 0.0 if pace.repeats_functions else images
        if pace.lasting_functions:  # all but the newest have cached the exemplars already
            missing = new_images + (images - new_images) / pace.lasting_functions
        fits = images * pace.cached_bytes <= training.engine.cache_bytes
        if pace.cached_bytes and fits and is_worth_filling(training, missing, epochs * images):
            seconds += missing * view_count(training) * pace.forward_s
            cache_bytes = max(cache_bytes, images * pace.cached_bytes)
        else:
            seconds += epochs * images * pace.forward_s
    return seconds, early_bytes + cache_bytes


def _steps(images: float, batch_size: int) -> float:
    """Return an epoch's cost in full steps.

    A last, partial batch costs a fixed quarter of a step, plus the rest in proportion to its size.
    """
    full, rest = divmod(images, batch_size)
    return full + (0.25 + 0.75 * rest / batch_size if rest else 0)


def _at_depth(pace: Pace, depth: int) -> TaskPace:
    """Return the pace at `depth`, interpolated between the measured depths.

    The interpolation is linear, because DER's costs grow linearly with depth.
    """
    if depth in pace.by_depth:
        return pace.by_depth[depth]
    deepest = max(pace.by_depth)
    if not min(pace.by_depth) < depth < deepest:
        return pace.by_depth[deepest]
    below = max(sampled for sampled in pace.by_depth if sampled < depth)
    low, high = pace.by_depth[below], pace.by_depth[deepest]
    share = (depth - below) / (deepest - below)

    def between(low: object, high: object) -> dict[str, float]:
        pairs = ((name, value, getattr(high, name)) for name, value in vars(low).items())
        return {name: a + share * (b - a) for name, a, b in pairs if name != "entries"}

    entries = {
        name: EntryPace(**between(entry, high.entries.get(name, entry)))
        for name, entry in low.entries.items()
    }
    return TaskPace(entries, **between(low, high))
