"""Builds the selection of exemplars that `--exemplars` names."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.learning.exemplars import Selection, clustering_flops, pick_at_random, pick_from_clusters
from recil.models.backbone import Backbone, Features
from recil.models.build import build_backbone

_DINO = "timm:vit_small_patch16_224.dino"
_DINO_SIZE_PX = 224


def selection_for(name: str, run_backbone: Backbone, device: torch.device) -> Selection:
    """Return the selection. Its network is loaded at its first use, which is in the rehearsal."""

    @cache
    def dino() -> Backbone:
        with torch.random.fork_rng(devices=[]):  # building draws initial weights
            network = build_backbone(_DINO, pretrained=True, size_px=_DINO_SIZE_PX)
        return _Adapted(network, run_backbone).to(device)

    if name == "clusters":
        return Selection("clustering", pick_from_clusters, clustering_flops, dino)
    if name == "random":
        return Selection("choosing exemplars", pick_at_random, lambda *_: 0, _NoFeatures)
    return Selection()


class _NoFeatures(Backbone):
    width = 0

    def forward(self, images: Tensor) -> Features:
        return Features(images.new_empty(len(images), 0), maps=[])


class _Adapted(Backbone):
    """`inner`, for images that have the size and the normalisation of the backbone `other`."""

    factor: Tensor
    offset: Tensor

    def __init__(self, inner: Backbone, other: Backbone) -> None:
        super().__init__()
        self.inner = inner
        self.width = inner.width
        std = torch.tensor(inner.std)
        self.register_buffer("factor", torch.tensor(other.std) / std)
        self.register_buffer("offset", (torch.tensor(other.mean) - torch.tensor(inner.mean)) / std)

    def forward(self, images: Tensor) -> Features:
        images = images * self.factor[:, None, None] + self.offset[:, None, None]
        return self.inner(F.interpolate(images, self.inner.size_px, mode="bicubic", antialias=True))
