"""A method and a loader, without a run around them."""

import numpy as np
import torch

from recil.data.image_set import ImageSet
from recil.learning.exemplars import Budget
from recil.models.backbone import IMAGENET_MEAN, IMAGENET_STD
from recil.models.normalise import Normalise
from recil.models.resnet import tiny
from recil.training.engine import Engine, TrainingSetup
from recil.training.execute import run_plan
from recil.training.frozen_cache import FrozenCache
from recil.training.loader import ImageLoader
from recil.training.method_lookup import find_method

ONE_EPOCH = TrainingSetup(batch_size=4, lr=0.05, epoch_scale=1e-6, augment="flip")
FAST = Engine(is_fast=True, cache_bytes=1e9)
TRANSFORMER_METHODS = ("l2p", "ease", "inflora")
TWO_EACH = Budget(per_class=2)


class CountingProgress:
    """Stands in for a progress bar, and counts the images that are trained on."""

    images = 0

    def describe(self, activity):
        pass

    def advance(self, images):
        self.images += images


def loader_of(pixels, labels):
    rows = np.arange(len(labels))
    contexts = np.full(len(labels), "")
    images = ImageSet(pixels, rows, labels, contexts)
    return ImageLoader(images, Normalise(IMAGENET_MEAN, IMAGENET_STD), torch.device("cpu"))


def noise_loader(image_counts, size_px=16):
    """Return a loader of random images, with `image_counts` of each class."""
    labels = np.repeat(np.arange(len(image_counts)), image_counts)
    shape = (len(labels), size_px, size_px, 3)
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    return loader_of(pixels, labels)


def tiny_vit():
    """Return a transformer of 4 blocks and 16 channels, for 4 patches of 8 px."""
    from recil.models.timm_backbone import TimmBackbone  # timm takes seconds to import

    sizes = {"img_size": 16, "patch_size": 8, "embed_dim": 16, "depth": 4}
    return TimmBackbone("test_vit", pretrained=False, size_px=16, **sizes)


def new_method(name, budget=TWO_EACH, backbone=None, **changes):
    """Return a seeded method. `backbone` builds its backbone, and `changes` are its settings."""
    backbone = backbone or (tiny_vit if name in TRANSFORMER_METHODS else tiny)
    torch.manual_seed(0)
    method_type = find_method(name)
    settings = method_type.Settings.with_changes(changes)
    return method_type(settings, backbone(), budget)


def learn(method, task, training=ONE_EPOCH):
    """Learn `task` from random images, and return how many images were trained on."""
    loader = noise_loader(task.image_counts)
    progress = CountingProgress()
    run_plan(method, task, training, loader, FrozenCache(training, loader), progress)
    return progress.images


def snapshot(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(before, module):
    """Return the names of the weights and statistics that differ from the snapshot `before`."""
    after = module.state_dict()
    return {name for name, tensor in before.items() if not torch.equal(tensor, after[name])}
