"""Finds photos that are blurred or badly exposed, and validation photos that training has too."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from recil.data.copies import changed_copies
from recil.data.photo import Photo
from recil.logs import reporting_progress

FLAW_KINDS = BLURRED, DARK, BRIGHT = "blurred", "too dark", "too bright"
_MOST_SHARE_OF_USUAL_SHARPNESS = 0.5
_BLACK, _DARK_HIGHLIGHTS, _BRIGHT_SHADOWS, _CLIPPED = 30, 70, 170, 250
_MOST_EXTRA_CLIPPED_SHARE, _MOST_LEVELS_OFF = 0.35, 30

Pixels = Mapping[str, NDArray[np.uint8]]  # keyed by file name


class _Quality(NamedTuple):
    sharpness: float
    shadows: float  # the 1st percentile of the grey levels
    highlights: float  # the 99th percentile
    clipped_share: float  # the share of pixels that are pure white


class Flaw(NamedTuple):
    """A photo that is blurred, too dark or too bright, with the measurement that shows it."""

    photo: Photo
    kind: str
    evidence: str


class Duplicate(NamedTuple):
    """A validation photo, and the training photo that is identical or nearly identical to it."""

    val: Photo
    train: Photo
    likeness: float

    @property
    def is_identical(self) -> bool:
        return self.val.digest == self.train.digest


def find_duplicates(photos: Sequence[Photo], thumbnails: Pixels) -> list[Duplicate]:
    """Pair each duplicated validation photo with its closest training photo, of any class.

    Identical pairs come first, and the rest follow by falling likeness.
    """
    train, val = ([one for one in photos if one.split == split] for split in ("train", "val"))
    if not (train and val):
        return []
    of_val, of_train = (np.stack([thumbnails[one.file] for one in own]) for own in (val, train))
    copies = changed_copies(val, of_val, train, of_train)
    best = {photo: Duplicate(photo, *match) for photo, match in copies.items()}
    # Compare digests too, since a featureless photo has no detail that its copy could match.
    twins = {photo.digest: photo for photo in train}
    best |= {one: Duplicate(one, twins[one.digest], 1) for one in val if one.digest in twins}
    return sorted(best.values(), key=lambda one: (not one.is_identical, -one.likeness))


def find_flaws(photos: Sequence[Photo], pixels: Pixels) -> list[Flaw]:
    """Return the photos' flaws, the worst of each kind first.

    Each photo is judged against the median of its context, so that a white table does not count
    as overexposure. Its exposure must be unusual for its class too, since parts differ in shade.
    """
    qualities, by_context = [], defaultdict(list)
    with reporting_progress("Checking sharpness and exposure", len(photos)) as bar:
        for photo in photos:
            qualities.append(quality := _quality(pixels[photo.file]))
            by_context[photo.context].append(quality)
            bar.advance(1)
    usual = {context: _Quality(*np.median(all_, axis=0)) for context, all_ in by_context.items()}
    by_class = defaultdict(list)
    for photo, quality in zip(photos, qualities, strict=True):
        by_class[photo.class_name, photo.context].append(quality)
    of_class = {key: _Quality(*np.median(all_, axis=0)) for key, all_ in by_class.items()}
    found = [
        (severity, Flaw(photo, kind, evidence))
        for photo, quality in zip(photos, qualities, strict=True)
        for severity, kind, evidence in _flaws(
            quality, usual[photo.context], of_class[photo.class_name, photo.context]
        )
    ]
    return [flaw for _, flaw in sorted(found, key=lambda one: -one[0])]


def _quality(pixels: NDArray[np.uint8]) -> _Quality:
    """Measure a photo's sharpness and exposure.

    Sharpness is the share of their slope that the steepest edges lose when the photo is blurred. So
    it depends neither on contrast nor on how much of the photo is featureless.
    """
    grey = np.asarray(Image.fromarray(pixels).convert("L"), dtype=np.float32)
    before, after = _steepest_slope(grey), _steepest_slope(gaussian_filter(grey, len(grey) / 150))
    shadows, highlights = np.percentile(grey[::2, ::2], (1, 99))
    sharpness = 1 - after / before if before else 0
    return _Quality(sharpness, shadows, highlights, float((grey >= _CLIPPED).mean()))


def _flaws(own: _Quality, usual: _Quality, of_class: _Quality) -> list[tuple[float, str, str]]:
    """Return the severity, kind and evidence of each flaw. Severity compares only within a kind."""
    if own.highlights < min(_DARK_HIGHLIGHTS, max(_BLACK, of_class.highlights - _MOST_LEVELS_OFF)):
        return [(-own.highlights, DARK, f"highlights at {own.highlights:.0f} of 255")]
    flaws = []
    if (
        own.clipped_share
        > max(usual.clipped_share, of_class.clipped_share) + _MOST_EXTRA_CLIPPED_SHARE
    ):
        flaws.append((255 * own.clipped_share, BRIGHT, f"{own.clipped_share:.0%} is pure white"))
    elif own.shadows > max(_BRIGHT_SHADOWS, of_class.shadows + _MOST_LEVELS_OFF):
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
