"""Finds copies and neighbouring frames: photos that show the same thing in every place.

Photos from a fixed camera share most of their pixels, so an overall likeness would join them all.
Two photos are therefore aligned, and judged by the place where they differ most.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import irfft2, rfft2
from scipy.ndimage import gaussian_filter, map_coordinates, uniform_filter

from recil.data.decoding import Framing
from recil.data.disturbances import Pixels, without_padding
from recil.data.links import Link, joined

Planes = NDArray[np.float32]

# Fixed, so that the split depends on neither --image-size nor --fit.
THUMBNAIL_PX = 64
# The spectra name a few candidates, whatever their shift, and the phases then give that shift.
_CANDIDATES, _FREQUENCIES, _LEAST_PHASE_PEAK = 3, 20, 0.3
_LONGEST_SHIFT_PX, _ALIGNING_STEPS = 8, 3
_PLACE_PX, _MOST_MISMATCH = 9, 0.25
_COMPRESSION_NOISE = 6  # in squared grey levels
_USUAL_PEAK, _MOST_STRICTNESS = 5, 3
_NOISE_FLOOR, _MOST_CHANGE_IF_FIXED = 50, 0.04  # in grey levels, and as a share of the brightness
_ROWS_AT_ONCE = 512
_MIRRORINGS = ((), (1,), (0,), (0, 1))
_WINDOW = np.sqrt(np.outer(*[np.hanning(THUMBNAIL_PX)] * 2), dtype=np.float32)
_PLACES = np.indices((THUMBNAIL_PX,) * 2, np.float32)


def thumbnail_framing(framing: Framing) -> Framing:
    return framing._replace(size_px=THUMBNAIL_PX, fit="squeeze")


def thumbnails_of(squares: Iterable[Pixels]) -> Pixels:
    size, photos = (THUMBNAIL_PX,) * 2, (Image.fromarray(without_padding(one)) for one in squares)
    return np.stack([np.asarray(one.resize(size, Image.Resampling.BILINEAR)) for one in photos])


def alike(thumbnails: Pixels, others: Pixels) -> Iterator[tuple[int, int, float]]:
    """Yield (index, other index, likeness from 0 to 1) for each pair that shows the same."""
    own, theirs, rows = _details(thumbnails), _details(others), np.arange(len(thumbnails))
    for at, other in _candidates(_spectra(thumbnails), _spectra(others), rows, _CANDIDATES, None):
        if (mismatch := _mismatch(own[at], theirs[other])) <= _MOST_MISMATCH:
            yield at, other, 1 - mismatch


def alike_pairs(thumbnails: Pixels) -> list[Link]:
    """Return enough pairs that show the same to connect each group of such thumbnails."""
    details, spectra = _details(thumbnails), _spectra(thumbnails)
    groups = rows = np.arange(len(thumbnails))
    links, tried, count = list[Link](), set[Link](), _CANDIDATES
    while len(rows):
        pairs = {(min(one), max(one)) for one in _candidates(spectra, spectra, rows, count, groups)}
        found = [
            one for one in sorted(pairs - tried) if _mismatch(*details[[*one]]) <= _MOST_MISMATCH
        ]
        links, tried = links + found, tried | pairs
        groups = np.array(joined(len(groups), links))
        # A group that has grown looks further, so that a large burst does not fall into cliques.
        rows, count = np.flatnonzero(np.isin(groups, [groups[at] for at, _ in found])), 1
    return links


def has_fixed_camera(thumbnails: Pixels) -> bool:
    """Return whether most of the frame stays as it is from photo to photo, exposure aside."""
    greys = np.log(_grey(thumbnails[:, ::4, ::4]) + _NOISE_FLOOR)
    changes = greys - np.median(greys, 0)
    changes -= np.median(changes, (1, 2), keepdims=True)
    return bool(np.median(np.abs(changes)) < _MOST_CHANGE_IF_FIXED)


def _grey(pixels: Pixels) -> Planes:
    return np.einsum("...c,c", pixels, np.array([0.3, 0.59, 0.11], np.float32))


def _details(thumbnails: Pixels) -> Planes:
    """Return the edges and the texture, without the lighting and the noise."""
    greys = gaussian_filter(_grey(thumbnails), 0.8, axes=(1, 2))
    return greys - uniform_filter(greys, 7, axes=(1, 2))


def _candidates(
    own: Planes, among: Planes, rows: NDArray[np.intp], count: int, groups: NDArray[np.intp] | None
) -> Iterator[tuple[int, int]]:
    """Pair each of `rows` with its nearest spectra, which must be of other `groups`, if any."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        similarities = own[some] @ among.T
        if groups is not None:
            similarities[groups[some, None] == groups] = -1
        nearest = np.argpartition(-similarities, min(count, len(among)) - 1)[:, :count]
        for at, row, others in zip(some.tolist(), similarities, nearest.tolist(), strict=True):
            yield from ((at, other) for other in others if row[other] > 0)


def _spectra(thumbnails: Pixels) -> Planes:
    return np.stack([*map(_spectrum, thumbnails)])


def _spectrum(thumbnail: Pixels) -> Planes:
    """Return a unit vector that hardly changes with a shift, a mirroring or the exposure."""
    grey, rows = _grey(thumbnail), np.arange(_FREQUENCIES)
    strengths = np.abs(rfft2((grey - grey.mean()) * _WINDOW)[:, :_FREQUENCIES])
    vector = np.sqrt((strengths[rows] + strengths[-rows]) * np.hypot(rows, rows[:, None])).ravel()
    vector -= vector.mean()
    return (vector / max(float(np.linalg.norm(vector)), 1e-6)).astype(np.float32)


def _mismatch(first: Planes, second: Planes) -> float:
    """Return the share of the detail that differs in the worst place, once both are aligned."""
    versions = np.stack([np.flip(second, axes) for axes in _MIRRORINGS])
    products = rfft2(versions * _WINDOW) * rfft2(first * _WINDOW).conj()
    strengths = np.abs(products)
    phases = products / (strengths + 0.01 * strengths.mean() + 1e-6)
    peaks = np.roll(irfft2(phases) / (np.abs(phases).mean() + 1e-6), _LONGEST_SHIFT_PX, (1, 2))
    near = peaks[:, : 2 * _LONGEST_SHIFT_PX + 1, : 2 * _LONGEST_SHIFT_PX + 1]
    version, *shift_px = np.unravel_index(near.argmax(), near.shape)
    if near.max() < _LEAST_PHASE_PEAK:
        return 1
    moved, is_shared = _aligned(first, versions[version], np.array(shift_px) - _LONGEST_SHIFT_PX)
    first = first * is_shared
    powers = np.square(first).mean(), np.square(moved).mean()
    moved *= np.sqrt(powers[0] / (powers[1] + 1e-6))
    differences = uniform_filter(np.square(first - moved), _PLACE_PX)
    # In a plain place, only noise is left to differ.
    details = uniform_filter(np.square(first) + np.square(moved), _PLACE_PX)
    details += powers[0] + _COMPRESSION_NOISE
    # Small parts on a plain ground are all blobs at this size, so they must match more closely.
    strictness = np.clip(details.max() / details.mean() / _USUAL_PEAK, 1, _MOST_STRICTNESS)
    return float(strictness * (differences / details).max())


def _aligned(
    first: Planes, second: Planes, shift_px: NDArray[np.int64]
) -> tuple[Planes, NDArray[np.bool_]]:
    """Move, zoom and turn `second` a little onto `first` (Lucas and Kanade 1981).

    The second value marks the pixels that both have, away from their edges.
    """
    terms = np.stack([*(_PLACES / THUMBNAIL_PX - 0.5), np.ones_like(first)])
    slopes = (np.array(np.gradient(first))[:, None] * terms).reshape(6, -1)
    places, edge_px = _PLACES + shift_px[:, None, None], 5
    is_inner = ((edge_px <= _PLACES) & (THUMBNAIL_PX - edge_px > _PLACES)).all(0)
    for _ in range(1 + _ALIGNING_STEPS):
        is_shared = is_inner & ((places >= edge_px) & (places < THUMBNAIL_PX - edge_px)).all(0)
        moved = map_coordinates(second, places, order=1) * is_shared
        used = slopes * is_shared.ravel()
        gain = np.linalg.norm(first * is_shared) / (np.linalg.norm(moved) + 1e-6)
        step = np.linalg.solve(
            used @ used.T + 1e-3 * np.eye(6), used @ (first - gain * moved).ravel()
        )
        places = places + np.tensordot(step.reshape(2, 3), terms, 1)
    return moved, np.asarray(is_shared)
