"""Each way of running a frozen backbone over a task's photos."""

from contextlib import nullcontext

import pytest
import torch

from benchmarks.learner import DEVICE
from benchmarks.protocol import SIZE_PX
from recil.inference.extractor import Extractor
from recil.models.all_depths import AllDepths
from recil.models.backbone import Classifier
from recil.models.build import build_backbone
from recil.models.normalise import Normalise
from recil.models.quantise import quantised
from recil.training.engine import Engine, has_bf16
from recil.training.frozen_forward import as_graph, in_bf16
from recil.training.loader import ImageLoader

BACKBONES = {
    "MobileNetV3": "timm:mobilenetv3_large_100",
    "ResNet-18": "resnet18",
    "ViT-S/16": "timm:vit_small_patch16_224",
}
WAYS = ["torch", "channels-last", "ONNX Runtime", "int8"]
if has_bf16(DEVICE):
    WAYS.append("bf16")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", BACKBONES)
def test_a_frozen_forward_pass(name, way, image_set, rate):
    backbone = AllDepths(build_backbone(BACKBONES[name], pretrained=False, size_px=SIZE_PX))
    engine = Engine(is_fast=way != "torch", in_bf16=True)
    engine.place(backbone, DEVICE)
    normalise = Normalise(backbone.mean, backbone.std, engine.memory_format)
    loader = ImageLoader(image_set, normalise, DEVICE)
    ids = torch.arange(32).repeat(2)

    context = nullcontext()
    if way == "bf16":
        backbone = in_bf16(backbone, engine, loader)
    elif way in ("ONNX Runtime", "int8"):
        graph = Extractor(Classifier(backbone, torch.nn.Identity())).export(SIZE_PX)
        if way == "int8":
            graph = quantised(graph, loader.images(ids[:8]).numpy())
        backbone = as_graph(graph)
        context = loader.sharing_cores()

    with context, engine.heap():
        rate(
            f"frozen {name}, {way}",
            lambda: len(loader.pooled(backbone, ids)),
            rounds=3,
            warmup_rounds=1,
        )
