"""Detects near-duplicates by the largest patch difference after alignment.

Photos from a fixed camera share most of their pixels, so an overall similarity would join them all.
Instead, two thumbnails are compared in three steps:

1. Their Fourier magnitudes, which a shift does not change, select a few candidate pairs.
2. Phase correlation finds a pair's shift and mirroring, and Lucas-Kanade refines the alignment.
3. The pair is a near-duplicate if even its most different patch is similar.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import irfft2, rfft2
from scipy.ndimage import gaussian_filter, map_coordinates, uniform_filter

from recil.data.decoding import Framing
from recil.data.disturbances import Pixels, without_padding
from recil.data.links import Link, group_numbers

Floats = NDArray[np.float32]

# Fixed, so that the split depends on neither --image-size nor --fit.
THUMBNAIL_PX = 64
_WINDOW = np.sqrt(np.outer(np.hanning(THUMBNAIL_PX), np.hanning(THUMBNAIL_PX)), dtype=np.float32)
_GRID = np.indices((THUMBNAIL_PX, THUMBNAIL_PX), np.float32)  # each pixel's row and column

# Selecting candidates
_CANDIDATES = 3
_FREQUENCIES = 20
_ROWS_AT_ONCE = 512

# Aligning
_MIRROR_AXES = ((), (1,), (0,), (0, 1))
_LEAST_PHASE_PEAK = 0.3
_LONGEST_SHIFT_PX = 8
_ALIGNING_STEPS = 3
_EDGE_PX = 5

# Comparing patches
_PATCH_PX = 9
_MOST_MISMATCH = 0.25
_COMPRESSION_NOISE = 6  # in squared grey levels
_USUAL_DETAIL_PEAK = 5  # the richest patch's detail, over the mean
_MOST_STRICTNESS = 3

# Recognising a fixed camera
_NOISE_FLOOR = 50  # in grey levels
_MOST_CHANGE_IF_FIXED = 0.04  # as a share of the brightness


class NearDuplicate(NamedTuple):
    first: int  # an index into the first set of thumbnails
    second: int
    similarity: float  # from 0 to 1


def thumbnail_framing(framing: Framing) -> Framing:
    return framing._replace(size_px=THUMBNAIL_PX, fit="squeeze")


def thumbnails_of(squares: Iterable[Pixels]) -> Pixels:
    """Resize a model's inputs to thumbnails, without their padding."""
    thumbnails = []
    for square in squares:
        photo = Image.fromarray(without_padding(square))
        thumbnail = photo.resize((THUMBNAIL_PX, THUMBNAIL_PX), Image.Resampling.BILINEAR)
        thumbnails.append(np.asarray(thumbnail))
    return np.stack(thumbnails)


def near_duplicates(thumbnails: Pixels, others: Pixels) -> Iterator[NearDuplicate]:
    """Yield the near-duplicates between two sets of thumbnails."""
    details = _details(thumbnails)
    other_details = _details(others)
    all_rows = np.arange(len(thumbnails))
    for first, second in _candidates(_spectra(thumbnails), _spectra(others), all_rows, _CANDIDATES):
        mismatch = _mismatch(details[first], other_details[second])
        if mismatch <= _MOST_MISMATCH:
            yield NearDuplicate(first, second, similarity=1 - mismatch)


def near_duplicate_links(thumbnails: Pixels) -> list[Link]:
    """Return enough near-duplicate pairs to connect each group of such thumbnails."""
    details = _details(thumbnails)
    spectra = _spectra(thumbnails)
    links: list[Link] = []
    tried: set[Link] = set()
    groups = np.arange(len(thumbnails))
    rows = np.arange(len(thumbnails))
    candidate_count = _CANDIDATES
    while len(rows):
        candidates = _candidates(spectra, spectra, rows, candidate_count, groups)
        pairs = {(min(pair), max(pair)) for pair in candidates}
        new_links = [
            (first, second)
            for first, second in sorted(pairs - tried)
            if _mismatch(details[first], details[second]) <= _MOST_MISMATCH
        ]
        tried |= pairs
        links += new_links
        groups = np.array(group_numbers(len(groups), links))

        # A group that has grown looks further, so that a large burst does not fall into cliques.
        grown_groups = [groups[first] for first, _ in new_links]
        rows = np.flatnonzero(np.isin(groups, grown_groups))
        candidate_count = 1
    return links


def has_fixed_camera(thumbnails: Pixels) -> bool:
    """Return whether most of the frame stays as it is from photo to photo, exposure aside."""
    log_greys = np.log(_grey(thumbnails[:, ::4, ::4]) + _NOISE_FLOOR)
    changes = log_greys - np.median(log_greys, axis=0)
    changes -= np.median(changes, axis=(1, 2), keepdims=True)
    return bool(np.median(np.abs(changes)) < _MOST_CHANGE_IF_FIXED)


def _grey(pixels: Pixels) -> Floats:
    return np.einsum("...c,c", pixels, np.array([0.3, 0.59, 0.11], np.float32))


def _details(thumbnails: Pixels) -> Floats:
    """Return the edges and the texture, without the lighting and the noise."""
    greys = gaussian_filter(_grey(thumbnails), 0.8, axes=(1, 2))
    return greys - uniform_filter(greys, 7, axes=(1, 2))


def _spectra(thumbnails: Pixels) -> Floats:
    return np.stack([_spectrum(thumbnail) for thumbnail in thumbnails])


def _spectrum(thumbnail: Pixels) -> Floats:
    """Return a unit vector that hardly changes with a shift, a mirroring or the exposure."""
    grey = _grey(thumbnail)
    magnitudes = np.abs(rfft2((grey - grey.mean()) * _WINDOW)[:, :_FREQUENCIES])
    frequencies = np.arange(_FREQUENCIES)
    symmetric = magnitudes[frequencies] + magnitudes[-frequencies]
    radii = np.hypot(frequencies, frequencies[:, None])
    vector = np.sqrt(symmetric * radii).ravel()
    vector -= vector.mean()
    length = max(float(np.linalg.norm(vector)), 1e-6)
    return (vector / length).astype(np.float32)


def _candidates(
    spectra: Floats,
    other_spectra: Floats,
    rows: NDArray[np.intp],
    count: int,
    groups: NDArray[np.intp] | None = None,
) -> Iterator[tuple[int, int]]:
    """Pair each of `rows` with its `count` nearest other spectra, outside its own group if any."""
    count = min(count, len(other_spectra))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        batch = rows[start : start + _ROWS_AT_ONCE]
        similarities = spectra[batch] @ other_spectra.T
        if groups is not None:
            similarities[groups[batch, None] == groups] = -1
        nearest = np.argpartition(-similarities, count - 1)[:, :count]
        for position, row in enumerate(batch.tolist()):
            for other in nearest[position].tolist():
                if similarities[position, other] > 0:
                    yield row, other


def _mismatch(first: Floats, second: Floats) -> float:
    """Return the share of the detail that differs in the worst patch, once both are aligned."""
    mirrorings = np.stack([np.flip(second, axes) for axes in _MIRROR_AXES])
    correlations = _phase_correlations(first, mirrorings)
    if correlations.max() < _LEAST_PHASE_PEAK:
        return 1
    best, *peak = np.unravel_index(correlations.argmax(), correlations.shape)
    shift_px = np.array(peak) - _LONGEST_SHIFT_PX
    aligned, overlap = _align(first, mirrorings[best], shift_px)
    return _largest_patch_difference(first * overlap, aligned)


def _phase_correlations(reference: Floats, images: Floats) -> Floats:
    """Return how well each image matches the reference at each small shift; no shift is central."""
    products = rfft2(images * _WINDOW) * rfft2(reference * _WINDOW).conj()
    magnitudes = np.abs(products)
    phases = products / (magnitudes + 0.01 * magnitudes.mean() + 1e-6)
    correlations = irfft2(phases) / (np.abs(phases).mean() + 1e-6)
    centred = np.roll(correlations, _LONGEST_SHIFT_PX, axis=(1, 2))
    side_px = 2 * _LONGEST_SHIFT_PX + 1
    return centred[:, :side_px, :side_px]


def _align(
    reference: Floats, image: Floats, shift_px: NDArray[np.int64]
) -> tuple[Floats, NDArray[np.bool_]]:
    """Move, zoom and turn `image` a little onto `reference` (Lucas and Kanade 1981).

    Return the moved image, and a mask of the pixels that both have, away from their edges.
    """
    rows, columns = _GRID / THUMBNAIL_PX - 0.5
    affine_terms = np.stack([rows, columns, np.ones_like(reference)])
    gradients = np.array(np.gradient(reference))
    full_jacobian = (gradients[:, None] * affine_terms).reshape(6, -1)
    reference_mask = _away_from_edges(_GRID)

    coordinates = _GRID + shift_px[:, None, None]
    for _ in range(1 + _ALIGNING_STEPS):
        overlap = reference_mask & _away_from_edges(coordinates)
        moved = map_coordinates(image, coordinates, order=1) * overlap
        gain = np.linalg.norm(reference * overlap) / (np.linalg.norm(moved) + 1e-6)
        residual = (reference - gain * moved).ravel()
        jacobian = full_jacobian * overlap.ravel()
        step = np.linalg.solve(jacobian @ jacobian.T + 1e-3 * np.eye(6), jacobian @ residual)
        coordinates = coordinates + np.tensordot(step.reshape(2, 3), affine_terms, 1)
    return moved, overlap


def _away_from_edges(coordinates: NDArray[np.floating]) -> NDArray[np.bool_]:
    is_inside = (coordinates >= _EDGE_PX) & (coordinates < THUMBNAIL_PX - _EDGE_PX)
    return np.asarray(is_inside.all(axis=0))


def _largest_patch_difference(first: Floats, second: Floats) -> float:
    """Compare two aligned images. `second` is scaled in place to the contrast of `first`."""
    first_power = np.square(first).mean()
    second_power = np.square(second).mean()
    second *= np.sqrt(first_power / (second_power + 1e-6))

    differences = uniform_filter(np.square(first - second), _PATCH_PX)
    details = uniform_filter(np.square(first) + np.square(second), _PATCH_PX)
    details += first_power + _COMPRESSION_NOISE  # in a plain patch, only noise is left to differ
    # Small parts on a plain ground are all blobs at this size, so they must match more closely.
    strictness = np.clip(details.max() / details.mean() / _USUAL_DETAIL_PEAK, 1, _MOST_STRICTNESS)
    return float(strictness * (differences / details).max())
