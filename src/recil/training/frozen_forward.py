"""Faster forms of a frozen backbone. In each, a photo's features do not depend on its batch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from recil.models.backbone import Backbone, Features
from recil.models.graph import Graph
from recil.models.layers import Views
from recil.training.engine import Engine
from recil.training.loader import ImageLoader


class _Pooled(Backbone):
    def __init__(self, pooled: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._pooled = pooled

    def forward(self, images: Tensor) -> Features:
        return Features(self._pooled(images), [])


def as_graph(graph: Graph) -> Backbone:
    return _Pooled(lambda images: run_graph(graph, images)[0])


def in_bf16(backbone: Backbone, engine: Engine, loader: ImageLoader) -> Backbone:
    def pooled(images: Tensor) -> Tensor:
        # Padded, since the shape of a batch selects the kernels, which round differently.
        padded = images[torch.arange(loader.plain_batch_size) % len(images)]
        with engine.autocast(loader.device):
            features = backbone.eval()(padded.contiguous(memory_format=engine.memory_format))
        return features.pooled[: len(images)].float()

    return _Pooled(pooled)


def gains_from_bf16(backbone: Backbone, device: torch.device) -> bool:
    """Return whether bf16 beats ONNX Runtime, which is far better at depthwise convolutions."""
    convolutions = (module for module in backbone.modules() if isinstance(module, nn.Conv2d))
    return device.type == "cuda" or all(one.groups == 1 for one in convolutions)


def replaced(backbone: Backbone, slow: Backbone, fast: Backbone) -> Backbone | None:
    """Return `backbone` with `fast` in place of `slow`, or None if it may need more of that."""
    if isinstance(backbone, Views) and backbone is not slow:
        inner = replaced(backbone.inner, slow, fast)
        return backbone.around(inner) if inner else None
    return fast if backbone is slow else None


def run_graph(graph: Graph, images: Tensor) -> list[Tensor]:
    outputs = graph(images.cpu().contiguous().numpy())
    return [torch.from_numpy(one).to(images.device) for one in outputs]
