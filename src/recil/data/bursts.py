"""Finds bursts: shots of one class that were taken moments apart, or look nearly the same."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

# Fixed, so that the split does not depend on --image-size.
THUMBNAIL_PX = 32
_LONGEST_PAUSE_S = 2
_LONGEST_SHIFT_PX = 3
_BLUR_PX = 0.8  # which forgives a shift by part of a pixel
_LEAST_CORRELATION = 0.95
# Only a photo's nearest few, by a coarse likeness, are compared in full.
_CANDIDATES = 8
_COARSE_PX = 4
_ROWS_AT_ONCE = 512


def find_bursts(thumbnails: NDArray[np.uint8], taken_s: NDArray[np.float64]) -> NDArray[np.int32]:
    """A number for each photo, which those of one burst share."""
    by_time = np.argsort(taken_s)
    close = np.flatnonzero(np.diff(taken_s[by_time]) <= _LONGEST_PAUSE_S)
    pairs = np.array([*zip(by_time[close], by_time[close + 1], strict=True), *_alike(thumbnails)])
    pairs = pairs.reshape(-1, 2).astype(int)
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(thumbnails),) * 2)
    return connected_components(links, directed=False)[1]


def _alike(thumbnails: NDArray[np.uint8]) -> list[tuple[int, int]]:
    blurred = gaussian_filter(thumbnails.astype(np.float32), _BLUR_PX, axes=(1, 2))
    inner_px = THUMBNAIL_PX - 2 * _LONGEST_SHIFT_PX
    corners = list(product(range(2 * _LONGEST_SHIFT_PX + 1), repeat=2))
    inner = slice(_LONGEST_SHIFT_PX, -_LONGEST_SHIFT_PX)
    centres = _unit(blurred[:, inner, inner])
    pairs = []
    for photo, candidates in enumerate(_nearest(blurred)):
        shifts = np.stack([blurred[photo, y : y + inner_px, x : x + inner_px] for y, x in corners])
        correlations = (centres[candidates] @ _unit(shifts).T).max(1)
        pairs += [(photo, other) for other in candidates[correlations >= _LEAST_CORRELATION]]
    return pairs


def _nearest(images: NDArray[np.float32]) -> NDArray[np.intp]:
    """Each image's nearest, itself among them."""
    cell_px = THUMBNAIL_PX // _COARSE_PX
    cells = images.reshape(len(images), _COARSE_PX, cell_px, _COARSE_PX, cell_px, 3)
    coarse = _unit(cells.mean((2, 4)))
    count = min(_CANDIDATES + 1, len(images))
    return np.concatenate(
        [
            np.argpartition(-coarse[start : start + _ROWS_AT_ONCE] @ coarse.T, count - 1)[:, :count]
            for start in range(0, len(images), _ROWS_AT_ONCE)
        ]
    )


def _unit(images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Rows whose product is the correlation of two images, whatever their exposure and tint."""
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), 3, -1)
    rows = (planes - planes.mean(2, keepdims=True)).reshape(len(images), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1)
