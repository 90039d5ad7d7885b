"""Faster ways to run a frozen backbone. In each, a photo's features do not depend on its batch."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor, nn

from recil.models.backbone import Backbone, Features
from recil.models.graph import Graph
from recil.training.engine import Engine
from recil.training.loader import ImageLoader


@contextmanager
def as_graph(backbone: Backbone, graph: Graph, loader: ImageLoader) -> Iterator[None]:
    """Let `graph` compute the backbone's pooled features during the block."""
    with _replacing_forward(backbone, lambda images: graph(images)[0]), loader.sharing_cores():
        yield


def in_bf16(
    backbone: Backbone, engine: Engine, loader: ImageLoader
) -> AbstractContextManager[object]:
    """Return a context in which the backbone computes its pooled features in bf16."""
    forward, batch_size = backbone.forward, loader.plain_batch_size

    def pooled(images: Tensor) -> Tensor:
        # Padded, since the shape of a batch selects the kernels, which round differently.
        padded = images[torch.arange(batch_size) % len(images)]
        with engine.autocast(loader.device):
            features = forward(padded.contiguous(memory_format=engine.memory_format))
        return features.pooled[: len(images)].float()

    return _replacing_forward(backbone, pooled)


def gains_from_bf16(backbone: Backbone, device: torch.device) -> bool:
    """Return whether bf16 beats ONNX Runtime, which is far better at depthwise convolutions."""
    convolutions = (module for module in backbone.modules() if isinstance(module, nn.Conv2d))
    return device.type == "cuda" or all(one.groups == 1 for one in convolutions)


def _replacing_forward(
    backbone: Backbone, pooled: Callable[[Tensor], Tensor]
) -> AbstractContextManager[object]:
    # On the backbone itself, so that it also holds inside a wrapper such as `Zoomed`.
    return patch.object(backbone, "forward", lambda images: Features(pooled(images), []))
