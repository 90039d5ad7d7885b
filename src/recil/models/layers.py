"""Backbones that wrap another backbone, to get more from it than its last features."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.models.backbone import Backbone, Depths, Features
from recil.models.pooling import MapPooling


class AllDepths(Backbone):
    """A backbone that concatenates the wrapped backbone's features from several depths.

    `pooling` says how feature maps become vectors, as docs/learn.md describes. `all` joins `peaks`
    and `part`, for a search. A backbone that has no maps, such as a transformer, takes the mean.
    """

    def __init__(self, backbone: Backbone, pooling: str = "mean") -> None:
        super().__init__()
        self.inner, self.map_pooling = backbone, MapPooling(backbone.mean, backbone.std)
        self.mean, self.std = backbone.mean, backbone.std
        with torch.no_grad():
            blank = torch.zeros(1, 3, backbone.size_px, backbone.size_px)
            self.pooling = pooling if len(backbone.eval().depths(blank).maps) >= 3 else "mean"
            self.part_widths = [part.shape[1] for part in self.depths(blank).parts]
        self.width = sum(self.part_widths)

    def forward(self, images: Tensor) -> Features:
        parts, maps = self.depths(images)
        return Features(torch.cat(parts, 1), maps)

    def depths(self, images: Tensor) -> Depths:
        if self.pooling == "mean":
            return self.inner.depths(images)
        step, parts = self.map_pooling, []
        if self.pooling == "closer":  # its maps are not those of the photo, so it returns none
            maps, weights = self._salient(step("closer", images, self._window(images)), power=2)
            return Depths(step("weighted", maps, weights), [])
        maps, inside = self.inner.depths(images).maps, step("inside", images)
        if self.pooling != "part":
            parts += step("whole", maps, inside)
        if self.pooling in ("peaks", "all"):
            parts += step("maxima", maps, inside)
        if self.pooling in ("part", "all"):
            parts += step("weighted", maps, step("salience", maps, inside, 4))
        return Depths(parts, maps)

    @torch.no_grad()
    def attention(self, images: Tensor) -> Tensor | None:
        """Return each pixel's weight, from 0 to 1, or None if the pooling weighs them all alike."""
        step, size_px = self.map_pooling, images.shape[-1]
        if self.pooling == "part":
            return F.interpolate(self._salient(images, power=4)[1], size_px, mode="bilinear")[:, 0]
        if self.pooling != "closer":
            return None
        window = self._window(images)
        _, weights = self._salient(step("closer", images, window), power=2)
        return step("in_the_whole", weights, window)[:, 0]

    def _salient(self, images: Tensor, power: int) -> tuple[list[Tensor], Tensor]:
        maps, step = self.inner.depths(images).maps, self.map_pooling
        return maps, step("salience", maps, step("inside", images), power)

    def _window(self, images: Tensor) -> list[Tensor]:
        step = self.map_pooling
        maps, inside = self.inner.depths(step("overview", images)).maps, step("inside", images)
        return step("window", step("salience", maps, inside, 8), inside)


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
