"""Exporting a network as one ONNX file."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from recil.inference.export import export_and_measure
from recil.inference.extractor import Extractor
from recil.models import resnet
from recil.models.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, Classifier, Features
from recil.models.normalise import Normalise

MODEL = Path("model.onnx")


def export(network, classes=("a", "b"), size_px=16):
    """Write the network to `MODEL`, and return the metrics and the flags."""
    pixels = torch.randint(0, 256, (3, size_px, size_px, 3), dtype=torch.uint8)
    images = Normalise(IMAGENET_MEAN, IMAGENET_STD)(pixels)
    logits = network.eval()(images).logits.detach()
    return export_and_measure(
        Extractor(network).parts(size_px, [[label] for label in range(len(classes))]),
        threshold=0,
        metadata={"classes": json.dumps(list(classes))},
        pixels=pixels.numpy(),
        logits=logits.numpy(),
        path=MODEL,
    )


def test_the_known_figures_of_resnet18():
    network = Classifier(resnet.resnet18(), nn.Linear(512, 1000))
    metrics, flags = export(network, [str(label) for label in range(1000)], size_px=224)
    assert metrics["flops/inference"] == 3_638_131_712
    assert metrics["model/onnx_mb"] == pytest.approx(46.7, abs=0.1)
    assert flags == []
    assert list(Path().iterdir()) == [MODEL]


def test_the_file_alone_is_enough_to_classify():
    network = Classifier(resnet.tiny(), nn.Linear(64, 2)).eval()
    export(network, ["Mutter", 'Öse "7"'])

    session = onnxruntime.InferenceSession(MODEL)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["Mutter", 'Öse "7"']
    assert json.loads(metadata["preprocessing"])["size_px"] == 16

    pixels = np.random.default_rng(0).integers(0, 256, (5, 16, 16, 3), np.uint8)
    normalised = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    images = torch.tensor(normalised).float().permute(0, 3, 1, 2)
    (logits,) = session.run(None, {"pixels": pixels})
    np.testing.assert_allclose(logits, network(images).logits.detach(), atol=1e-5)


class MeanColour(Backbone):
    def forward(self, images):
        return Features(images.mean((2, 3)), [])


class ShiftedClassifier(Classifier):
    """Answers the class after the one that its head gives."""

    def forward(self, images):
        output = super().forward(images)
        return output._replace(logits=output.logits.roll(1, 1))


def test_a_network_is_scored_by_its_own_forward_as_it_is_exported():
    extractor = Extractor(ShiftedClassifier(MeanColour(), nn.Identity()))
    red_green_blue = torch.eye(3)[:, :, None, None]
    logits = extractor.apply_head(extractor(red_green_blue)).logits
    assert logits.argmax(1).tolist() == [1, 2, 0]


class DifferentWhenTraced(nn.Module):
    def forward(self, pooled):
        return pooled[:, :2] + (0 if torch.jit.is_tracing() else 1)


def test_an_export_that_differs_from_pytorch_is_flagged():
    _, flags = export(Classifier(resnet.tiny(), DifferentWhenTraced()))
    assert "differ from the learned model's" in flags[0]


class FixedBatchSize(nn.Module):
    def forward(self, pooled):
        return pooled.reshape(int(pooled.shape[0]), 64)[:, :2]


def test_a_failed_export_is_a_flag_and_leaves_the_earlier_file(capfd):
    MODEL.write_text("earlier")
    metrics, flags = export(Classifier(resnet.tiny(), FixedBatchSize()))
    assert metrics.keys() == {"flops/inference"}
    assert "could not be exported" in flags[0]
    assert MODEL.read_text() == "earlier"
    assert capfd.readouterr().out == ""


class UnsupportedOperation(nn.Module):
    def forward(self, pooled):
        return pooled[:, :2].lgamma()


def test_the_exporter_does_not_print_the_graph_that_it_fails_on(capfd):
    with pytest.raises(RuntimeError, match="lgamma"):
        export(Classifier(resnet.tiny(), UnsupportedOperation()))
    assert capfd.readouterr().out == ""
