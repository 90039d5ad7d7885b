"""--deploy-precision: the recorded figures are those of the file, in whichever precision it is."""

import json
from unittest.mock import Mock, patch

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import recil
from recil.data.decoding import Framing, decode
from recil.experiments.scorer import MethodScorer
from recil.inference import precision as precisions
from recil.models.graph import Graph
from recil.models.int8_layer import Int8Layer
from recil.models.onnx_runner import Model, open_session
from recil.training.checkpoint import Checkpoint
from tests.support.photos import write_scene
from tests.support.runs import interrupted_run, own_flags, series, small_run
from tests.support.station import DATA, RUN, answers, shoot, update
from tests.support.weights import save_dinov2

OWN = {"ranpac": {"method_settings": "random_features=300"}}


@pytest.fixture(scope="module")
def scenes(session_folder):
    """Classes that differ so little that many answers are close calls."""
    root = session_folder / "scenes"
    for seed in range(90):
        write_scene(
            root / ("train" if seed < 45 else "val") / "abc"[seed % 3] / f"{seed}.png", seed
        )
    return root


def operations(run):
    return {node.op_type for node in onnx.load(run.folder / "model.onnx").graph.node}


def operations_as_run(run):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "as-run.onnx", 4
    onnxruntime.InferenceSession(run.folder / "model.onnx", options)
    return {node.op_type for node in onnx.load("as-run.onnx").graph.node}


def squares(paths):
    return np.stack([np.asarray(decode(path.open("rb"), Framing(16)).square) for path in paths])


def logits(run, paths):
    return open_session(run.folder / "model.onnx").run(["logits"], {"pixels": squares(paths)})[0]


def as_fast_as(speed_up):
    return patch.object(Graph, "speed_up_over", lambda *_: speed_up)


@pytest.mark.parametrize("method", ["layer-lda", "ranpac", "der"])
def test_an_int8_runs_answers_are_those_of_its_file(scenes, method):
    options = {"method": method, "deploy_precision": "int8", "unknown": True, **OWN.get(method, {})}
    run = small_run(scenes, [2, 1], **options)
    assert "QLinearConv" in (as_run := operations_as_run(run))
    assert "Conv" not in as_run
    assert ([task.precision for task in run.results.tasks], own_flags(run)) == (["int8"] * 2, [])
    scorecard = recil.evaluate(run.folder, scenes / "val")
    assert scorecard.accuracy == pytest.approx(series(run, "accuracy/top1")[-1])
    assert scorecard.known_refused == pytest.approx(series(run, "unknown/known_refused")[-1])
    pairs = recil.explain(run.folder, count=1).confusions
    mistakes = sum(pair.first_as_second + pair.second_as_first for pair in pairs)
    assert mistakes == round(45 * (1 - scorecard.accuracy / 100))
    paths = sorted(scenes.glob("val/*/*"))
    one_by_one = np.concatenate([logits(run, [path]) for path in paths])
    np.testing.assert_allclose(logits(run, paths), one_by_one, atol=1e-4)


@pytest.mark.parametrize("precision", ["int8", "auto"])
def test_a_closed_form_head_is_fitted_to_the_int8_features(scenes, precision):
    with as_fast_as(2), patch.object(MethodScorer, "accuracy", return_value=50):
        run = small_run(scenes, [2, 1], method="simplecil", deploy_precision=precision)
    stored = Checkpoint.load(run.folder / run.results.checkpoint)
    images = (squares(sorted(scenes.glob("train/c/*"))) / 255 - (0.485, 0.456, 0.406)) / (
        0.229,
        0.224,
        0.225,
    )
    inputs = {"images": images.transpose(0, 3, 1, 2).astype(np.float32)}
    mean = open_session(stored.int8_extractor).run(["pooled"], inputs)[0].mean(0)
    fitted = stored.state["head.means"][2]
    np.testing.assert_allclose(fitted, mean / np.linalg.norm(mean), atol=2e-5)


@pytest.mark.parametrize(
    ("speed_up", "accuracies", "chosen"),
    [
        (2, [80, 79.1], "int8"),
        (2, [80, 79], "fp32"),
        (2, [70, 80], "int8"),
        (1.05, [80, 80], "fp32"),
    ],
)
def test_auto_keeps_int8_only_if_it_is_faster_and_loses_under_a_point(speed_up, accuracies, chosen):
    int8 = Mock(speed_up_over=lambda *_: speed_up)
    with patch("recil.models.quantise.quantised", return_value=int8):
        found = precisions.in_the_better(Mock(), None, lambda graph: accuracies[graph is int8])
    assert found.int8 is (int8 if chosen == "int8" else None)


@pytest.mark.parametrize(
    ("speed_up", "said"),
    [
        (0.8, "int8 is 0.8 times as fast as fp32 here, so the model is in fp32."),
        (
            3,
            "and loses 0.0 points on validation, so the model is in int8",
        ),
    ],
)
def test_auto_says_what_it_found(photos, logged, speed_up, said):
    with as_fast_as(speed_up):
        run = small_run(photos, [3], method="layer-lda", deploy_precision="auto")
    assert said in logged()
    assert ("QuantizeLinear" in operations(run)) == (speed_up > 1)


@pytest.mark.parametrize(("method", "precision"), [("ranpac", "auto"), ("layer-lda", "int8")])
def test_an_int8_model_is_the_same_after_a_resume_and_after_a_repair(photos, method, precision):
    options = {"method": method, "deploy_precision": precision, **OWN.get(method, {})}
    paths = sorted(photos.glob("*/0.png"))
    with as_fast_as(2):
        expected = logits(small_run(photos, [2, 2], **options), paths)
        run = recil.resume(interrupted_run(photos, [2, 2], at_task=1, **options).folder)
    assert run.results.tasks[-1].precision == "int8"
    np.testing.assert_array_equal(logits(run, paths), expected)
    (run.folder / "model.onnx").write_text("damaged")
    np.testing.assert_array_equal(logits(recil.resume(run.folder), paths), expected)


@pytest.mark.parametrize(("method", "is_joint"), [("layer-lda", True), ("replay", False)])
def test_an_update_changes_the_precision_and_an_undo_takes_that_back(method, is_joint):
    for name in "ab":
        shoot(name, range(10))
    small_run(DATA, [2], method=method, out=RUN)
    done = update(deploy_precision="int8")
    assert (done.is_joint, "QuantizeLinear" in operations(done.run)) == (is_joint, True)
    assert answers(DATA / "b") == ["b"] * 10
    assert not update().has_task
    assert "QuantizeLinear" not in operations(update(undo=True).run)
    assert json.loads((RUN / "results.json").read_text())["settings"]["deploy_precision"] == "fp32"


def test_a_model_that_cannot_be_quantised_is_deployed_in_fp32_and_flagged(photos):
    with patch("recil.models.quantise.quantize_static", side_effect=ValueError("No such op")):
        run = small_run(photos, [2, 1], method="layer-lda", deploy_precision="int8")
    assert "cannot be quantised: No such op" in own_flags(run)[0]
    assert [task.precision for task in run.results.tasks] == ["fp32"] * 2
    assert Model(run.folder / "model.onnx").classes == list("abc")
    assert "try --joint-update now" in own_flags(recil.update(run.folder, settle_seconds=0).run)[-1]
    assert recil.update(run.folder, joint_update="now").run.results.tasks[-1].precision == "int8"


def test_a_transformer_is_quantised_and_resamples_no_positions_for_each_photo(photos, tmp_path):
    save_dinov2(tmp_path / "weights")
    run = small_run(photos, [3], method="layer-lda", backbone="./weights", deploy_precision="int8")
    assert (own_flags(run), series(run, "accuracy/top1")) == ([], [100])
    assert "Resize" not in operations_as_run(run)


def test_the_int8_layer_is_close_to_the_product_whatever_a_rows_scale():
    torch.manual_seed(0)
    weight, rows = torch.randn(200, 64), torch.randn(3, 64) * torch.tensor([[1e-3], [1], [1e3]])
    errors = (Int8Layer(weight)(rows) - rows @ weight.T).norm(dim=1) / (rows @ weight.T).norm(dim=1)
    assert 0.005 < errors.min() < errors.max() < 0.03
