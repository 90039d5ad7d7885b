"""Backbones that wrap another backbone, to get more from it than its last features."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.models.backbone import Backbone, Features


class AllDepths(Backbone):
    """A backbone that concatenates the wrapped backbone's features from several depths."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.inner = backbone
        self.mean, self.std = backbone.mean, backbone.std
        with torch.no_grad():
            blank = torch.zeros(1, 3, backbone.size_px, backbone.size_px)
            self.part_widths = [part.shape[1] for part in backbone.eval().depths(blank).parts]
        self.width = sum(self.part_widths)

    def forward(self, images: Tensor) -> Features:
        parts, maps = self.inner.depths(images)
        return Features(torch.cat(parts, 1), maps)


class Views(Backbone):
    """A backbone that joins the pooled features of several views, and needs no more of `inner`."""

    inner: Backbone

    def around(self, inner: Backbone) -> Self:
        """Return the same views of another backbone."""
        views = copy(self)
        views._modules = {"inner": inner}
        return views


class Zoomed(Views):
    """A backbone that concatenates the features of the whole image and of centre crops.

    `side_shares` gives each crop's side length as a share of the image's.
    """

    def __init__(self, backbone: Backbone, side_shares: Sequence[float]) -> None:
        super().__init__()
        self.inner, self.side_shares = backbone, side_shares
        self.width = backbone.width * (1 + len(side_shares))

    def forward(self, images: Tensor) -> Features:
        views = [images, *(_centre_crop(images, share) for share in self.side_shares)]
        return Features(torch.cat([self.inner(view).pooled for view in views], 1), [])


def _centre_crop(images: Tensor, side_share: float) -> Tensor:
    size_px = images.shape[-1]
    margin_px = round(size_px * (1 - side_share) / 2)
    inside = slice(margin_px, size_px - margin_px)
    return F.interpolate(images[:, :, inside, inside], size_px, mode="bilinear")


class Turned(Views):
    """A backbone that concatenates the features of an image at evenly spaced angles."""

    def __init__(self, backbone: Backbone, angles: int) -> None:
        super().__init__()
        self.inner, self.angles = backbone, angles
        self.width = backbone.width * angles

    def forward(self, images: Tensor) -> Features:
        step = images.new_full((len(images),), 2 * math.pi / self.angles)
        views = (turned(images, view * step) if view else images for view in range(self.angles))
        return Features(torch.cat([self.inner(view).pooled for view in views], 1), [])


def turned(images: Tensor, radians: Tensor) -> Tensor:
    """Turn each image by its own angle, and fill its corners with its mirror image."""
    cos, sin, zero = radians.cos(), radians.sin(), torch.zeros_like(radians)
    affine = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
