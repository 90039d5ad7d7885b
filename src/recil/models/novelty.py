"""The novelty score: how unlike every learned class a photo is.

It adds two terms, both on whitened features from all depths of the backbone. The angle to the
nearest class mean, within the span of the means, tells look-alikes apart. The distance to the
nearest mean catches foreign photos, and works with few classes, whose span is too small.
"""

from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.models.backbone import Classifier, Output, means_of_maps
from recil.models.branches import Branches
from recil.models.layers import AllDepths

# The distance's weight is this over the number of photos: many photos make the angle reliable.
# docs/measurements.md has the trial.
_PHOTOS_AT_EQUAL_WEIGHT, _WEIGHT_RANGE = 250, (0.15, 4)


class Novelty(nn.Module):
    whitening: Tensor
    means: Tensor
    counts: Tensor
    centre: Tensor
    offsets: Tensor
    span: Tensor

    def __init__(self, whitening: Tensor, means: Tensor, counts: Tensor) -> None:
        """Take the matrix that whitens features, and each class's mean features and photo count."""
        super().__init__()
        for name, tensor in (("whitening", whitening), ("means", means), ("counts", counts)):
            self.register_buffer(name, tensor.to("cpu", torch.float32))
        offsets = (self.means - self.means.mean(0)) @ self.whitening
        span = torch.linalg.svd(offsets, full_matrices=False).Vh[: max(1, len(offsets) - 1)].T
        for name, tensor in (("centre", self.means.mean(0)), ("offsets", offsets), ("span", span)):
            self.register_buffer(name, tensor, persistent=False)
        self.distance_weight = float((_PHOTOS_AT_EQUAL_WEIGHT / counts.sum()).clamp(*_WEIGHT_RANGE))

    @property
    def flops(self) -> int:
        """The FLOPs of scoring one photo's features."""
        return 2 * (self.whitening.numel() + self.offsets.numel() + self.span.numel())

    def of_classes(self, kept: Sequence[int]) -> Self:
        """Return the score of a model that knew only the classes at these places."""
        return type(self)(self.whitening, self.means[list(kept)], self.counts[list(kept)])

    def whiten(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.whitening

    def forward(self, whitened: Tensor) -> Tensor:
        products, lengths = whitened @ self.offsets.T, self.offsets.square().sum(1)
        in_span = (whitened @ self.span).square().sum(1)
        cosine = (products / (lengths + 1e-12).sqrt()).amax(1) / (in_span + 1e-12).sqrt()
        squares = whitened.square().sum(1, keepdim=True) - 2 * products + lengths
        # The mean of few photos is itself off, so a photo of its class lies further from it.
        nearest = (squares / (1 + 1 / self.counts)).amin(1) / len(self.whitening)
        return 1 - cosine + self.distance_weight * (F.relu(nearest) + 1e-6).log() / 2


def output_and_depths(network: Classifier, images: Tensor) -> tuple[Output, list[Tensor]]:
    """Return a network's output, and its features from several depths, from one forward pass.

    The last layer alone would not do: a blank photo lies right among the classes there.
    """
    backbone = network.backbone
    if isinstance(backbone, Branches):  # its own maps are only the last of each branch
        first: list[Tensor] = []
        with backbone.branches[0].register_forward_hook(lambda *call: first.extend(call[2].maps)):
            output = network(images)
        return output, means_of_maps([*first[:-1], output.maps[-1]]).parts
    output = network(images)
    earlier = [] if isinstance(backbone, AllDepths) else output.maps[:-1]
    return output, [*means_of_maps(earlier).parts, output.pooled]
