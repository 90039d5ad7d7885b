"""Ways to pool a backbone's feature maps that leave out the padding, or that find the part.

None of them has a fitted weight, so a photo's features depend on that photo alone.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

_PADDING = 128 / 255
_TINY = 1e-12
# A part is expected near the centre, within this share of the frame's sides.
_SPREAD = 0.3
# The closer look takes half of each side. These are the least sizes of the two looks.
_OVERVIEW_PX, _CLOSER_PX = 128, 160


class MapPooling(nn.Module):
    """Holds the arithmetic, under a name of its own, so that quantising can leave it alone."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.green_of_padding = (_PADDING - mean[1]) / std[1]

    def forward(self, step: str, *arguments: object) -> object:
        return getattr(self, step)(*arguments)

    def inside(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return 1 for the rows, and for the columns, that are not padding."""
        off = (images[:, 1:2] - self.green_of_padding).abs()
        rows, columns = off.amax(3, keepdim=True), off.amax(2, keepdim=True)
        return (rows > 1e-3).float() + 1e-6, (columns > 1e-3).float() + 1e-6

    def whole(self, maps: list[Tensor], inside: tuple[Tensor, Tensor]) -> list[Tensor]:
        return [_weighted_mean(one, _on_grid_of(one, inside)) for one in maps]

    def maxima(self, maps: list[Tensor], inside: tuple[Tensor, Tensor]) -> list[Tensor]:
        def outside(one: Tensor) -> Tensor:
            share = _on_grid_of(one, inside)
            return (share < 0.49 * share.amax((2, 3), keepdim=True)).float()

        return [(one - 1e4 * outside(one)).amax((2, 3)) for one in maps]

    def salience(self, maps: list[Tensor], inside: tuple[Tensor, Tensor], power: int) -> Tensor:
        """Weigh each patch by how unlike the others it is, and how active the last stage is."""
        finer, middle, last = maps[-3:]
        patches = torch.cat([_resized(finer, middle), middle], 1)
        smoothed = F.avg_pool2d(patches, 3, 1, 1, count_include_pad=False)
        patches, share = torch.cat([patches, smoothed], 1), _on_grid_of(middle, inside)
        rarity = (patches - _weighted_mean(patches, share)[..., None, None]).square().sum(1, True)
        salience = (rarity * _resized(last.square().sum(1, True), middle) + _TINY).sqrt() * share
        places, (height, width) = _centres(middle) - 0.5, _sides(inside)
        distances = (places[:, None] / height).square() + (places / width).square()
        salience = salience * torch.exp(-(distances / (2 * _SPREAD**2)).clamp(max=30))
        return (salience / salience.amax((2, 3), keepdim=True)) ** power

    def weighted(self, maps: list[Tensor], weights: Tensor) -> list[Tensor]:
        means = (_weighted_mean(one, _resized(weights, one)) for one in maps)
        return [one / (one.square().sum(1, True) + _TINY).sqrt() for one in means]

    def window(self, weights: Tensor, inside: tuple[Tensor, Tensor]) -> list[Tensor]:
        """Return the matrices that select the closer look's rows and columns, within the frame."""
        size_px, places = int(inside[0].shape[2]), _centres(weights) - 0.5
        shares = weights / weights.sum((2, 3), True)
        offsets = weights.new_tensor(
            np.arange(size_px) - np.arange(size_px // 2)[:, None] - size_px // 4
        )
        selections = []
        for along, side in zip((places[:, None], places), _sides(inside), strict=True):
            centre, reach = (shares * along).sum((2, 3), True), (side / 2 - 0.25).relu()
            shift_px = (size_px * torch.minimum(torch.maximum(centre, -reach), reach)).round()
            selections.append((offsets == shift_px).to(weights.dtype))
        return selections

    def overview(self, images: Tensor) -> Tensor:
        return _scaled(images, _OVERVIEW_PX, int(images.shape[-1]) // 3)

    def closer(self, images: Tensor, window: list[Tensor]) -> Tensor:
        rows, columns = window
        cut_out = rows @ images @ columns.transpose(2, 3)
        return _scaled(cut_out, _CLOSER_PX, int(images.shape[-1]) // 2)

    def in_the_whole(self, weights: Tensor, window: list[Tensor]) -> Tensor:
        """Return a closer look's weights at their place in the photo."""
        rows, columns = window
        return rows.transpose(2, 3) @ _scaled(weights, rows.shape[2]) @ columns


def _scaled(images: Tensor, *least_px: int) -> Tensor:
    return F.interpolate(images, max(least_px), mode="bilinear")


def _sides(inside: tuple[Tensor, Tensor]) -> list[Tensor]:
    return [one.mean((2, 3), keepdim=True) for one in inside]


def _centres(grid: Tensor) -> Tensor:
    cells = int(grid.shape[-1])
    return grid.new_tensor((np.arange(cells) + 0.5) / cells)


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    shares = weights / weights.sum((2, 3), keepdim=True)
    return (values.flatten(2) @ shares.flatten(2).transpose(1, 2))[..., 0]


def _on_grid_of(grid: Tensor, inside: tuple[Tensor, Tensor]) -> Tensor:
    """Return the share of each cell that is not padding."""
    rows, columns = inside
    matrix = grid.new_tensor(_resizing(int(rows.shape[2]), int(grid.shape[-1])))
    return (matrix.T @ rows) * (columns @ matrix)


def _resized(values: Tensor, grid: Tensor) -> Tensor:
    old, new = int(values.shape[-1]), int(grid.shape[-1])
    matrix = values.new_tensor(_resizing(old, new))
    return values if old == new else matrix.T @ values @ matrix


@cache
def _resizing(old: int, new: int) -> NDArray[np.float64]:
    """Return the matrix that averages or interpolates a row. ONNX has no operator for any ratio."""
    if new > old:
        places = (np.arange(new) + 0.5) * old / new - 0.5
        return np.stack([np.interp(places, np.arange(old), one) for one in np.eye(old)])
    starts, cells = np.arange(new) * old / new, np.arange(old)[:, None]
    overlaps = np.minimum(cells + 1, starts + old / new) - np.maximum(cells, starts)
    return overlaps.clip(min=0) * new / old
