"""Finds blurred and badly exposed photos."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from recil.data.photo import Photo

BLURRED, DARK, BRIGHT = "blurred", "too dark", "too bright"
_MOST_SHARE_OF_USUAL_SHARPNESS = 0.5
_DARK_HIGHLIGHTS, _BRIGHT_SHADOWS, _CLIPPED = 70, 170, 250
_MOST_EXTRA_CLIPPED_SHARE = 0.35


class Quality(NamedTuple):
    sharpness: float
    shadows: float  # the 1st percentile of the grey levels
    highlights: float  # the 99th percentile
    clipped_share: float  # the share of pixels that are pure white


class Flaw(NamedTuple):
    """A photo that is blurred, too dark or too bright, with the measurement that shows it."""

    photo: Photo
    kind: str
    evidence: str


def measure_quality(pixels: NDArray[np.uint8]) -> Quality:
    """Measure a photo's sharpness and exposure.

    Sharpness is the share of their slope that the steepest edges lose when the photo is blurred. So
    it depends neither on contrast nor on how much of the photo is featureless.
    """
    grey = np.asarray(Image.fromarray(pixels).convert("L"), dtype=np.float32)
    before, after = _steepest_slope(grey), _steepest_slope(gaussian_filter(grey, len(grey) / 150))
    shadows, highlights = np.percentile(grey[::2, ::2], (1, 99))
    sharpness = 1 - after / before if before else 0
    return Quality(sharpness, shadows, highlights, float((grey >= _CLIPPED).mean()))


def find_flaws(photos: Sequence[Photo], qualities: Sequence[Quality]) -> list[Flaw]:
    """Return the photos' flaws, the worst of each kind first.

    Sharpness and the share of pure white are judged against the median of the photo's context, so
    that a white table does not count as overexposure.
    """
    by_context = defaultdict(list)
    for photo, quality in zip(photos, qualities, strict=True):
        by_context[photo.context].append(quality)
    usual = {context: Quality(*np.median(all_, axis=0)) for context, all_ in by_context.items()}
    found = [
        (severity, Flaw(photo, kind, evidence))
        for photo, quality in zip(photos, qualities, strict=True)
        for severity, kind, evidence in _flaws(quality, usual[photo.context])
    ]
    return [flaw for _, flaw in sorted(found, key=lambda one: -one[0])]


def _flaws(own: Quality, usual: Quality) -> list[tuple[float, str, str]]:
    """Return the severity, kind and evidence of each flaw. Severity compares only within a kind."""
    if own.highlights < _DARK_HIGHLIGHTS:
        return [(-own.highlights, DARK, f"highlights at {own.highlights:.0f} of 255")]
    flaws = []
    if own.clipped_share > usual.clipped_share + _MOST_EXTRA_CLIPPED_SHARE:
        flaws.append((255 * own.clipped_share, BRIGHT, f"{own.clipped_share:.0%} is pure white"))
    elif own.shadows > _BRIGHT_SHADOWS:
        flaws.append((own.shadows, BRIGHT, f"shadows at {own.shadows:.0f} of 255"))
    if 0 <= own.sharpness < _MOST_SHARE_OF_USUAL_SHARPNESS * usual.sharpness:
        share = own.sharpness / usual.sharpness
        flaws.append((-share, BLURRED, f"{share:.0%} of the usual sharpness"))
    return flaws


def _steepest_slope(grey: NDArray[np.float32]) -> float:
    """Return the root mean square of the steepest 1% of an image's gradients."""
    squares = np.diff(grey, axis=0)[:, :-1] ** 2 + np.diff(grey, axis=1)[:-1] ** 2
    count = squares.size // 100
    return float(np.sqrt(np.partition(squares, -count, axis=None)[-count:].mean()))
