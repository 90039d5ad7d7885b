"""A task's accuracies and its temperature, from made-up logits."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

from recil.config.resolve import resolve_settings
from recil.data.catalog import Catalog
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.source import NoSource
from recil.inference.assessment import assess
from recil.inference.calibration import fit_temperature
from recil.inference.candidate import Candidate
from recil.inference.precision import in_fp32
from recil.inference.scored_photos import ModelOutputs, ScoredPhotos
from recil.runs.folder import Run
from tests.support.results import made_up_results

CLASSES = ["a", "b", "c"]


def logits_for(answers):
    return np.eye(len(CLASSES))[[CLASSES.index(answer) for answer in answers]]


def assess_last_task(truths, answers, contexts, increments, other_logits=None):
    """`truths`, `answers` and `contexts` have one entry for each validation photo."""
    photos = [
        Photo(str(index), truth, context, "val")
        for index, (truth, context) in enumerate(zip(truths, contexts, strict=True))
    ]
    scored = ScoredPhotos(photos, rows={}, bursts=range(len(photos)))
    candidate = Candidate(
        parts="not exported",
        precision=in_fp32(),
        validated=ModelOutputs(scored, logits_for(answers)),
        tested=None,
        for_threshold=None,
        check=(),
        one_session=(),
        other_logits=other_logits or {},
    )
    catalog = Catalog(NoSource(), CLASSES, increments, [], photos)
    inputs = Inputs(resolve_settings("custom", {"bit_depth": 8}), catalog, {})
    run = Run(Path(), made_up_results([1], [1]))
    return assess(candidate, inputs, run, number=len(increments) - 1, is_joint=False).result


def accuracies_in(metrics):
    return {key: value for key, value in metrics.items() if key.startswith("accuracy/")}


def test_accuracies_by_hand():
    result = assess_last_task(
        truths="aaabcc",
        answers="aabbac",
        contexts=["lab", "line", "line", None, "lab", "lab"],
        increments=[1, 1, 1],
        other_logits={"accuracy/nme": logits_for("bbaabc")},
    )
    metrics = result.metrics
    assert accuracies_in(metrics) == pytest.approx(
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

    counts = {name: metrics[f"photos/{name}"] for name in ("top1", "old", "new", "context/lab")}
    assert counts == {"top1": 6, "old": 4, "new": 2, "context/lab": 3}
    wilson = binomtest(4, 6).proportion_ci(method="wilson")
    assert metrics["interval_low/top1"] == pytest.approx(100 * wilson.low)
    assert metrics["interval_high/top1"] == pytest.approx(100 * wilson.high)


def test_without_photos_of_one_class_only_a_partial_accuracy_is_known():
    result = assess_last_task(truths="acc", answers="aac", contexts=["lab"] * 3, increments=[2, 1])
    expected = {"accuracy/new": 50, "accuracy/partial": 200 / 3}
    assert accuracies_in(result.metrics) == pytest.approx(expected)
    assert result.accuracy_by_task == [None, 50]


@pytest.mark.parametrize("scale", [0.02, 1, 30])
def test_the_temperature_that_drew_the_labels_is_found(scale):
    rng = np.random.default_rng(1)
    logits = rng.normal(0, 2, (5000, 6))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)  # a draw from their softmax
    assert fit_temperature(scale * logits, labels) == pytest.approx(scale, rel=0.05)


def test_few_right_answers_do_not_make_a_model_certain():
    logits = np.array([[1.0, 0.0]] * 9)
    temperature = fit_temperature(logits, labels=np.zeros(9, int))
    assert softmax(logits[0] / temperature)[0] == pytest.approx(9.5 / 10, abs=1e-4)


def test_a_single_class_has_a_temperature_of_1():
    assert fit_temperature(np.ones((3, 1)), labels=np.zeros(3, int)) == 1
