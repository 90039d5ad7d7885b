"""The second network, which the model asks about the photos that the first one doubts."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import recil
from recil.classifier.cascade import Cascade, Weighing
from recil.classifier.recipe import recipe_for
from recil.config.presets import SECOND_OPINIONS
from recil.config.resolve import resolve_learning
from recil.inference.candidate import noise_like
from recil.models.onnx_runner import Model, open_session
from recil.models.pooling import box_around, cut_out, photo_mask
from recil.models.whitened_head import ClassMeans, Opinion
from recil.recording.energy_of_use import _real_mix
from recil.reports.run_summary import summary_table
from tests.support.deployment import manuals_script
from tests.support.runs import own_flags, small_learn
from tests.support.station import DATA, RUN, shoot, start_classifier, update


@pytest.fixture(autouse=True)
def small_second_network(monkeypatch):
    """Only `high` asks a second network beside a backbone with random weights."""
    second_opinion = {"network": "test_vit", "size_px": 32, "percent": 30}
    monkeypatch.setitem(SECOND_OPINIONS, "high", second_opinion)


@pytest.fixture
def run(copy_of):
    return copy_of(start_classifier, photos=20, effort="high")


def many_images(count=60):
    """Return flat images of random colours, of which some lie between the parts' colours."""
    colours = np.random.default_rng(0).integers(0, 256, (count, 1, 1, 3), np.uint8)
    return np.ascontiguousarray(np.broadcast_to(colours, (count, 16, 16, 3)))


@pytest.mark.parametrize(
    ("options", "network"),
    [
        ({}, "vit_small_patch14_dinov2.lvd142m"),
        ({"effort": "low"}, None),
        ({"backbone": "resnet18"}, None),
        ({"profile": "quick"}, None),
        ({"backbone": "resnet18", "effort": "high"}, "test_vit"),
    ],
)
def test_which_settings_get_a_second_network(options, network):
    second_opinion = recipe_for(
        resolve_learning({"data": "demo", **options}).settings()
    ).second_opinion
    assert (second_opinion and second_opinion.network) == network


def test_the_verdicts_by_hand():
    """The first photo's margin is 1 of a radius of 1. The second's is 1 of 5, which is doubtful."""
    means = ClassMeans.of(np.eye(2), logit_gains=np.ones(2))
    first = np.array([[1.0, 0], [4, 3]])
    second = np.array([[0.0, 9], [0, 9]])
    verdicts = Cascade([means, means], least_margin=0.5).judge([first, second])
    assert verdicts.is_doubtful.tolist() == [False, True]
    assert verdicts.logits.tolist() == [[1, 0], [2, 6]]


def test_a_network_with_larger_scores_gets_no_larger_say():
    logits = np.column_stack([np.arange(1.0, 102), np.zeros(101)])
    first = Opinion(logits, logits, np.ones(101))
    second = Opinion(1000 * logits, logits, np.ones(101))
    weighing = Weighing.of([first, second], doubtful_percent=30)
    assert np.array(weighing.factors) == pytest.approx(np.array([[1, 1], [1e-3, 1]]) / 51)
    assert weighing.least_margin == pytest.approx(31 / 51)


@pytest.mark.parametrize("size_px", [8, 16, 40])
def test_a_box_is_cut_out_as_torch_would_resize_it(size_px):
    images = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    boxes = torch.tensor([[-4.0, 16, 2, 20]])  # rows 4 to 20, and columns 8 to 28
    expected = F.interpolate(images[..., 4:20, 8:28], size_px, mode="bilinear", antialias=True)
    inner = (..., slice(2, -2), slice(2, -2))  # at its edge, it also sees beyond the box
    torch.testing.assert_close(cut_out(images, boxes, size_px)[inner], expected[inner])


def test_a_box_lies_around_the_salient_patch_and_inside_the_photo():
    images = torch.ones(1, 3, 100, 100)
    images[:, :, :20] = images[:, :, 80:] = 0  # the padding
    weights = torch.zeros(1, 1, 10, 10)
    weights[0, 0, 2, 6] = 1  # 25 px above the middle, and 15 px to its right
    row, height, column, width = box_around(weights, photo_mask(images, padding=0))[0].tolist()
    assert (height, column, width) == (35, 15, 35)
    assert row == pytest.approx(-(60 - 35) / 2, abs=0.5)


def test_the_costs_are_those_of_the_mix_with_the_worst_case_beside_them(run):
    task = run.results.tasks[0]
    metrics = task.metrics
    assert not set(task.flags) & set(own_flags(run))
    assert metrics["model/doubtful_percent"] == pytest.approx(30, abs=2)

    alone = small_learn(DATA, effort="low", out="low").results.tasks[0].metrics
    assert "flops/inference_worst" not in alone
    share = metrics["model/doubtful_percent"] / 100
    expected = (1 - share) * alone["flops/inference"] + share * metrics["flops/inference_worst"]
    assert metrics["flops/inference"] == pytest.approx(expected, rel=0.01)
    assert (
        "30% of photos that get a second opinion"
        in dict(summary_table(run.results).rows)["At worst"]
    )


def test_a_photos_answer_does_not_depend_on_its_batch(run):
    session = open_session(RUN / "model.onnx")
    images = many_images()
    names = ["logits", "novelty", "doubtful"]
    together = session.run(names, {"pixels": images})
    singly = zip(*(session.run(names, {"pixels": image[None]}) for image in images), strict=True)
    for of_batch, rows in zip(together, singly, strict=True):
        assert of_batch == pytest.approx(np.concatenate(rows), abs=1e-4)
    assert 0 < together[2].sum() < len(images)


def test_the_manuals_script_and_openvino_give_the_same_answers(run):
    paths = [path for name in "abcde" for path in shoot(name, range(50, 56), folder="line")]
    expected = [prediction.answer for prediction in recil.predict(RUN, *paths)]
    assert "unknown" in expected
    answer = manuals_script(RUN / "model.onnx")["answer"]
    assert [answer(path) for path in paths] == expected
    in_openvino = recil.predict(RUN, *paths, runtime="openvino")
    assert [prediction.answer for prediction in in_openvino] == expected


def test_an_update_gives_the_model_of_a_fresh_run(run):
    shoot("d", range(10))
    Path(DATA, "a/a3.png").unlink()
    assert update(deleted="forget").run.results.tasks[-1].kind == "incremental"
    updated = Model(RUN / "model.onnx")
    fresh = Model(small_learn(DATA, effort="high", out="fresh").folder / "model.onnx")
    for image in many_images():
        assert np.array_equal(updated.logits(image), fresh.logits(image))
    assert updated.threshold == fresh.threshold


def test_explain_shows_the_answer_of_the_whole_model(run):
    paths = [path for name in "def" for path in shoot(name, [0], folder="line")]
    explained = recil.explain(RUN, *paths).photos
    expected = [prediction.top[0].name for prediction in recil.predict(RUN, *paths)]
    assert [photo.maps[0].name for photo in explained] == expected


def test_the_energy_of_use_is_metered_on_the_real_share_of_doubtful_photos(monkeypatch):
    shares = []

    def note_share(recorder, inputs):
        model = Model(RUN / "model.onnx")
        mix = _real_mix(inputs, recorder.run, model)
        assert model.judge(noise_like(mix[0][1])).is_doubtful
        shares.append(np.mean([model.judge(pixels).is_doubtful for _, pixels in mix]))

    monkeypatch.setattr("recil.classifier.pipeline.measure_inference", note_share)
    start_classifier(photos=20, effort="high")
    assert shares == [pytest.approx(0.3, abs=0.03)]


def test_the_first_network_can_be_quantised_too():
    run = start_classifier(photos=20, effort="high", deploy_precision="int8")
    task = run.results.tasks[0]
    assert task.precision == "int8"
    assert not set(task.flags) & set(own_flags(run))
    assert task.metrics["accuracy/top1"] == 100


def test_numpy_uses_the_values_that_the_file_has_in_half_precision():
    offsets = np.random.default_rng(0).normal(size=(50, 30)).astype(np.float32)
    directions = ClassMeans.of(offsets, np.ones(50)).directions
    assert directions == pytest.approx(directions.astype(np.float16).astype(np.float32), abs=1e-7)
    assert directions == pytest.approx(offsets / np.linalg.norm(offsets, axis=1)[:, None], rel=5e-4)
