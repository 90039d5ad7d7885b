import json

import numpy as np
import onnxruntime
import pytest
import torch

from recil.inference.export import export_and_measure
from recil.inference.extractor import Extractor
from recil.models import resnet
from recil.models.backbone import IMAGENET_MEAN, IMAGENET_STD, Classifier
from recil.models.normalise import Normalise


def export(network, classes, size_px, path):
    pixels = torch.randint(0, 256, (3, size_px, size_px, 3), dtype=torch.uint8)
    logits = network.eval()(Normalise(IMAGENET_MEAN, IMAGENET_STD)(pixels)).logits.detach()
    metadata = {"classes": json.dumps(list(classes))}
    parts = Extractor(network).parts(size_px, range(len(classes)))
    return export_and_measure(parts, 0, metadata, pixels.numpy(), logits.numpy(), path)


def test_resnet18s_known_figures(tmp_path):
    network = Classifier(resnet.resnet18(), torch.nn.Linear(512, 1000))
    metrics, flags = export(network, list(map(str, range(1000))), 224, tmp_path / "model.onnx")
    assert metrics["flops/inference"] == 3_638_131_712
    assert metrics["model/onnx_mb"] == pytest.approx(46.7, abs=0.1)
    assert flags == []
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_the_file_alone_is_enough_to_classify(tmp_path):
    network = Classifier(resnet.tiny(), torch.nn.Linear(64, 2)).eval()
    export(network, ["Mutter", 'Öse "7"'], 16, tmp_path / "model.onnx")

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["Mutter", 'Öse "7"']
    assert json.loads(metadata["preprocessing"])["size_px"] == 16
    pixels = np.random.default_rng(0).integers(0, 256, (5, 16, 16, 3), np.uint8)
    normalised = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    expected = network(torch.tensor(normalised).float().permute(0, 3, 1, 2)).logits.detach()
    np.testing.assert_allclose(session.run(None, {"pixels": pixels})[0], expected, atol=1e-5)


class Untraceable(torch.nn.Module):
    def forward(self, pooled):
        return pooled[:, :2] + (0 if torch.jit.is_tracing() else 1)


def test_an_export_that_differs_from_pytorch_is_flagged(tmp_path):
    _, flags = export(Classifier(resnet.tiny(), Untraceable()), "ab", 16, tmp_path / "model.onnx")
    assert "differ from the learned model's" in flags[0]


class FixedBatch(torch.nn.Module):
    def forward(self, pooled):
        return pooled.reshape(int(pooled.shape[0]), 64)[:, :2]


def test_a_failed_export_is_a_flag_and_leaves_the_earlier_file(tmp_path, capfd):
    (tmp_path / "model.onnx").write_text("earlier")
    network = Classifier(resnet.tiny(), FixedBatch())
    metrics, flags = export(network, "ab", 16, tmp_path / "model.onnx")
    assert metrics.keys() == {"flops/inference"}
    assert "could not be exported" in flags[0]
    assert (tmp_path / "model.onnx").read_text() == "earlier"
    assert capfd.readouterr().out == ""


class Unexportable(torch.nn.Module):
    def forward(self, pooled):
        return pooled[:, :2].lgamma()


def test_the_exporter_does_not_print_the_graph_that_it_fails_on(tmp_path, capfd):
    with pytest.raises(RuntimeError, match="lgamma"):
        export(Classifier(resnet.tiny(), Unexportable()), "ab", 16, tmp_path / "model.onnx")
    assert capfd.readouterr().out == ""
