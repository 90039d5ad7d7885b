"""Each gradient method learns, and keeps, classes of striped images."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from recil.config.presets import BUILT_IN_METHODS
from recil.learning import Task
from recil.learning.exemplars import Budget
from recil.models.resnet import tiny
from recil.training.engine import TrainingSetup
from recil.training.execute import learn_task
from recil.training.frozen_cache import FrozenCache
from recil.training.method_lookup import find_method
from tests.support.learning import FAST, Tally, loader_of

GRADIENT_METHODS = [name for name in BUILT_IN_METHODS if find_method(name).trains_backbone]
PHOTOS = 24
FROM_SCRATCH = TrainingSetup(batch_size=16, lr=0.05, epoch_scale=0.06, augment="none", engine=FAST)
PRACTICAL = TrainingSetup(batch_size=16, lr=0.01, epoch_scale=0.1, augment="none", engine=FAST)


def stripes(angles_deg, seed):
    """A class is an angle. The phase and the colour are random, so no pixel tells it."""
    dice, labels = np.random.default_rng(seed), np.arange(len(angles_deg)).repeat(PHOTOS)
    angles = np.radians(angles_deg)[labels, None, None]
    y, x = np.mgrid[:16, :16]
    waves = np.sin(x * np.cos(angles) + y * np.sin(angles) + dice.uniform(0, 7, angles.shape))
    pixels = 128 + waves[..., None] * dice.uniform(30, 70, (len(labels), 1, 1, 3))
    return loader_of(
        (pixels + dice.normal(0, 15, pixels.shape)).clip(0, 255).astype(np.uint8), labels
    )


def learned(kind, settings, backbone, training, angles_deg, tasks):
    """Return the method, and each task's accuracies."""
    torch.manual_seed(0)
    train, val, accuracies = stripes(angles_deg, seed=1), stripes(angles_deg, seed=2), []
    for labels in tasks:
        task = Task(0 if kind.always_joint else labels.start, (PHOTOS,) * labels.stop)
        if task.is_joint:
            method, frozen = kind(settings, backbone, Budget(12)), FrozenCache(training, train)
        learn_task(method, task, training, train, frozen, Tally())
        with torch.no_grad():
            logits = method.eval().network(val.images(torch.arange(PHOTOS * labels.stop))).logits
        hits = 100 * (logits.argmax(1).numpy() == val.image_set.labels[: len(logits)])
        old, new = np.split(hits, [PHOTOS * labels.start])
        accuracies.append({"old": old.mean() if len(old) else None, "new": new.mean()})
    return method, accuracies


def untrained():
    torch.manual_seed(0)
    return tiny()


@cache
def pretrained():
    """It has learned other angles than those that the methods meet."""
    joint, angles_deg = find_method("joint"), range(10, 180, 20)
    method, _ = learned(joint, joint.Settings(), untrained(), FROM_SCRATCH, angles_deg, [range(9)])
    method.network.backbone.pretrained = True
    return method.network.backbone


@pytest.mark.parametrize("name", GRADIENT_METHODS)
@pytest.mark.parametrize(
    ("defaults", "backbone", "training"),
    [("Settings", untrained, FROM_SCRATCH), ("Practical", pretrained, PRACTICAL)],
    ids=["from scratch", "practical"],
)
def test_floors(name, defaults, backbone, training):
    kind, tasks = find_method(name), [range(3), range(3, 5)]
    settings = getattr(kind, defaults)()
    if (name, defaults) == ("pod-aanet", "Settings"):  # its residual branches start at zero
        training = replace(training, lr=0.1, epoch_scale=0.2)
    _, (first, last) = learned(kind, settings, backbone(), training, [0, 72, 144, 36, 108], tasks)
    assert first["new"] >= 90
    if name == "finetune":  # the lower bound keeps either the old classes or the new ones
        assert max(last["new"], last["old"]) >= 70
    else:
        assert min(last["new"], last["old"]) >= 70
