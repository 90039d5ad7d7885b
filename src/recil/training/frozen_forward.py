"""Faster forms of a frozen backbone. In each, a photo's features do not depend on its batch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from recil.models.backbone import Backbone, Features
from recil.models.graph import Graph
from recil.models.views import MultiView
from recil.training.engine import Engine
from recil.training.loader import ImageLoader


class _FunctionBackbone(Backbone):
    """A backbone whose pooled features come from a function, and that has no feature maps."""

    def __init__(self, pooled: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._pooled = pooled

    def forward(self, images: Tensor) -> Features:
        return Features(self._pooled(images), maps=[])


def run_graph(graph: Graph, images: Tensor) -> list[Tensor]:
    """Run an ONNX graph on the CPU, and return its outputs on the images' device."""
    outputs = graph(images.cpu().contiguous().numpy())
    return [torch.from_numpy(output).to(images.device) for output in outputs]


def as_graph(graph: Graph) -> Backbone:
    """Return a backbone whose pooled features are the graph's first output."""
    return _FunctionBackbone(lambda images: run_graph(graph, images)[0])


def in_bf16(backbone: Backbone, engine: Engine, loader: ImageLoader) -> Backbone:
    """Return a backbone that runs `backbone` under the engine's autocast."""

    def pooled(images: Tensor) -> Tensor:
        # Padded, since the shape of a batch selects the kernels, which round differently.
        padded = images[torch.arange(loader.plain_batch_size) % len(images)]
        with engine.autocast(loader.device):
            features = backbone.eval()(padded.contiguous(memory_format=engine.memory_format))
        return features.pooled[: len(images)].float()

    return _FunctionBackbone(pooled)


def gains_from_bf16(backbone: Backbone, device: torch.device) -> bool:
    """Return whether bf16 beats ONNX Runtime, which is far better at depthwise convolutions."""
    if device.type == "cuda":
        return True
    convolutions = [module for module in backbone.modules() if isinstance(module, nn.Conv2d)]
    return all(convolution.groups == 1 for convolution in convolutions)


def replaced(backbone: Backbone, slow: Backbone, fast: Backbone) -> Backbone | None:
    """Return `backbone` with `fast` in place of `slow`, which it is or which it wraps.

    Return None for any other backbone, since that may need more than `slow`'s pooled features.
    """
    if backbone is slow:
        return fast
    if not isinstance(backbone, MultiView):
        return None
    inner = replaced(backbone.inner, slow, fast)
    return None if inner is None else backbone.with_inner(inner)
