"""Finds photos that look nearly the same, whatever their exposure, and under a small shift."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from recil.data.decoding import Framing

# Fixed, so that the split depends on neither --image-size nor --fit.
THUMBNAIL_PX = 32
_LONGEST_SHIFT_PX = 3
_BLUR_PX = 0.8  # tolerates shifts of less than a pixel
_LEAST_CORRELATION = 0.95
# Only a photo's nearest neighbours at a coarse resolution are compared in full.
_CANDIDATES = 8
_COARSE_PX = 4
_ROWS_AT_ONCE = 512


def thumbnail_framing(framing: Framing) -> Framing:
    return framing._replace(size_px=THUMBNAIL_PX, fit="squeeze")


def thumbnails_of(squares: Iterable[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    size = (THUMBNAIL_PX, THUMBNAIL_PX)
    return np.stack(
        [
            np.asarray(Image.fromarray(one).resize(size, Image.Resampling.BILINEAR))
            for one in squares
        ]
    )


def alike(
    thumbnails: NDArray[np.uint8], others: NDArray[np.uint8] | None = None
) -> Iterator[tuple[int, int, float]]:
    """Yield (index, other index, correlation) for each pair of near-duplicate thumbnails.

    The other index refers to `others` if that is given, and otherwise to `thumbnails`.
    """
    blurred = _blurred(thumbnails)
    among = blurred if others is None else _blurred(others)
    inner_px = THUMBNAIL_PX - 2 * _LONGEST_SHIFT_PX
    inner = slice(_LONGEST_SHIFT_PX, -_LONGEST_SHIFT_PX)
    centres = _unit_rows(among[:, inner, inner])
    for photo, candidates in enumerate(_nearest(blurred, among)):
        planes = np.ascontiguousarray(blurred[photo].transpose(2, 0, 1))
        windows = sliding_window_view(
            planes - planes.mean((1, 2), keepdims=True), (inner_px,) * 2, (1, 2)
        )
        shifts = windows.transpose(1, 2, 0, 3, 4).reshape(-1, 3 * inner_px**2)
        # The centres have a mean of 0, so a shift's own mean matters only for its length.
        sums = shifts.reshape(-1, inner_px**2) @ np.ones(inner_px**2, np.float32)
        squares = np.vecdot(shifts, shifts) - np.square(sums).reshape(-1, 3).sum(1) / inner_px**2
        correlations = (centres[candidates] @ shifts.T / np.sqrt(squares.clip(min=1))).max(1)
        for other, correlation in zip(candidates, correlations, strict=True):
            if correlation >= _LEAST_CORRELATION:
                yield photo, int(other), float(correlation)


def _blurred(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    return gaussian_filter(thumbnails.astype(np.float32), _BLUR_PX, axes=(1, 2))


def _nearest(images: NDArray[np.float32], among: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return the indices of each image's nearest neighbours, plus one as it may match itself."""
    own, others = _coarse(images), _coarse(among)
    count = min(_CANDIDATES + 1, len(among))
    return np.concatenate(
        [
            np.argpartition(-own[start : start + _ROWS_AT_ONCE] @ others.T, count - 1)[:, :count]
            for start in range(0, len(images), _ROWS_AT_ONCE)
        ]
    )


def _coarse(images: NDArray[np.float32]) -> NDArray[np.float32]:
    cell_px = THUMBNAIL_PX // _COARSE_PX
    cells = images.reshape(len(images), _COARSE_PX, cell_px, _COARSE_PX, cell_px, 3)
    return _unit_rows(cells.mean((2, 4)))


def _unit_rows(images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return one row per image. Their dot products are correlations, ignoring exposure and tint."""
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), 3, -1)
    rows = (planes - planes.mean(2, keepdims=True)).reshape(len(images), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1)
