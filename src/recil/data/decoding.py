"""Decodes a photo of any supported format into an upright RGB square."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif")
# A phone's largest photo has 200 million pixels.
MOST_PIXELS = 250_000_000
# Only these are tried, whatever the suffix: some of Pillow's other decoders run external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "HEIF")
# A JPEG can be decoded at 1/2, 1/4 or 1/8 size. This margin over the target keeps resizing smooth.
_DRAFT_MARGIN = 1.5

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MOST_PIXELS)


class Decoded(NamedTuple):
    square: Image.Image
    taken_s: float = math.nan  # by the camera's clock


class UnusablePhotoError(Exception):
    """A photo cannot be used. The message gives the reason in a few words."""


def decode(file: IO[bytes], size_px: int) -> Decoded:
    """Decode a photo and resize it to a square without cropping, as the paper does."""
    with _open(file) as photo:
        taken_s = _capture_time_s(photo)
        photo.draft(None, (_draft_px(size_px),) * 2)
        ImageOps.exif_transpose(photo, in_place=True)
        return Decoded(_rgb(photo).resize((size_px, size_px), Image.Resampling.BILINEAR), taken_s)


def describe_decoding(size_px: int) -> dict[str, object]:
    """Return all that `decode` does to a photo, for a model's metadata."""
    return {
        "before_the_model": "decode a JPEG at 1/8, 1/4 or 1/2 size, the smallest whose sides are "
        "at least jpeg_draft_px (Pillow's draft); turn upright by EXIF; keep the upper 8 of 16 "
        "bits; lay transparency on white; convert to RGB, ignoring any colour profile; resize the "
        "whole photo to a square of size_px",
        "jpeg_draft_px": _draft_px(size_px),
        "resample": "bilinear, antialiased (Pillow)",
    }


def _draft_px(size_px: int) -> int:
    return math.ceil(_DRAFT_MARGIN * size_px)


def _open(file: IO[bytes]) -> Image.Image:
    too_large = UnusablePhotoError(f"over the limit of {MOST_PIXELS // 10**6} megapixels")
    try:
        photo = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise UnusablePhotoError("not an image") from None
    except Image.DecompressionBombError:
        raise too_large from None
    if photo.width * photo.height > MOST_PIXELS:
        raise too_large
    return photo


def _rgb(photo: Image.Image) -> Image.Image:
    if photo.mode in ("I", "F"):
        raise UnusablePhotoError("signed or 32-bit values, whose range is unknown")
    if photo.mode.startswith("I;16"):  # `convert` would clip it to white
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if photo.has_transparency_data:  # what lies under a transparent pixel is arbitrary
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo if photo.mode == "RGB" else photo.convert("RGB")


def _capture_time_s(photo: Image.Image) -> float:
    with suppress(ValueError):  # absent, or zeros from a camera whose clock was never set
        text = str(photo.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal))
        return datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    return math.nan
