"""A logged model's figures, against counts that were worked out by hand."""

import random
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import recil
from recil.models.tracing import trace
from recil.tracker.logged_model import store_model

IMAGES = torch.rand(5, 3, 8, 8, generator=torch.Generator().manual_seed(0))
# The convolution has 4 × 6 × 6 outputs of 27 products each, and the head 144 × 2 products.
FLOPS = 2 * (4 * 6 * 6 * 27 + 144 * 2)
PARAMETERS = (4 * 27 + 4) + 2 * 4 + (144 * 2 + 2)
FILE = Path("task.onnx")


class Network(nn.Module):
    """It answers as PyCIL's networks do, and draws random numbers even in eval mode."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
        self.head = nn.Linear(144, 2)

    def forward(self, images):
        torch.rand(1), random.random(), np.random.rand()
        self.features = self.backbone(images).view(len(images), -1)
        return {"features": self.features, "logits": self.head(self.features)}


class Batchwise(Network):
    def forward(self, images):
        return self.head(self.backbone(images).flatten(1))


def random_states():
    return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()


def test_a_module_is_measured_and_left_as_it_was():
    network = Network()
    network(IMAGES)["logits"].sum().backward()
    weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    gradient = network.head.weight.grad.clone()
    states = random_states()
    numpy_position = np.random.get_state()[2]

    with recil.track("mine", out="run", meter="none") as run:
        for example in (IMAGES, None):
            with run.task(2):
                pass
            run.log(model=network, example=example)

    for task in run.results.tasks:
        assert task.metrics["model/params"] == PARAMETERS
        assert task.metrics["flops/inference"] == FLOPS
        assert task.metrics["model/onnx_mb"] == Path("run/model.onnx").stat().st_size / 1e6
    assert run.results.deployed == 1
    assert random_states() == states
    assert np.random.get_state()[2] == numpy_position
    assert all(module.training for module in network.modules())
    assert torch.equal(network.head.weight.grad, gradient)
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)
    with pytest.raises(recil.InputError, match="trained by your own code"):
        recil.Predictor("run")


@pytest.mark.parametrize("wrap", [lambda network: network, nn.DataParallel, torch.compile])
def test_the_file_gives_the_modules_logits_for_any_batch(wrap):
    network = Batchwise().eval()
    metrics, flags = store_model(wrap(network), IMAGES, FILE)
    (logits,) = onnxruntime.InferenceSession(FILE).run(None, {"images": IMAGES.numpy()})
    assert flags == []
    assert metrics["flops/inference"] == FLOPS
    assert logits == pytest.approx(network(IMAGES).detach().numpy(), abs=1e-5)


def test_attention_is_counted():
    layer = nn.TransformerEncoderLayer(8, nhead=2, dim_feedforward=16, batch_first=True)
    metrics, flags = store_model(layer, torch.rand(1, 5, 8), FILE)
    projections = 5 * 8 * 8 * 4
    attention = 2 * 5 * 5 * 8
    feed_forward = 5 * 8 * 16 * 2
    assert flags == []
    assert metrics["flops/inference"] == 2 * (projections + attention + feed_forward)


def test_an_onnx_file_is_copied_with_the_weights_that_lie_beside_it():
    model = trace(Batchwise(), {"images": IMAGES}, ["logits"])
    onnx.save(model, "mine.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    metrics, flags = store_model("mine.onnx", None, FILE)
    Path("weights").unlink()

    assert flags == []
    assert metrics["flops/inference"] == FLOPS
    assert metrics["model/params"] == PARAMETERS - 2 * 4  # the normalisation is folded in
    assert onnxruntime.InferenceSession(FILE).get_outputs()[0].name == "logits"


def test_flops_that_cannot_be_counted_are_left_out():
    metrics, _ = store_model(nn.LSTM(4, 4, batch_first=True), torch.rand(1, 3, 4), FILE)
    assert "model/onnx_mb" in metrics
    assert "flops/inference" not in metrics


@pytest.mark.parametrize(
    ("model", "example", "flag"),
    [
        (Network(), None, "no `example`"),
        (Network(), torch.rand(1, 1, 8, 8), "could not be exported"),
        ("missing.onnx", None, "could not be exported"),
    ],
)
def test_a_failed_export_is_a_flag(model, example, flag, capfd):
    metrics, (given_flag,) = store_model(model, example, FILE)
    assert flag in given_flag
    assert "model/onnx_mb" not in metrics
    assert not FILE.exists()
    assert capfd.readouterr().out == ""
