"""A backbone that pools another backbone's features from several depths."""

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.models.backbone import Backbone, Depths, Features
from recil.models.pooling import (
    CropWindow,
    MapPooling,
    PhotoMask,
    box_around,
    box_of_photo,
    close_up,
    close_up_window,
    maxima,
    means,
    overview,
    padding_value,
    paste_into_window,
    photo_mask,
    salience,
    unit_vectors,
    weighted_means,
)

_LEAST_MAPS = 3  # `salience` needs this many
# A higher power concentrates the weights on the most salient patches.
_PART_POWER = 4
_OVERVIEW_POWER = 8
_CLOSE_UP_POWER = 2


class AllDepths(Backbone):
    """A backbone that concatenates another backbone's features from several depths.

    Args:
        backbone: The backbone to wrap.
        pooling: How each feature map becomes a vector. A backbone with fewer than three maps, such
            as a transformer, always takes `mean`.

            - `mean`: its mean, with the photo's padding.
            - `whole`: its mean without the padding.
            - `peaks`: `whole`, and also its maximum.
            - `part`: its mean over the patches near the centre that stand out.
            - `both`: `part`, and also the last map's mean without the padding.
            - `closer`: `part`, in a second pass on a close-up of those patches.

    Attributes:
        part_widths: The length of each concatenated vector. Their sum is `width`.
    """

    def __init__(self, backbone: Backbone, pooling: str = "mean") -> None:
        super().__init__()
        self.inner = backbone
        self.map_pooling = MapPooling()
        self.mean = backbone.mean
        self.std = backbone.std

        backbone.eval()
        with torch.no_grad():
            blank = torch.zeros(1, 3, backbone.size_px, backbone.size_px)
            has_enough_maps = len(backbone.depths(blank).maps) >= _LEAST_MAPS
            self.pooling = pooling if has_enough_maps else "mean"
            self.part_widths = [part.shape[1] for part in self.depths(blank).parts]
        self.width = sum(self.part_widths)

    def forward(self, images: Tensor) -> Features:
        parts, maps = self.depths(images)
        return Features(torch.cat(parts, 1), maps)

    def depths(self, images: Tensor) -> Depths:
        """Return the vectors that `forward` concatenates, and the feature maps of `images`."""
        if self.pooling == "mean":
            return self.inner.depths(images)
        if self.pooling == "closer":
            maps, weights = self._salient_maps_in(images, self._find_window(images))
            # These are not the maps of the whole photo, so none are returned.
            return Depths(self.map_pooling(weighted_means, maps, weights), maps=[])

        maps = self.inner.depths(images).maps
        mask = self._photo_mask(images)
        if self.pooling in ("whole", "peaks"):
            parts = self.map_pooling(means, maps, mask)
        else:
            weights = self.map_pooling(salience, maps, mask, _PART_POWER)
            parts = self.map_pooling(weighted_means, maps, weights)
        if self.pooling == "peaks":
            parts += self.map_pooling(maxima, maps, mask)
        if self.pooling == "both":
            (last_mean,) = self.map_pooling(means, maps[-1:], mask)
            parts.append(self.map_pooling(unit_vectors, last_mean))
        return Depths(parts, maps)

    def part_boxes(self, images: Tensor, maps: list[Tensor]) -> Tensor:
        """Return the box around each image's part, or its whole photo if `maps` cannot tell."""
        mask = self._photo_mask(images)
        if len(maps) < _LEAST_MAPS:
            return self.map_pooling(box_of_photo, mask)
        weights = self.map_pooling(salience, maps, mask, _PART_POWER)
        return self.map_pooling(box_around, weights, mask)

    @torch.no_grad()
    def attention(self, images: Tensor) -> Tensor | None:
        """Return each pixel's weight in the pooling, from 0 to 1, as batch × rows × columns.

        Return None if the pooling weighs all pixels alike.
        """
        if self.pooling in ("part", "both"):
            _, weights = self._salient_maps(images, _PART_POWER)
            return F.interpolate(weights, images.shape[-1], mode="bilinear")[:, 0]
        if self.pooling == "closer":
            window = self._find_window(images)
            _, weights = self._salient_maps_in(images, window)
            return paste_into_window(weights, window)[:, 0]
        return None

    def _photo_mask(self, images: Tensor) -> PhotoMask:
        return self.map_pooling(photo_mask, images, padding_value(self.mean, self.std))

    def _salient_maps(self, images: Tensor, power: int) -> tuple[list[Tensor], Tensor]:
        """Return the feature maps, and each patch's salience."""
        maps = self.inner.depths(images).maps
        return maps, self.map_pooling(salience, maps, self._photo_mask(images), power)

    def _salient_maps_in(self, images: Tensor, window: CropWindow) -> tuple[list[Tensor], Tensor]:
        """Return the feature maps and the salience of a close-up of `window`."""
        return self._salient_maps(self.map_pooling(close_up, images, window), _CLOSE_UP_POWER)

    def _find_window(self, images: Tensor) -> CropWindow:
        """Find the part in a small copy of each image, and return the window around it."""
        maps = self.inner.depths(self.map_pooling(overview, images)).maps
        mask = self._photo_mask(images)
        weights = self.map_pooling(salience, maps, mask, _OVERVIEW_POWER)
        return self.map_pooling(close_up_window, weights, mask)
