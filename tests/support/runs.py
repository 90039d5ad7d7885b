"""Runs that take a second or two."""

from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest

import recil
from recil.experiments import learner as method_learner
from recil.runs.folder import Run
from recil.training.checkpoint import Checkpoint
from recil.training.loader import ImageLoader
from tests.support.learning import TRANSFORMER_METHODS

SMALL = {
    "profile": "quick",
    "image_size": 16,
    "batch_size": 8,
    "lr": 0.02,
    "epoch_scale": 0.03,
    "memory_per_class": 3,
    "precision": "fp32",
    "meter": "none",
    "inference_seconds": 0,
    "device": "cpu",
}


def backbone_options(method):
    """Return the options of a small transformer, if the method takes no ResNet."""
    if method not in TRANSFORMER_METHODS:
        return {}
    return {"backbone": "timm:test_vit", "pretrained": False}


def small_run(data, increments, **options):
    defaults = SMALL | backbone_options(options.get("method"))
    return recil.run("custom", **{**defaults, "data": data, "increments": increments, **options})


def series(run, key):
    return [task.metrics.get(key) for task in run.results.tasks]


def weights(run):
    state = Checkpoint.load(run.folder / run.results.checkpoint).state
    return {name: tensor.nan_to_num().tolist() for name, tensor in state.items()}


def history(run, key):
    """The steps and values that the run's own store has."""
    from mlflow import MlflowClient  # here, so that the tests of a GPU run without it

    link = run.results.mlflow
    points = MlflowClient(link["tracking_uri"]).get_metric_history(link["run_id"], key)
    return sorted((point.step, point.value) for point in points)


@contextmanager
def around_tasks(before=lambda number: None, after=lambda number: None):
    """Calls these inside each task's window, with the count of tasks started in the block."""
    numbers = count()

    def learn(*arguments, run_plan=method_learner.run_plan):
        number = next(numbers)
        before(number)
        result = run_plan(*arguments)
        after(number)
        return result

    with patch.object(method_learner, "run_plan", learn):
        yield


def interrupted_run(data, increments, at_task, **options):
    def interrupt(number):
        if number == at_task:
            raise KeyboardInterrupt

    with around_tasks(after=interrupt), pytest.raises(KeyboardInterrupt):
        small_run(data, increments, **{"out": "run", **options})
    return Run.open(Path(options.get("out", "run")).absolute())


def own_flags(run):
    """Without the one that a busy test machine earns."""
    return [
        flag for task in run.results.tasks for flag in task.flags if "other programs" not in flag
    ]


@contextmanager
def counted_forwards():
    """Yields a list that gets the store's row of each photo that is learned or scored."""
    rows = []

    def apply(loader, function, ids, real=ImageLoader.apply):
        rows.extend(loader.image_set.rows[ids.numpy()].tolist())
        return real(loader, function, ids)

    with patch.object(ImageLoader, "apply", apply):
        yield rows


def small_learn(data, **options):
    return recil.learn(data, **SMALL | {"effort": None if "method" in options else "low"} | options)
