"""Several backbones side by side, as DER and FOSTER grow them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from recil.models.backbone import Backbone, Features


class Branches(Backbone):
    """Several backbones run on the same images, with their features concatenated.

    Its feature maps are the last map of each branch.
    """

    def __init__(self, branches: Sequence[Backbone]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.width = sum(branch.width for branch in branches)
        self.mean, self.std = branches[0].mean, branches[0].std

    def forward(self, images: Tensor) -> Features:
        features = [branch(images) for branch in self.branches]
        pooled = torch.cat([branch.pooled for branch in features], 1)
        return Features(pooled, [branch.maps[-1] for branch in features])
