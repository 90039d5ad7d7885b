"""Backbones that run another backbone on several views of each image: zoomed or rotated ones."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.models.backbone import Backbone, Features


class MultiView(Backbone):
    """A backbone that concatenates the pooled features of several views, and has no feature maps.

    It uses only the pooled output of `inner`, so a faster form of that can take its place.
    """

    inner: Backbone

    def with_inner(self, inner: Backbone) -> Self:
        """Return a copy that passes the same views to another backbone."""
        wrapper = copy(self)
        wrapper._modules = {"inner": inner}  # the shallow copy shares the original's dictionary
        return wrapper


class Zoomed(MultiView):
    """A backbone that concatenates the features of the whole image and of enlarged centre crops.

    Its `width` is `backbone.width × (1 + len(side_shares))`, and the whole image comes first.

    Args:
        backbone: Computes each view's features.
        side_shares: Each crop's side length, as a share of the image's, up to 1.
    """

    def __init__(self, backbone: Backbone, side_shares: Sequence[float]) -> None:
        super().__init__()
        self.inner = backbone
        self.side_shares = side_shares
        self.width = backbone.width * (1 + len(side_shares))

    def forward(self, images: Tensor) -> Features:
        crops = [_enlarged_centre(images, share) for share in self.side_shares]
        pooled_by_view = [self.inner(view).pooled for view in [images, *crops]]
        return Features(torch.cat(pooled_by_view, 1), maps=[])


class Rotated(MultiView):
    """A backbone that concatenates the features of an image at `angles` evenly spaced angles."""

    def __init__(self, backbone: Backbone, angles: int) -> None:
        super().__init__()
        self.inner = backbone
        self.angles = angles
        self.width = backbone.width * angles

    def forward(self, images: Tensor) -> Features:
        step_radians = images.new_full((len(images),), 2 * math.pi / self.angles)
        pooled_by_view = [self.inner(images).pooled]
        for steps in range(1, self.angles):
            view = rotate(images, steps * step_radians)
            pooled_by_view.append(self.inner(view).pooled)
        return Features(torch.cat(pooled_by_view, 1), maps=[])


def rotate(images: Tensor, radians: Tensor) -> Tensor:
    """Rotate each image by its own angle, and fill its corners with its mirror image."""
    cos = radians.cos()
    sin = radians.sin()
    zero = torch.zeros_like(radians)
    affine = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _enlarged_centre(images: Tensor, side_share: float) -> Tensor:
    size_px = images.shape[-1]
    margin_px = round(size_px * (1 - side_share) / 2)
    centre = slice(margin_px, size_px - margin_px)
    return F.interpolate(images[:, :, centre, centre], size_px, mode="bilinear")
