from dataclasses import replace

import pytest
import torch

from recil.inference.extractor import Extractor
from recil.models.backbone import Classifier
from recil.models.build import build_backbone
from recil.models.resnet import tiny
from recil.models.timm_backbone import TimmBackbone
from recil.models.views import Zoomed
from recil.training.frozen_forward import as_graph, gains_from_bf16, in_bf16, replaced
from tests.support.learning import FAST, noise_loader
from tests.support.weights import save_dinov2

SIZE_PX = 32
IDS = torch.arange(20)


@pytest.fixture(params=["resnet", "transformer"])
def backbone(request, tmp_path):
    torch.manual_seed(0)
    if request.param == "resnet":
        return tiny()
    save_dinov2(tmp_path)
    return build_backbone(str(tmp_path), pretrained=True, size_px=SIZE_PX)


@pytest.fixture
def loader():
    loader = noise_loader([len(IDS)], SIZE_PX)
    loader.plain_batch_size = 16  # so that the images need more than one batch
    return loader


def exported(backbone, size_px):
    return as_graph(Extractor(Classifier(backbone, torch.nn.Identity())).export(size_px))


@pytest.mark.parametrize(
    ("form", "least_error", "most_error"), [("graph", 0, 1e-5), ("bf16", 1e-4, 0.03)]
)
def test_a_photos_features_do_not_depend_on_its_batch(
    form, least_error, most_error, backbone, loader
):
    zoomed = Zoomed(backbone, [0.7])
    exact = loader.pooled(zoomed, IDS)
    if form == "graph":
        fast = exported(backbone, SIZE_PX)
    else:
        fast = in_bf16(backbone, replace(FAST, in_bf16=True), loader)
    fast_zoomed = replaced(zoomed, backbone, fast)

    together = loader.pooled(fast_zoomed, IDS)
    in_parts = [loader.pooled(fast_zoomed, ids) for ids in IDS.split([1, 2, 17])]
    assert torch.equal(torch.cat(in_parts), together)

    relative_error = (together - exact).norm() / exact.norm()
    assert least_error <= relative_error < most_error
    assert torch.equal(loader.pooled(zoomed, IDS), exact)  # the original is as it was


def test_depthwise_convolutions_are_left_to_onnx_runtime_on_a_cpu():
    cpu = torch.device("cpu")
    depthwise = TimmBackbone("test_efficientnet", pretrained=False, size_px=32)
    assert gains_from_bf16(tiny(), cpu)
    assert not gains_from_bf16(depthwise, cpu)


def test_only_the_forward_pass_gives_up_torchs_threads(loader):
    backbone = exported(tiny(), SIZE_PX)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with loader.sharing_cores():
            loader.pooled(backbone, torch.arange(4))
            assert torch.get_num_threads() == 3  # for the solve that follows
    finally:
        torch.set_num_threads(threads)
