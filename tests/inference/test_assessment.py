from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import binomtest
from torch import nn

from recil.config.resolve import resolve_settings
from recil.data.catalog import Catalog
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.source import NoSource
from recil.inference.assessment import Candidate, assess
from recil.inference.calibration import fit_temperature
from recil.inference.extractor import Extractor
from recil.inference.precision import in_fp32
from recil.inference.scored_photos import ModelOutputs, ScoredPhotos
from recil.models.backbone import Backbone, Classifier, Features
from recil.runs.folder import Run
from tests.support.results import made_up


def assessed(rows, increments, **others):
    """Each row is a photo's class, its answer and its context."""
    photos = [Photo(str(at), truth, context, "val") for at, (truth, _, context) in enumerate(rows)]

    def logits(answers):
        return np.eye(3)[["abc".index(one) for one in answers]]

    readings = ModelOutputs(
        ScoredPhotos(photos, {}, range(len(rows))), logits(row[1] for row in rows)
    )
    others = {f"accuracy/{name}": logits(answers) for name, answers in others.items()}
    candidate = Candidate("not exported", in_fp32(), readings, None, None, (), (), others)
    catalog = Catalog(NoSource(), list("abc"), increments, [], photos)
    inputs = Inputs(resolve_settings("custom", {"bit_depth": 8}), catalog, {})
    run = Run(Path(), made_up([1], [1]))
    return assess(candidate, inputs, run, len(increments) - 1, is_joint=False).result


def accuracies(metrics):
    return {key: value for key, value in metrics.items() if key.startswith("accuracy/")}


def test_accuracies_by_hand():
    contexts = ["lab", "line", "line", None, "lab", "lab"]
    rows = [*zip("aaabcc", "aabbac", contexts, strict=True)]
    result = assessed(rows, [1, 1, 1], nme="bbaabc")
    metrics = result.metrics
    counts = {name: metrics[f"photos/{name}"] for name in ("top1", "old", "new", "context/lab")}
    assert counts == {"top1": 6, "old": 4, "new": 2, "context/lab": 3}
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
    assert result.accuracy_by_task == pytest.approx([200 / 3, 100, 50])


def test_without_a_classs_photos_only_a_partial_accuracy_is_known():
    result = assessed([*zip("acc", "aac", ["lab"] * 3, strict=True)], [2, 1])
    metrics = result.metrics
    assert accuracies(metrics) == pytest.approx({"accuracy/new": 50, "accuracy/partial": 200 / 3})
    assert result.accuracy_by_task == [None, 50]


class Colour(Backbone):
    def forward(self, images):
        return Features(images.mean((2, 3)), [])


class Contrary(Classifier):
    def forward(self, images):
        output = super().forward(images)
        return output._replace(logits=output.logits.roll(1, 1))


def test_a_network_is_scored_by_its_own_forward_as_it_is_exported():
    extractor = Extractor(Contrary(Colour(), nn.Identity()))
    logits = extractor.reading(extractor(torch.eye(3)[:, :, None, None])).logits
    assert logits.argmax(1).tolist() == [1, 2, 0]


@pytest.mark.parametrize("scale", [0.02, 1, 30])
def test_the_temperature_that_drew_the_labels_is_found(scale):
    dice = np.random.default_rng(1)
    logits = dice.normal(0, 2, (5000, 6))
    labels = (logits + dice.gumbel(size=logits.shape)).argmax(1)  # a draw from their softmax
    assert fit_temperature(scale * logits, labels) == pytest.approx(scale, rel=0.05)


def test_few_right_answers_do_not_make_a_model_certain():
    logits = np.array([[1.0, 0.0]] * 9)
    temperature = fit_temperature(logits, np.zeros(9, int))
    assert softmax(logits[0] / temperature)[0] == pytest.approx(9.5 / 10, abs=1e-4)
    assert fit_temperature(np.ones((3, 1)), np.zeros(3, int)) == 1
