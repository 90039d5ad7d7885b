"""Several backbones side by side, as DER and FOSTER grow them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from recil.models.backbone import Backbone, Features


class Branches(Backbone):
    """Several backbones run on the same images, with their features concatenated.

    Its `width` is the sum of theirs, and its feature maps are the last map of each branch.

    Args:
        branches: Backbones that expect the same normalisation. They are not copied.
    """

    def __init__(self, branches: Sequence[Backbone]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.width = sum(branch.width for branch in branches)
        self.mean = branches[0].mean
        self.std = branches[0].std

    def forward(self, images: Tensor) -> Features:
        outputs = [branch(images) for branch in self.branches]
        pooled = torch.cat([features.pooled for features in outputs], 1)
        return Features(pooled, [features.maps[-1] for features in outputs])
