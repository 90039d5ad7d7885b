"""Finds blurred and badly exposed photos, and near-duplicates between training and validation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from recil.data.copies import find_changed_copies
from recil.data.photo import Photo
from recil.logs import reporting_progress

BLURRED = "blurred"
TOO_DARK = "too dark"
TOO_BRIGHT = "too bright"
FLAW_KINDS = (BLURRED, TOO_DARK, TOO_BRIGHT)

# Grey levels, from 0 to 255.
_BLACK_LEVEL = 30  # highlights below it are too dark for any class
_DARK_HIGHLIGHTS_LEVEL = 70
_BRIGHT_SHADOWS_LEVEL = 170
_CLIPPED_LEVEL = 250
_LEVEL_TOLERANCE = 30  # around the median of a photo's class

_CLIPPED_SHARE_TOLERANCE = 0.35
_MIN_SHARE_OF_USUAL_SHARPNESS = 0.5

PixelsByFile = Mapping[str, NDArray[np.uint8]]


class Flaw(NamedTuple):
    """A photo that is blurred, too dark or too bright, with the measurement that shows it."""

    photo: Photo
    kind: str
    evidence: str


class Duplicate(NamedTuple):
    """A validation photo, and the training photo that is identical or nearly identical to it."""

    val: Photo
    train: Photo
    likeness: float  # 1 for identical photos

    @property
    def is_identical(self) -> bool:
        return self.val.digest == self.train.digest


class _Quality(NamedTuple):
    sharpness: float
    shadows: float  # the 1st percentile of the grey levels
    highlights: float  # the 99th percentile
    clipped_share: float  # the share of pixels that are pure white


class _RatedFlaw(NamedTuple):
    flaw: Flaw
    severity: float  # comparable only between flaws of one kind


def find_duplicates(photos: Sequence[Photo], thumbnails: PixelsByFile) -> list[Duplicate]:
    """Pair each duplicated validation photo with its closest training photo, of any class.

    Identical pairs come first, and the rest follow by falling likeness.
    """
    train = [photo for photo in photos if photo.split == "train"]
    val = [photo for photo in photos if photo.split == "val"]
    if not train or not val:
        return []

    val_thumbnails = np.stack([thumbnails[photo.file] for photo in val])
    train_thumbnails = np.stack([thumbnails[photo.file] for photo in train])
    matches = find_changed_copies(val, val_thumbnails, train, train_thumbnails)
    duplicates = {
        photo: Duplicate(photo, original, likeness)
        for photo, (original, likeness) in matches.items()
    }

    # Compare digests too, since a featureless photo has no detail that its copy could match.
    train_by_digest = {photo.digest: photo for photo in train}
    for photo in val:
        if photo.digest in train_by_digest:
            duplicates[photo] = Duplicate(photo, train_by_digest[photo.digest], likeness=1)

    return sorted(duplicates.values(), key=lambda pair: (not pair.is_identical, -pair.likeness))


def find_flaws(photos: Sequence[Photo], pixels: PixelsByFile) -> list[Flaw]:
    """Return the photos' flaws, the worst of each kind first.

    Each photo is judged against the median of its context, so that a white table does not count
    as overexposure. Its exposure must be unusual for its class too, since parts differ in shade.
    """
    qualities = []
    by_context = defaultdict(list)
    by_class_and_context = defaultdict(list)
    with reporting_progress("Checking sharpness and exposure", len(photos)) as progress:
        for photo in photos:
            quality = _measure_quality(pixels[photo.file])
            qualities.append(quality)
            by_context[photo.context].append(quality)
            by_class_and_context[photo.class_name, photo.context].append(quality)
            progress.advance(1)
    context_medians = {key: _median(group) for key, group in by_context.items()}
    class_medians = {key: _median(group) for key, group in by_class_and_context.items()}

    rated_flaws = []
    for photo, quality in zip(photos, qualities, strict=True):
        context_median = context_medians[photo.context]
        class_median = class_medians[photo.class_name, photo.context]
        rated_flaws += _rate_flaws(photo, quality, context_median, class_median)
    rated_flaws.sort(key=lambda rated: -rated.severity)
    return [rated.flaw for rated in rated_flaws]


def _measure_quality(pixels: NDArray[np.uint8]) -> _Quality:
    """Measure a photo's sharpness and exposure.

    Sharpness is the share of their slope that the steepest edges lose when the photo is blurred. So
    it depends neither on contrast nor on how much of the photo is featureless.
    """
    grey = np.asarray(Image.fromarray(pixels).convert("L"), dtype=np.float32)
    slope = _steepest_slope(grey)
    blurred_slope = _steepest_slope(gaussian_filter(grey, sigma=len(grey) / 150))
    shadows, highlights = np.percentile(grey[::2, ::2], (1, 99))
    return _Quality(
        sharpness=1 - blurred_slope / slope if slope else 0,
        shadows=shadows,
        highlights=highlights,
        clipped_share=float((grey >= _CLIPPED_LEVEL).mean()),
    )


def _steepest_slope(grey: NDArray[np.float32]) -> float:
    """Return the root mean square of the steepest 1% of an image's gradients."""
    squared_gradients = np.diff(grey, axis=0)[:, :-1] ** 2 + np.diff(grey, axis=1)[:-1] ** 2
    count = squared_gradients.size // 100
    steepest = np.partition(squared_gradients, -count, axis=None)[-count:]
    return float(np.sqrt(steepest.mean()))


def _median(qualities: Sequence[_Quality]) -> _Quality:
    return _Quality(*np.median(qualities, axis=0))


def _rate_flaws(
    photo: Photo, quality: _Quality, context_median: _Quality, class_median: _Quality
) -> list[_RatedFlaw]:
    """Return a photo's flaws. One that is too dark is not checked for anything else."""
    dark_for_the_class = max(_BLACK_LEVEL, class_median.highlights - _LEVEL_TOLERANCE)
    if quality.highlights < min(_DARK_HIGHLIGHTS_LEVEL, dark_for_the_class):
        flaw = Flaw(photo, TOO_DARK, f"highlights at {quality.highlights:.0f} of 255")
        return [_RatedFlaw(flaw, severity=-quality.highlights)]

    flaws = []
    usual_clipped_share = max(context_median.clipped_share, class_median.clipped_share)
    bright_for_the_class = class_median.shadows + _LEVEL_TOLERANCE
    if quality.clipped_share > usual_clipped_share + _CLIPPED_SHARE_TOLERANCE:
        flaw = Flaw(photo, TOO_BRIGHT, f"{quality.clipped_share:.0%} is pure white")
        flaws.append(_RatedFlaw(flaw, severity=255 * quality.clipped_share))
    elif quality.shadows > max(_BRIGHT_SHADOWS_LEVEL, bright_for_the_class):
        flaw = Flaw(photo, TOO_BRIGHT, f"shadows at {quality.shadows:.0f} of 255")
        flaws.append(_RatedFlaw(flaw, severity=quality.shadows))

    if 0 <= quality.sharpness < _MIN_SHARE_OF_USUAL_SHARPNESS * context_median.sharpness:
        share = quality.sharpness / context_median.sharpness
        flaw = Flaw(photo, BLURRED, f"{share:.0%} of the usual sharpness")
        flaws.append(_RatedFlaw(flaw, severity=-share))
    return flaws
