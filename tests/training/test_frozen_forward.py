from dataclasses import replace

import pytest
import torch

from recil.inference.extractor import Extractor
from recil.models.backbone import Classifier
from recil.models.build import build_backbone
from recil.models.layers import Zoomed
from recil.models.resnet import tiny
from recil.models.timm_backbone import TimmBackbone
from recil.training.frozen_forward import as_graph, gains_from_bf16, in_bf16, replaced
from tests.support.learning import FAST, noise_loader
from tests.support.weights import save_dinov2


@pytest.mark.parametrize("way", ["graph", "bf16"])
@pytest.mark.parametrize("kind", ["resnet", "transformer"])
def test_a_photos_features_do_not_depend_on_its_batch(way, kind, tmp_path):
    save_dinov2(tmp_path)
    backbone = tiny() if kind == "resnet" else build_backbone(str(tmp_path), True, 128)
    loader, zoomed = noise_loader([20], size_px=128), Zoomed(backbone, [0.7])
    exact = loader.pooled(zoomed, torch.arange(20))
    graph = Extractor(Classifier(backbone, torch.nn.Identity())).export(128)
    engine = replace(FAST, in_bf16=True)
    fast = as_graph(graph) if way == "graph" else in_bf16(backbone, engine, loader)
    faster = replaced(zoomed, backbone, fast)
    together = loader.pooled(faster, torch.arange(20))
    in_parts = [loader.pooled(faster, ids) for ids in torch.arange(20).split([1, 2, 17])]
    assert torch.equal(torch.cat(in_parts), together)
    error = (together - exact).norm() / exact.norm()
    assert error < 1e-5 if way == "graph" else 1e-4 < error < 0.03
    assert torch.equal(loader.pooled(zoomed, torch.arange(20)), exact)


def test_depthwise_convolutions_are_left_to_onnx_runtime_on_a_cpu():
    depthwise = TimmBackbone("test_efficientnet", pretrained=False, size_px=32)
    assert [gains_from_bf16(one, torch.device("cpu")) for one in (tiny(), depthwise)] == [
        True,
        False,
    ]


def test_only_the_forward_pass_gives_up_torchs_threads():
    backbone, loader, threads = tiny(), noise_loader([4]), torch.get_num_threads()
    graph = Extractor(Classifier(backbone, torch.nn.Identity())).export(16)
    torch.set_num_threads(3)
    try:
        with loader.sharing_cores():
            loader.pooled(as_graph(graph), torch.arange(4))
            assert torch.get_num_threads() == 3  # for the solve that follows
    finally:
        torch.set_num_threads(threads)
