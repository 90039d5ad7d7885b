"""--deploy-precision: the recorded figures are those of the file, in whichever precision it is."""

import json
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import recil
from recil.data.decoding import Framing
from recil.experiments.scorer import MethodScorer
from recil.inference.precision import choose_precision
from recil.inference.predictor import decode_file
from recil.models.backbone import IMAGENET_MEAN, IMAGENET_STD
from recil.models.graph import Graph
from recil.models.int8_layer import Int8Layer
from recil.models.onnx_runner import Model, open_session
from recil.training.checkpoint import Checkpoint
from tests.support.photos import write_scene
from tests.support.runs import interrupted_run, own_flags, series, small_run
from tests.support.station import DATA, RUN, answers, shoot, update
from tests.support.weights import save_dinov2

METHOD_OPTIONS = {
    "layer-lda": {"method": "layer-lda"},
    "ranpac": {"method": "ranpac", "method_settings": "random_features=300"},
    "der": {"method": "der"},
}
VALIDATION_SCENES = 45


@pytest.fixture(scope="module")
def scenes(session_folder):
    """Classes that differ so little that many answers are close calls."""
    root = session_folder / "scenes"
    for seed in range(2 * VALIDATION_SCENES):
        split = "train" if seed < VALIDATION_SCENES else "val"
        write_scene(root / split / "abc"[seed % 3] / f"{seed}.png", seed)
    return root


def operations_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def is_quantised(run):
    return "QuantizeLinear" in operations_in(run.folder / "model.onnx")


def optimised_operations(run):
    """Return the operations that ONNX Runtime really runs, once it has fused them."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    options.log_severity_level = 4
    onnxruntime.InferenceSession(run.folder / "model.onnx", options)
    return operations_in("optimised.onnx")


def precisions_of(run):
    return [task.precision for task in run.results.tasks]


def pixels_of(paths):
    return np.stack([np.asarray(decode_file(path, Framing(16)).square) for path in paths])


def logits_of(run, paths):
    session = open_session(run.folder / "model.onnx")
    return session.run(["logits"], {"pixels": pixels_of(paths)})[0]


def with_int8_speed_up(speed_up):
    return patch.object(Graph, "speed_up_over", lambda *_: speed_up)


@pytest.mark.parametrize("method", ["layer-lda", "ranpac", "der"])
def test_the_answers_of_an_int8_run_are_those_of_its_file(scenes, method):
    run = small_run(scenes, [2, 1], deploy_precision="int8", unknown=True, **METHOD_OPTIONS[method])
    operations = optimised_operations(run)
    assert "QLinearConv" in operations
    assert "Conv" not in operations
    assert precisions_of(run) == ["int8", "int8"]
    assert own_flags(run) == []

    scorecard = recil.evaluate(run.folder, scenes / "val")
    assert scorecard.accuracy == pytest.approx(series(run, "accuracy/top1")[-1])
    assert scorecard.known_refused == pytest.approx(series(run, "unknown/known_refused")[-1])

    confusions = recil.explain(run.folder, count=1).confusions
    mistakes = sum(pair.first_as_second + pair.second_as_first for pair in confusions)
    assert mistakes == round(VALIDATION_SCENES * (1 - scorecard.accuracy / 100))

    pixels = pixels_of(sorted(scenes.glob("val/*/*")))
    model = Model(run.folder / "model.onnx")
    (in_one_batch,) = open_session(run.folder / "model.onnx").run(["logits"], {"pixels": pixels})
    one_by_one = [model.logits(photo) for photo in pixels]
    np.testing.assert_allclose(in_one_batch, one_by_one, atol=1e-4)


@pytest.mark.parametrize("precision", ["int8", "auto"])
def test_a_closed_form_head_is_fitted_to_the_int8_features(scenes, precision):
    with with_int8_speed_up(2), patch.object(MethodScorer, "accuracy", return_value=50):
        run = small_run(scenes, [2, 1], method="simplecil", deploy_precision=precision)
    checkpoint = Checkpoint.load(run.folder / run.results.checkpoint)

    pixels = pixels_of(sorted(scenes.glob("train/c/*")))
    normalised = (pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD
    images = normalised.transpose(0, 3, 1, 2).astype(np.float32)
    (features,) = open_session(checkpoint.int8_extractor).run(["pooled"], {"images": images})
    mean = features.mean(0)
    prototype_of_c = checkpoint.state["head.means"][2]
    np.testing.assert_allclose(prototype_of_c, mean / np.linalg.norm(mean), atol=2e-5)


@pytest.mark.parametrize(
    ("speed_up", "fp32_accuracy", "int8_accuracy", "chooses_int8"),
    [(2, 80, 79.1, True), (2, 80, 79, False), (2, 70, 80, True), (1.05, 80, 80, False)],
)
def test_auto_keeps_int8_only_if_it_is_faster_and_loses_under_a_point(
    speed_up, fp32_accuracy, int8_accuracy, chooses_int8
):
    int8 = Mock(speed_up_over=lambda *_: speed_up)
    accuracies = {None: fp32_accuracy, int8: int8_accuracy}
    with patch("recil.models.quantise.quantised", return_value=int8):
        choice = choose_precision(fp32=Mock(), images=None, accuracy_with=accuracies.get)
    assert choice.int8 is (int8 if chooses_int8 else None)


@pytest.mark.parametrize(
    ("speed_up", "message"),
    [
        (0.8, "int8 is 0.8 times as fast as fp32 here, so the model is in fp32."),
        (3, "and loses 0.0 points on validation, so the model is in int8"),
    ],
)
def test_auto_says_what_it_found(photos, logged, speed_up, message):
    with with_int8_speed_up(speed_up):
        run = small_run(photos, [3], method="layer-lda", deploy_precision="auto")
    assert message in logged()
    assert is_quantised(run) == (speed_up > 1)


@pytest.mark.parametrize(("method", "precision"), [("ranpac", "auto"), ("layer-lda", "int8")])
def test_an_int8_model_is_the_same_after_a_resume_and_after_a_repair(photos, method, precision):
    options = {"deploy_precision": precision, **METHOD_OPTIONS[method]}
    paths = sorted(photos.glob("*/0.png"))
    with with_int8_speed_up(2):
        expected = logits_of(small_run(photos, [2, 2], **options), paths)
        interrupted = interrupted_run(photos, [2, 2], at_task=1, **options)
        resumed = recil.resume(interrupted.folder)
    assert precisions_of(resumed)[-1] == "int8"
    np.testing.assert_array_equal(logits_of(resumed, paths), expected)

    (resumed.folder / "model.onnx").write_text("damaged")
    repaired = recil.resume(resumed.folder)
    np.testing.assert_array_equal(logits_of(repaired, paths), expected)


@pytest.mark.parametrize(("method", "is_joint"), [("layer-lda", True), ("replay", False)])
def test_an_update_changes_the_precision_and_an_undo_takes_that_back(method, is_joint):
    shoot("a", range(10))
    shoot("b", range(10))
    small_run(DATA, [2], method=method, out=RUN)

    updated = update(deploy_precision="int8")
    assert updated.is_joint == is_joint
    assert is_quantised(updated.run)
    assert answers(DATA / "b") == ["b"] * 10
    assert not update().has_task

    assert not is_quantised(update(undo=True).run)
    assert json.loads((RUN / "results.json").read_text())["settings"]["deploy_precision"] == "fp32"


def test_a_model_that_cannot_be_quantised_is_deployed_in_fp32_and_flagged(photos):
    with patch("recil.models.quantise.quantize_static", side_effect=ValueError("No such op")):
        run = small_run(photos, [2, 1], method="layer-lda", deploy_precision="int8")
    assert "cannot be quantised: No such op" in own_flags(run)[0]
    assert precisions_of(run) == ["fp32", "fp32"]
    assert Model(run.folder / "model.onnx").classes == ["a", "b", "c"]

    run = recil.update(run.folder, settle_seconds=0).run
    assert "try --joint-update now" in own_flags(run)[-1]
    run = recil.update(run.folder, joint_update="now").run
    assert precisions_of(run)[-1] == "int8"


def test_a_transformer_is_quantised_and_resamples_no_positions_for_each_photo(photos):
    save_dinov2(Path("weights").absolute())
    run = small_run(photos, [3], method="layer-lda", backbone="./weights", deploy_precision="int8")
    assert own_flags(run) == []
    assert series(run, "accuracy/top1") == [100]
    assert "Resize" not in optimised_operations(run)


def test_the_int8_layer_is_close_to_the_product_at_any_scale_of_a_row():
    torch.manual_seed(0)
    weight = torch.randn(200, 64)
    rows = torch.randn(3, 64) * torch.tensor([[1e-3], [1], [1e3]])
    exact = rows @ weight.T
    relative_errors = (Int8Layer(weight)(rows) - exact).norm(dim=1) / exact.norm(dim=1)
    assert 0.005 < relative_errors.min() < relative_errors.max() < 0.03


def test_the_trial_of_int8_is_not_charged_to_the_classifiers_next_task(photos):
    options = {"method": "layer-lda", "effort": "low"}
    with with_int8_speed_up(2):
        tried = small_run(photos, [2, 2], deploy_precision="auto", **options)
    plain = small_run(photos, [2, 2], **options)
    assert precisions_of(tried) == ["int8", "int8"]
    assert series(tried, "flops/train") == series(plain, "flops/train")
