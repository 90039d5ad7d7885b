"""Ways to pool a backbone's feature maps that leave out the padding, or that find the part.

A photo is padded with grey to make it square. None of these functions has a fitted weight, so a
photo's features depend on that photo alone. All are exported to ONNX, which is why they crop and
resize by matrix products, and turn sizes into plain integers.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

_PADDING_GREY = 128 / 255
_GREEN = 1  # the one channel in which padding is looked for
_TINY = 1e-12
# A part is expected near the centre, with this standard deviation as a share of the photo's sides.
_CENTRE_STD = 0.3
_LEAST_OVERVIEW_PX = 128
_LEAST_CLOSE_UP_PX = 160
# A part's box spans so many standard deviations of its salience, and at least a share of a side.
_BOX_DEVIATIONS = 5
_LEAST_BOX_SIDE = 0.35
_BOX_CENTRE_STD = 0.35


class PhotoMask(NamedTuple):
    """About 1 where a square image shows the photo, and about 0 where it is padding."""

    rows: Tensor  # batch × 1 × size_px × 1
    columns: Tensor  # batch × 1 × 1 × size_px


class CropWindow(NamedTuple):
    """A square of half an image's side, as two matrices that select its rows and its columns."""

    rows: Tensor  # each is batch × 1 × size_px / 2 × size_px
    columns: Tensor


class MapPooling(nn.Module):
    """Calls a function of this file inside a module.

    The ONNX exporter names each node after its module. That lets the quantiser find the pooling's
    nodes, and leave them in fp32.
    """

    def forward(self, function: Callable[..., object], *arguments: object) -> object:
        return function(*arguments)


def padding_value(mean: Sequence[float], std: Sequence[float]) -> float:
    """Return the padding's value in the green channel of an image with this normalisation."""
    return (_PADDING_GREY - mean[_GREEN]) / std[_GREEN]


def photo_mask(images: Tensor, padding: float) -> PhotoMask:
    """Find the rows and columns in which any pixel differs from `padding`, a `padding_value`."""
    difference = (images[:, _GREEN : _GREEN + 1] - padding).abs()
    by_row = difference.amax(3, keepdim=True)
    by_column = difference.amax(2, keepdim=True)
    # The small addition keeps a wholly grey photo from dividing by zero.
    return PhotoMask((by_row > 1e-3).float() + 1e-6, (by_column > 1e-3).float() + 1e-6)


def means(maps: list[Tensor], mask: PhotoMask) -> list[Tensor]:
    """Return each feature map's mean over the photo, without the padding."""
    return [_weighted_mean(feature_map, _coverage(feature_map, mask)) for feature_map in maps]


def maxima(maps: list[Tensor], mask: PhotoMask) -> list[Tensor]:
    """Return each feature map's maximum over the cells that are not mostly padding."""
    pooled = []
    for feature_map in maps:
        coverage = _coverage(feature_map, mask)
        is_padding = coverage < 0.49 * coverage.amax((2, 3), keepdim=True)
        pooled.append((feature_map - 1e4 * is_padding.float()).amax((2, 3)))
    return pooled


def weighted_means(maps: list[Tensor], weights: Tensor) -> list[Tensor]:
    """Return each feature map's mean under `weights`, as a unit vector."""
    return [
        unit_vectors(_weighted_mean(feature_map, _resized_like(weights, feature_map)))
        for feature_map in maps
    ]


def unit_vectors(rows: Tensor) -> Tensor:
    return rows / (rows.square().sum(1, keepdim=True) + _TINY).sqrt()


def salience(maps: list[Tensor], mask: PhotoMask, power: int) -> Tensor:
    """Return a weight from 0 to 1 for each cell of the second-last feature map.

    A patch is salient if it is unlike the others, activates the last stage, and is near the centre.
    """
    finer_map, middle_map, last_map = maps[-3:]
    patches = torch.cat([_resized_like(finer_map, middle_map), middle_map], 1)
    neighbourhoods = F.avg_pool2d(patches, 3, stride=1, padding=1, count_include_pad=False)
    patches = torch.cat([patches, neighbourhoods], 1)

    coverage = _coverage(middle_map, mask)
    mean_patch = _weighted_mean(patches, coverage)[..., None, None]
    unlikeness = (patches - mean_patch).square().sum(1, keepdim=True)
    activation = _resized_like(last_map.square().sum(1, keepdim=True), middle_map)
    weights = (unlikeness * activation + _TINY).sqrt() * coverage

    positions = _cell_positions(middle_map)
    height, width = _photo_sides(mask)
    squared_distances = (positions[:, None] / height).square() + (positions / width).square()
    weights = weights * torch.exp(-(squared_distances / (2 * _CENTRE_STD**2)).clamp(max=30))
    return (weights / weights.amax((2, 3), keepdim=True)) ** power


def box_around(weights: Tensor, mask: PhotoMask) -> Tensor:
    """Return the square around the weights, cut off at the photo's edges, as in `box_of_photo`."""
    positions = _cell_positions(weights)
    shares = weights / weights.sum((2, 3), keepdim=True)
    peaked = shares.square() / shares.square().sum((2, 3), keepdim=True)
    row_positions = positions[:, None]
    row = (peaked * row_positions).sum((2, 3), keepdim=True)
    column = (peaked * positions).sum((2, 3), keepdim=True)
    squared_distances = (row_positions - row).square() + (positions - column).square()
    deviation = ((shares * squared_distances).sum((2, 3), keepdim=True) / 2).sqrt()
    square_side = (_BOX_DEVIATIONS * deviation).clamp(min=_LEAST_BOX_SIDE)

    box = []
    for centre, photo_side in zip((row, column), _photo_sides(mask), strict=True):
        side = torch.minimum(square_side, photo_side)
        most_shift = (photo_side - side) / 2
        box += [torch.minimum(torch.maximum(centre, -most_shift), most_shift), side]
    return _in_pixels(box, mask)


def box_of_photo(mask: PhotoMask) -> Tensor:
    """Return the photo's box in pixels: its middle's row and its height, then column and width.

    The middle is measured from that of the square.
    """
    height, width = _photo_sides(mask)
    return _in_pixels([0 * height, height, 0 * width, width], mask)


def _in_pixels(box: list[Tensor], mask: PhotoMask) -> Tensor:
    """Round a box, so that a processor's own rounding seldom changes what it shows."""
    size_px = int(mask.rows.shape[2])
    return (size_px * torch.cat(box, 1).flatten(1)).round()


def cut_out(images: Tensor, boxes: Tensor, size_px: int) -> Tensor:
    """Return each image's box, resized to a square bilinearly and with antialiasing."""
    image_px = int(images.shape[-1])
    steps = images.new_tensor((np.arange(size_px)[:, None] + 0.5) / size_px - 0.5)
    pixel_positions = images.new_tensor(np.arange(image_px) + 0.5 - image_px / 2)

    def resampling(middle: Tensor, side: Tensor) -> Tensor:
        distances = (middle + side * steps - pixel_positions).abs()
        weights = (1 - distances / (side / size_px).clamp(min=1)).relu()
        return weights / (weights.sum(3, keepdim=True) + _TINY)

    row, height, column, width = boxes[:, :, None, None].split(1, 1)
    return resampling(row, height) @ images @ resampling(column, width).transpose(2, 3)


def rarity(feature_map: Tensor, power: int) -> Tensor:
    """Return a weight from 0 to 1 for each patch that is unlike the others and near the centre."""
    patches = unit_vectors(feature_map)
    distances = (patches - patches.mean((2, 3), keepdim=True)).square().sum(1, keepdim=True)
    weights = F.avg_pool2d(distances + _TINY, 3, stride=1, padding=1, count_include_pad=False)
    positions = _cell_positions(feature_map)
    squared_distances = positions[:, None].square() + positions.square()
    weights = weights * torch.exp(-squared_distances / (2 * _BOX_CENTRE_STD**2))
    return (weights / weights.amax((2, 3), keepdim=True)) ** power


def overview(images: Tensor) -> Tensor:
    """Return small copies of the images, in which the part is found."""
    return _resized(images, max(_LEAST_OVERVIEW_PX, int(images.shape[-1]) // 3))


def close_up_window(weights: Tensor, mask: PhotoMask) -> CropWindow:
    """Return the window around the weights' centre of mass, moved so that it stays in the photo."""
    size_px = int(mask.rows.shape[2])
    positions = _cell_positions(weights)
    shares = weights / weights.sum((2, 3), keepdim=True)
    # Entry [i, j] is the shift from the centre at which the window's pixel i is the image's j.
    shifts_px = np.arange(size_px) - np.arange(size_px // 2)[:, None] - size_px // 4
    shift_table = weights.new_tensor(shifts_px)

    def selection(positions: Tensor, photo_side: Tensor) -> Tensor:
        centre = (shares * positions).sum((2, 3), keepdim=True)
        most_shift = (photo_side / 2 - 0.25).relu()
        shift = torch.minimum(torch.maximum(centre, -most_shift), most_shift)
        return (shift_table == (size_px * shift).round()).to(weights.dtype)

    row_positions = positions[:, None]
    height, width = _photo_sides(mask)
    return CropWindow(rows=selection(row_positions, height), columns=selection(positions, width))


def close_up(images: Tensor, window: CropWindow) -> Tensor:
    """Crop each image to its window."""
    crops = window.rows @ images @ window.columns.transpose(2, 3)
    return _resized(crops, max(_LEAST_CLOSE_UP_PX, int(images.shape[-1]) // 2))


def paste_into_window(weights: Tensor, window: CropWindow) -> Tensor:
    """Return a close-up's weights at their place in the whole image, with zeros around them."""
    resized = _resized(weights, window.rows.shape[2])
    return window.rows.transpose(2, 3) @ resized @ window.columns


def _resized(images: Tensor, size_px: int) -> Tensor:
    return F.interpolate(images, size_px, mode="bilinear")


def _photo_sides(mask: PhotoMask) -> tuple[Tensor, Tensor]:
    """Return the photo's height and width, as shares of the square's side."""
    return mask.rows.mean((2, 3), keepdim=True), mask.columns.mean((2, 3), keepdim=True)


def _cell_positions(feature_map: Tensor) -> Tensor:
    """Return the cells' centres along one side, which runs from −0.5 to 0.5."""
    cells = int(feature_map.shape[-1])
    return feature_map.new_tensor((np.arange(cells) + 0.5) / cells) - 0.5


def _weighted_mean(feature_map: Tensor, weights: Tensor) -> Tensor:
    shares = weights / weights.sum((2, 3), keepdim=True)
    return (feature_map.flatten(2) @ shares.flatten(2).transpose(1, 2))[..., 0]


def _coverage(feature_map: Tensor, mask: PhotoMask) -> Tensor:
    """Return the share of each of the map's cells that is not padding."""
    size_px = int(mask.rows.shape[2])
    matrix = feature_map.new_tensor(_resize_matrix(size_px, int(feature_map.shape[-1])))
    return (matrix.T @ mask.rows) * (mask.columns @ matrix)


def _resized_like(values: Tensor, feature_map: Tensor) -> Tensor:
    old_size = int(values.shape[-1])
    new_size = int(feature_map.shape[-1])
    if old_size == new_size:
        return values
    matrix = values.new_tensor(_resize_matrix(old_size, new_size))
    return matrix.T @ values @ matrix


@cache
def _resize_matrix(old_size: int, new_size: int) -> NDArray[np.float64]:
    """Return the matrix (old × new) that enlarges a row linearly, or shrinks it by averaging.

    ONNX has no operator that averages for any ratio of sizes.
    """
    old_cells = np.arange(old_size)
    new_cells = np.arange(new_size)
    if new_size > old_size:
        positions = (new_cells + 0.5) * old_size / new_size - 0.5
        return np.stack([np.interp(positions, old_cells, unit) for unit in np.eye(old_size)])

    # Both are measured in old cells.
    old_starts = old_cells[:, None]
    new_starts = new_cells * old_size / new_size
    new_ends = new_starts + old_size / new_size
    overlaps = np.minimum(old_starts + 1, new_ends) - np.maximum(old_starts, new_starts)
    return overlaps.clip(min=0) * new_size / old_size
