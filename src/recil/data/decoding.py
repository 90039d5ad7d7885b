"""Decodes a photo of any supported format into an upright RGB square.

A logged MLflow model carries a copy of this file, so this file must import nothing from recil.
"""

import io
import math
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO, Any, NamedTuple

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

_SUFFIXES = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png",
    "BMP": ".bmp .dib",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "AVIF": ".avif",
    "HEIF": ".heic .heif .hif",
    "PPM": ".pgm .ppm .pbm .pnm",
    "GIF": ".gif",
    "JPEG2000": ".jp2 .j2k",
    "PCX": ".pcx",
    "QOI": ".qoi",
}
IMAGE_SUFFIXES = tuple(" ".join(_SUFFIXES.values()).split())
# A phone's largest photo has 200 million pixels.
MOST_PIXELS = 250_000_000
_LONGEST_SIDE_PX = 1_000_000  # resizing a longer strip would take gigabytes
# Only these are tried, whatever the suffix: some of Pillow's other decoders run external programs.
_FORMATS = tuple(_SUFFIXES)
# A JPEG can be decoded at 1/2, 1/4 or 1/8 size. This margin over the target keeps resizing smooth.
_DRAFT_MARGIN = 1.5
FULL_DEPTH = 16
_WHOLE_PHOTO = (0, 0, 1, 1)
PADDING = (128, 128, 128)
_FIT_DESCRIPTIONS = {
    "squeeze": "resize it to a square of size_px",
    "pad": "resize its longer side to size_px, and centre it on a square of grey 128",
    "crop": "resize its central square to size_px",
}
# Pillow's raw modes of 16 bits a value, which end in the byte order: big, little or native.
_RAW_16_BIT_CHANNELS = r"\w\w+;16[BLN]"
_RAW_16_BIT_RGB = r"RGB[AX]?;16[BLN]"
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_UNREADABLE_16_BITS = (
    "a form of 16 bits that cannot be read: save it as plain grey or interleaved RGB"
)
# Values of a TIFF's tags
_UNCOMPRESSED = 1
_SEPARATE_PLANES = 2
_WHITE_IS_ZERO = 0

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MOST_PIXELS)


class Framing(NamedTuple):
    """How a photo becomes the square that a model sees."""

    size_px: int
    fit: str = "squeeze"  # or "pad" or "crop", which keep the aspect ratio
    bit_depth: int = FULL_DEPTH  # of the values in a 16-bit file
    region: tuple[float, float, float, float] | None = None  # left, top, right, bottom; 0 to 1

    @classmethod
    def from_metadata(cls, preprocessing: Mapping[str, Any]) -> "Framing":
        """Read a model's metadata, in which older models have only the size."""
        given = {name: preprocessing[name] for name in cls._fields if name in preprocessing}
        region = given.get("region")
        given["region"] = tuple(region) if region else None
        return cls(**given)

    @property
    def draft_px(self) -> int:
        """The least side at which a JPEG is decoded."""
        left, top, right, bottom = self.region or _WHOLE_PHOTO
        return math.ceil(_DRAFT_MARGIN * self.size_px / min(right - left, bottom - top))

    def describe(self) -> dict[str, object]:
        """Return all that `decode` does to a photo, for a model's metadata."""
        return {
            **self._asdict(),
            "before_the_model": "decode a JPEG at 1/8, 1/4 or 1/2 size, the smallest whose sides "
            "are at least jpeg_draft_px (Pillow's draft); turn upright by EXIF; of a 16-bit file, "
            "keep the upper 8 of the lowest bit_depth bits; lay transparency on white, unless "
            "all alpha is 0; convert to RGB, ignoring any colour profile; cut out the region "
            "(left, top, right and bottom, as shares of the sides), if there is one; "
            f"{_FIT_DESCRIPTIONS[self.fit]}",
            "jpeg_draft_px": self.draft_px,
            "resample": "bilinear, antialiased (Pillow)",
        }


class Decoded(NamedTuple):
    square: Image.Image
    taken_s: float = math.nan  # Unix time by the camera's clock, or NaN if the file does not say
    used_bits: int = 0  # of a 16-bit file's highest value, at least 8; 0 for any other file


class UnusablePhotoError(Exception):
    """A photo cannot be used. The message gives the reason in a few words."""


def decode(file: IO[bytes], framing: Framing, most_pixels: int = MOST_PIXELS) -> Decoded:
    """Decode a photo's file into the square that a model sees.

    Raises:
        UnusablePhotoError: It is no image, has over `most_pixels`, or has unreadable values.
    """
    with _open(file, most_pixels) as photo:
        has_16_bits = _has_16_bits(photo)
        taken_s = _capture_time_s(photo)  # this loads a PNG, so it comes second
        photo.draft(None, (framing.draft_px, framing.draft_px))
        ImageOps.exif_transpose(photo, in_place=True)
        if not has_16_bits:
            return Decoded(framed(_to_rgb(photo), framing), taken_s)
        reduced, used_bits = _to_8_bits(photo, file, framing.bit_depth)
        return Decoded(framed(_to_rgb(reduced), framing), taken_s, used_bits)


def decode_loaded(photo: Image.Image | NDArray[Any], framing: Framing) -> Decoded:
    """Return the square of a Pillow image, or of an array in grey, RGB or RGBA."""
    if isinstance(photo, Image.Image):
        photo = ImageOps.exif_transpose(photo)
        if not photo.mode.startswith("I;16"):
            return Decoded(framed(_to_rgb(photo), framing))

    values = np.asarray(photo)
    if values.shape[2:] == (1,):
        values = values[..., 0]
    has_usable_type = values.dtype.kind == "u" and values.itemsize <= 2
    has_usable_shape = values.shape[2:] in ((), (3,), (4,))
    if not (has_usable_type and has_usable_shape):
        raise UnusablePhotoError("an array must be uint8 or uint16, as height × width × colours")
    if values.itemsize == 2:
        values = _upper_8_bits(values, framing.bit_depth)
    return Decoded(framed(_to_rgb(Image.fromarray(values)), framing))


def framed(photo: Image.Image, framing: Framing) -> Image.Image:
    """Return the square of an upright RGB photo."""
    if framing.region:
        photo = _cut_out(photo, framing.region)
    size = (framing.size_px, framing.size_px)
    if framing.fit == "squeeze":
        return photo.resize(size, Image.Resampling.BILINEAR)
    if framing.fit == "crop":
        return ImageOps.fit(photo, size, Image.Resampling.BILINEAR)
    return _pad(photo, framing.size_px)


def suffix_of(content: bytes) -> str:
    """Return the usual file suffix for an encoded photo."""
    with _open(io.BytesIO(content)) as photo:
        return _SUFFIXES.get(str(photo.format), ".jpg").split()[0]  # an MPO is a JPEG


def _cut_out(photo: Image.Image, region: tuple[float, float, float, float]) -> Image.Image:
    """Crop a photo to a region, which keeps at least one pixel."""
    left, top, right, bottom = region
    left_px = round(left * photo.width)
    top_px = round(top * photo.height)
    right_px = max(round(right * photo.width), left_px + 1)
    bottom_px = max(round(bottom * photo.height), top_px + 1)
    return photo.crop((left_px, top_px, right_px, bottom_px))


def _pad(photo: Image.Image, size_px: int) -> Image.Image:
    # Not by ImageOps.pad, which fails on a line-scan strip that would be under a pixel high.
    longer_side_px = max(photo.size)
    width = max(1, round(size_px * photo.width / longer_side_px))
    height = max(1, round(size_px * photo.height / longer_side_px))
    resized = photo.resize((width, height), Image.Resampling.BILINEAR)
    square = Image.new("RGB", (size_px, size_px), PADDING)
    square.paste(resized, ((size_px - width) // 2, (size_px - height) // 2))
    return square


def _open(file: IO[bytes], most_pixels: int = MOST_PIXELS) -> ImageFile:
    too_large = UnusablePhotoError(f"over the limit of {most_pixels // 10**6} megapixels")
    try:
        photo = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise UnusablePhotoError("not an image") from None
    except Image.DecompressionBombError:
        raise too_large from None
    if photo.width * photo.height > most_pixels:
        raise too_large
    if max(photo.size) > _LONGEST_SIDE_PX:
        raise UnusablePhotoError(f"a side is over the limit of {_LONGEST_SIDE_PX:,} pixels")
    return photo


def _to_rgb(photo: Image.Image) -> Image.Image:
    if photo.mode in ("I", "F"):
        raise UnusablePhotoError("signed or 32-bit values, whose range is unknown")
    if photo.has_transparency_data:
        photo = photo if photo.mode == "RGBA" else photo.convert("RGBA")
        lowest_alpha, highest_alpha = photo.getchannel("A").getextrema()
        # What lies under a transparent pixel is arbitrary. But some cameras leave all alpha at 0.
        if lowest_alpha != 255 and highest_alpha != 0:
            photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo)
    return photo if photo.mode == "RGB" else photo.convert("RGB")


def _capture_time_s(photo: Image.Image) -> float:
    with suppress(ValueError):  # absent, or zeros from a camera whose clock was never set
        exif = photo.getexif().get_ifd(ExifTags.IFD.Exif)
        text = str(exif.get(ExifTags.Base.DateTimeOriginal))
        return datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    return math.nan


def _has_16_bits(photo: ImageFile) -> bool:
    """Return whether a photo that is not loaded yet has 16 bits a value."""
    if _is_planar(photo) and _tiff_tag(photo, ExifTags.Base.Compression) == _UNCOMPRESSED:
        raise UnusablePhotoError(_UNREADABLE_16_BITS)  # Pillow would garble it
    if photo.tile and re.fullmatch(_RAW_16_BIT_CHANNELS, _raw_mode(photo.tile[0])):
        return True
    return photo.mode.startswith("I;16") or (photo.format == "PPM" and photo.mode == "I")


def _is_planar(photo: ImageFile) -> bool:
    """Return whether a 16-bit TIFF stores its colours one after the other."""
    bits = _tiff_tag(photo, ExifTags.Base.BitsPerSample) or ()
    return (
        16 in bits
        and photo.mode in ("RGB", "RGBA")
        and _tiff_tag(photo, ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES
    )


def _tiff_tag(photo: Image.Image, tag: int) -> Any:
    return getattr(photo, "tag_v2", {}).get(tag)


def _raw_mode(tile: Any) -> str:
    """Return the layout of a tile's bytes, which is its decoder's first or only argument."""
    if isinstance(tile.args, tuple) and tile.args:
        return str(tile.args[0])
    return str(tile.args)


def _to_8_bits(photo: Image.Image, file: IO[bytes], bit_depth: int) -> tuple[Image.Image, int]:
    """Return an upright 16-bit photo in 8 bits, and how many bits its highest value has."""
    values = np.asarray(photo.convert("RGB") if photo.mode == "CMYK" else photo)
    colours = values
    if values.ndim == 3:  # Pillow has kept only the upper byte of each value
        values = values.astype(np.uint16) << 8
        if bit_depth < FULL_DEPTH:
            values |= _lower_bytes(file)
        colours = values[..., :3]

    is_beyond_depth = colours >> (bit_depth - 8) > 255
    if is_beyond_depth.mean() > 0.5:  # anything less is overexposure
        raise UnusablePhotoError(f"its values need more than the {bit_depth} bits of --bit-depth")

    kept = values if photo.mode == "RGBA" else colours
    reduced = Image.fromarray(_upper_8_bits(kept, bit_depth))
    if _tiff_tag(photo, ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        reduced = ImageOps.invert(reduced)
    used_bits = max(8, int(colours.max()).bit_length())
    return reduced, used_bits


def _upper_8_bits(values: NDArray[Any], bit_depth: int) -> NDArray[np.uint8]:
    return (values >> (bit_depth - 8)).clip(max=255).astype(np.uint8)


def _lower_bytes(file: IO[bytes]) -> NDArray[np.uint8]:
    """Decode a 16-bit colour photo again, as if its bytes were in the other order."""
    file.seek(0)
    with _open(file) as photo:
        if _is_planar(photo):
            raise UnusablePhotoError(_UNREADABLE_16_BITS)
        photo.tile = [_with_other_byte_order(tile) for tile in photo.tile]
        ImageOps.exif_transpose(photo, in_place=True)
        return np.asarray(photo)


def _with_other_byte_order(tile: Any) -> Any:
    mode = _raw_mode(tile)
    if not re.fullmatch(_RAW_16_BIT_RGB, mode):
        raise UnusablePhotoError(_UNREADABLE_16_BITS)
    swapped = mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]]
    if isinstance(tile.args, tuple):
        return tile._replace(args=(swapped, *tile.args[1:]))
    return tile._replace(args=swapped)
