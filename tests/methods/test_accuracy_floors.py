"""Each gradient method learns, and keeps, classes of striped images."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from recil.config.presets import BUILT_IN_METHODS, PRETRAINED_METHODS
from recil.learning import Task
from recil.learning.exemplars import Budget
from recil.models.resnet import tiny
from recil.training.engine import TrainingSetup
from recil.training.execute import run_plan
from recil.training.frozen_cache import FrozenCache
from recil.training.method_lookup import find_method
from tests.support.learning import FAST, CountingProgress, loader_of

GRADIENT_METHODS = [name for name in BUILT_IN_METHODS if name not in PRETRAINED_METHODS]
PHOTOS_PER_CLASS = 24
SIZE_PX = 16
FROM_SCRATCH = TrainingSetup(batch_size=16, lr=0.05, epoch_scale=0.06, augment="none", engine=FAST)
PRACTICAL = TrainingSetup(batch_size=16, lr=0.01, epoch_scale=0.1, augment="none", engine=FAST)
ANGLES_DEG = [0, 72, 144, 36, 108]
LABELS_BY_TASK = [range(3), range(3, 5)]


def stripes(angles_deg, seed):
    """Return a loader with one class per angle. Phase and colour are random, and tell nothing."""
    rng = np.random.default_rng(seed)
    labels = np.arange(len(angles_deg)).repeat(PHOTOS_PER_CLASS)
    angles = np.radians(angles_deg)[labels, None, None]
    phases = rng.uniform(0, 7, angles.shape)
    colours = rng.uniform(30, 70, (len(labels), 1, 1, 3))

    y, x = np.mgrid[:SIZE_PX, :SIZE_PX]
    waves = np.sin(x * np.cos(angles) + y * np.sin(angles) + phases)
    pixels = 128 + waves[..., None] * colours
    pixels += rng.normal(0, 15, pixels.shape)
    return loader_of(pixels.clip(0, 255).astype(np.uint8), labels)


def learn_tasks(method_type, settings, backbone, training, loader, labels_by_task):
    """Yield the method after each task."""
    torch.manual_seed(0)
    for labels in labels_by_task:
        old_classes = 0 if method_type.always_joint else labels.start
        task = Task(old_classes, (PHOTOS_PER_CLASS,) * labels.stop)
        if task.is_joint:
            method = method_type(settings, backbone, Budget(per_class=12))
            cache = FrozenCache(training, loader, method.early_stages)
        run_plan(method, task, training, loader, cache, CountingProgress())
        yield method


@torch.no_grad()
def accuracy(method, loader, labels):
    """Return the percentage of the images of `labels` that the method classifies correctly."""
    ids = loader.ids_of(labels)
    logits = method.eval().network(loader.images(ids)).logits
    return 100 * (logits.argmax(1) == loader.labels(ids)).float().mean().item()


def untrained():
    torch.manual_seed(0)
    return tiny()


@pytest.fixture(scope="module")
def pretrained():
    """A backbone that has learned other angles than those that the methods meet."""
    joint = find_method("joint")
    loader = stripes(range(10, 180, 20), seed=1)
    (method,) = learn_tasks(joint, joint.Settings(), untrained(), FROM_SCRATCH, loader, [range(9)])
    method.network.backbone.pretrained = True
    return method.network.backbone


def check_floors(name, settings, backbone, training):
    train = stripes(ANGLES_DEG, seed=1)
    validation = stripes(ANGLES_DEG, seed=2)
    old_labels, new_labels = LABELS_BY_TASK
    tasks = learn_tasks(find_method(name), settings, backbone, training, train, LABELS_BY_TASK)

    method = next(tasks)
    assert accuracy(method, validation, old_labels) >= 90

    method = next(tasks)
    old_accuracy = accuracy(method, validation, old_labels)
    new_accuracy = accuracy(method, validation, new_labels)
    if name in ("finetune", "lwf", "ewc"):  # without exemplars, the old classes or the new ones win
        assert max(old_accuracy, new_accuracy) >= 70
    else:
        assert old_accuracy >= 70
        assert new_accuracy >= 70


@pytest.mark.parametrize("name", GRADIENT_METHODS)
@pytest.mark.slow
def test_from_scratch(name):
    training = FROM_SCRATCH
    if name == "pod-aanet":  # its residual branches start at zero
        training = replace(training, lr=0.1, epoch_scale=0.2)
    check_floors(name, find_method(name).Settings(), untrained(), training)


@pytest.mark.parametrize("name", GRADIENT_METHODS)
def test_with_the_practical_settings(name, pretrained):
    check_floors(name, find_method(name).Practical(), pretrained, PRACTICAL)


def test_slca_keeps_both_tasks_without_exemplars(pretrained):
    check_floors("slca", find_method("slca").Practical(), pretrained, PRACTICAL)
