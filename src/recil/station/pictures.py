"""Makes the pictures of the page: a close-up of the part in a photo, or the whole photo."""

import io

import numpy as np
from PIL import Image, ImageFilter

from recil.data.decoding import Framing, decode
from recil.data.disturbances import without_padding
from recil.errors import InputError, reason_for
from recil.station.settings import MAX_MEGAPIXELS

_WHOLE_PX = 1024
_TILE_PX = 320
_MAP_PX = 96
# Small parts all get the same zoom, since some parts differ only in size.
_MIN_WINDOW_SHARE = 0.4
_WINDOW_MARGIN = 1.5


def upright_photo(content: bytes, framing: Framing) -> Image.Image:
    """Decode the region of a photo that the model sees, or raise `InputError`."""
    framing = framing._replace(size_px=_WHOLE_PX, fit="pad")
    try:
        square = decode(io.BytesIO(content), framing, MAX_MEGAPIXELS * 10**6).square
    except Exception as error:  # each decoder raises its own type
        cause = f"That photo cannot be read: {reason_for(error)}."
        raise InputError(cause, "Take another.") from None
    return Image.fromarray(without_padding(np.asarray(square)))


def picture_of(content: bytes, framing: Framing, is_whole: bool) -> bytes:
    """Return a JPEG of the whole photo, or a small one of the part in it."""
    photo = upright_photo(content, framing)
    if not is_whole:
        photo = photo.crop(window_around_part(photo))
        photo.thumbnail((_TILE_PX, _TILE_PX))
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def window_around_part(photo: Image.Image) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of a box around what stands out near the centre."""
    weights = _salience(photo)
    spans = [_central_span(weights.sum(0)), _central_span(weights.sum(1))]
    extents_px = [
        (end - start) * side for (start, end), side in zip(spans, photo.size, strict=True)
    ]
    window_px = max(_WINDOW_MARGIN * max(extents_px), _MIN_WINDOW_SHARE * max(photo.size))

    corners = []
    for (start, end), side_px in zip(spans, photo.size, strict=True):
        length_px = min(side_px, round(window_px))
        first_px = round(side_px * (start + end) / 2 - length_px / 2)
        first_px = min(max(first_px, 0), side_px - length_px)
        corners.append((first_px, first_px + length_px))
    (left, right), (top, bottom) = corners
    return left, top, right, bottom


def _salience(photo: Image.Image) -> np.ndarray:
    """Return how far each spot's colour is from that of its surroundings, less so at the edges."""
    small = photo.resize((_MAP_PX, _MAP_PX), Image.Resampling.BOX)
    spot = np.asarray(small.filter(ImageFilter.GaussianBlur(1)), float)
    surroundings = np.asarray(small.filter(ImageFilter.GaussianBlur(_MAP_PX / 8)), float)
    contrast = np.linalg.norm(spot - surroundings, axis=2)
    centrality = np.exp(-0.5 * np.square(np.linspace(-0.5, 0.5, _MAP_PX) / 0.35))
    return (contrast * np.outer(centrality, centrality)) ** 4 + 1e-9


def _central_span(weights: np.ndarray) -> tuple[float, float]:
    """Return where nine tenths of the weight begin and end, as shares of the length."""
    start, end = np.searchsorted(weights.cumsum() / weights.sum(), [0.05, 0.95])
    return start / len(weights), (end + 1) / len(weights)
