"""A class of 5 photos beside classes of 200."""

import pytest
import torch

from recil.experiments.flop_count import count_task_flops
from recil.learning import ClassFeatures, Task
from recil.models.backbone import Backbone, Features
from tests.support.learning import new_method, noise_loader

WIDTH = 100
COUNTS = (200,) * 5 + (5,) * 5
FIRST_SMALL_LABEL = 5


class PlaceholderBackbone(Backbone):
    """It only sets the width. The tests supply the features themselves."""

    width = WIDTH

    def forward(self, images):
        blank = images.new_zeros(len(images), WIDTH, 1, 1)
        return Features(blank.flatten(1), [blank])


@torch.no_grad()
def share_of_small_classes(name, **changes):
    """Return how often the small classes are predicted, relative to how often they occur.

    The test photos are 200 new ones of every class.
    """
    method = new_method(name, backbone=PlaceholderBackbone, **changes)
    means = 0.4 * torch.randn(len(COUNTS), WIDTH)
    task = Task(0, COUNTS)
    method.grow(task)
    (fitting,) = method.plan(task)
    classes = [
        ClassFeatures(ids=None, pooled=mean + torch.randn(count, WIDTH))
        for mean, count in zip(means, COUNTS, strict=True)
    ]
    fitting.run(classes)

    test_features = means.repeat(200, 1) + torch.randn(2000, WIDTH)
    predicted = method.network.head(test_features).argmax(1)
    return (predicted >= FIRST_SMALL_LABEL).sum().item() / 1000


def test_layer_lda_gives_them_their_share():
    assert share_of_small_classes("layer-lda") == pytest.approx(1, abs=0.15)


def test_ranpac_gives_them_about_their_share_once_it_is_balanced():
    assert share_of_small_classes("ranpac", random_features=500) < 0.1
    assert 0.7 < share_of_small_classes("ranpac", random_features=500, balanced=True) < 1.3


def test_adding_one_costs_layer_lda_the_same_after_ten_times_the_photos():
    def flops(old_classes):
        method = new_method("layer-lda")
        counts = (200,) * old_classes
        method.grow(Task(0, counts))
        loader = noise_loader((1,) * (old_classes + 1))
        (cost,) = count_task_flops(method, Task(old_classes, (*counts, 5)), loader)
        return 5 * cost.flops_per_image + cost.other_flops

    assert flops(5) < flops(50) < 2 * flops(5)
