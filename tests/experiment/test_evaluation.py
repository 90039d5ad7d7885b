import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from torch import nn

from recil.data.image_set import ImageSet
from recil.experiment.evaluation import evaluate
from recil.models.backbone import Backbone, Classifier, Features
from recil.models.normalise import Normalise
from recil.training.loader import ImageLoader
from tests.support.learning import new_method

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


class Colour(Backbone):
    def forward(self, images):
        return Features(images.mean((2, 3)), [])


def loader(*rows):
    colours, labels, contexts = map(np.array, zip(*rows, strict=True))
    images = ImageSet(
        colours.astype(np.uint8)[:, None, None], np.arange(len(rows)), labels, contexts
    )
    return ImageLoader(images, Normalise((0, 0, 0), (1, 1, 1)), torch.device("cpu"))


def accuracies(metrics):
    return {key: value for key, value in metrics.items() if key.startswith("accuracy/")}


def test_accuracies_by_hand():
    method = new_method("podnet")
    method.network = Classifier(Colour(), nn.Identity())  # it answers 0 to red, 1 to green, ...
    method.exemplars = list(torch.arange(3).split(1))
    train = loader((GREEN, 0, ""), (RED, 1, ""), (BLUE, 2, ""))  # ... and the means differ
    val = loader(
        (RED, 0, "lab"),
        (RED, 0, "line"),
        (GREEN, 0, "line"),
        (GREEN, 1, ""),
        (RED, 2, "lab"),
        (BLUE, 2, "lab"),
        (RED, 3, "yard"),  # not learned yet
    )
    tasks = [range(1), range(1, 2), range(2, 3)]
    metrics, by_task, *_ = evaluate(method, tasks, train, val, np.arange(7))
    assert [metrics[f"photos/{name}"] for name in ("top1", "old", "new", "context/lab")] == [
        6,
        4,
        2,
        3,
    ]
    wilson = binomtest(4, 6).proportion_ci(method="wilson")
    interval = metrics["interval_low/top1"], metrics["interval_high/top1"]
    assert interval == pytest.approx((100 * wilson.low, 100 * wilson.high))
    assert accuracies(metrics) == pytest.approx(
        {
            "accuracy/top1": 400 / 6,
            "accuracy/old": 75,
            "accuracy/new": 50,
            "accuracy/context/lab": 200 / 3,
            "accuracy/context/line": 50,
            "accuracy/nme": 200 / 6,
        }
    )
    assert by_task == pytest.approx([200 / 3, 100, 50])

    without_class_1 = loader((RED, 0, "lab"), (RED, 2, "lab"), (BLUE, 2, "lab"))
    tasks = [range(2), range(2, 3)]
    metrics, by_task, *_ = evaluate(method, tasks, train, without_class_1, np.arange(3))
    assert accuracies(metrics) == pytest.approx({"accuracy/new": 50, "accuracy/partial": 200 / 3})
    assert by_task == [None, 50]


class Contrary(Classifier):
    def forward(self, images):
        output = super().forward(images)
        return output._replace(logits=output.logits.roll(1, 1))


@pytest.mark.parametrize("name", ["replay", "simplecil"])
def test_a_network_is_scored_by_its_own_forward_as_it_is_exported(name):
    method, photos = new_method(name), loader((RED, 1, ""), (GREEN, 2, ""), (BLUE, 0, ""))
    method.network = Contrary(Colour(), nn.Identity())
    method.also_evaluated = lambda: {"twin": method.network}
    metrics = evaluate(method, [range(3)], photos, photos, np.arange(3)).metrics
    assert metrics["accuracy/top1"] == metrics["accuracy/twin"] == 100
