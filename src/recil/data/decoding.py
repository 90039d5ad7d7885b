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
# Only these are tried, whatever the suffix: some of Pillow's other decoders run external programs.
_FORMATS = tuple(_SUFFIXES)
# A JPEG can be decoded at 1/2, 1/4 or 1/8 size. This margin over the target keeps resizing smooth.
_DRAFT_MARGIN = 1.5
FULL_DEPTH = 16
_WHOLE = (0, 0, 1, 1)
PADDING = (128, 128, 128)
_FITS = {
    "squeeze": "resize it to a square of size_px",
    "pad": "resize its longer side to size_px, and centre it on a square of grey 128",
    "crop": "resize its central square to size_px",
}
_DEEP_COLOUR = r"RGB[AX]?;16[BLN]"  # Pillow's raw modes, which end in the byte order
_ODD_DEPTH = "a form of 16 bits that cannot be read: save it as plain grey or interleaved RGB"
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MOST_PIXELS)


class Framing(NamedTuple):
    """How a photo becomes the square that a model sees."""

    size_px: int
    fit: str = "squeeze"  # or "pad" or "crop", which keep the aspect ratio
    bit_depth: int = FULL_DEPTH  # of the values in a 16-bit file
    region: tuple[float, float, float, float] | None = None  # left, top, right, bottom; 0 to 1

    @classmethod
    def described_by(cls, preprocessing: Mapping[str, Any]) -> "Framing":
        """Read a model's metadata, in which older models have only the size."""
        given = {name: preprocessing[name] for name in cls._fields if name in preprocessing}
        given["region"] = tuple(given.get("region") or ()) or None
        return cls(**given)

    @property
    def draft_px(self) -> int:
        """The least side at which a JPEG is decoded."""
        left, top, right, bottom = self.region or _WHOLE
        return math.ceil(_DRAFT_MARGIN * self.size_px / min(right - left, bottom - top))

    def describe(self) -> dict[str, object]:
        """Return all that `decode` does to a photo, for a model's metadata."""
        return {
            **self._asdict(),
            "before_the_model": "decode a JPEG at 1/8, 1/4 or 1/2 size, the smallest whose sides "
            "are at least jpeg_draft_px (Pillow's draft); turn upright by EXIF; of a 16-bit file, "
            "keep the upper 8 of the lowest bit_depth bits; lay transparency on white; convert to "
            "RGB, ignoring any colour profile; cut out the region (left, top, right and bottom, as "
            f"shares of the sides), if there is one; {_FITS[self.fit]}",
            "jpeg_draft_px": self.draft_px,
            "resample": "bilinear, antialiased (Pillow)",
        }


class Decoded(NamedTuple):
    square: Image.Image
    taken_s: float = math.nan  # by the camera's clock
    used_bits: int = 0  # of a 16-bit file's highest value, at least 8; 0 for any other file


class UnusablePhotoError(Exception):
    """A photo cannot be used. The message gives the reason in a few words."""


def decode(file: IO[bytes], framing: Framing, most_pixels: int = MOST_PIXELS) -> Decoded:
    with _open(file, most_pixels) as photo:
        is_deep = _is_deep(photo)
        taken_s, used_bits = _capture_time_s(photo), 0  # this loads a PNG
        photo.draft(None, (framing.draft_px,) * 2)
        ImageOps.exif_transpose(photo, in_place=True)
        upright: Image.Image = photo
        if is_deep:
            upright, used_bits = _in_8_bits(photo, file, framing.bit_depth)
        return Decoded(framed(_rgb(upright), framing), taken_s, used_bits)


def decode_loaded(photo: Image.Image | NDArray[Any], framing: Framing) -> Decoded:
    """Return the square of a Pillow image, or of an array in grey, RGB or RGBA."""
    if isinstance(photo, Image.Image):
        photo = ImageOps.exif_transpose(photo)
        if not photo.mode.startswith("I;16"):
            return Decoded(framed(_rgb(photo), framing))
    values = np.asarray(photo)
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.dtype.kind != "u" or values.itemsize > 2 or values.shape[2:] not in ((), (3,), (4,)):
        raise UnusablePhotoError("an array must be uint8 or uint16, as height × width × colours")
    if values.itemsize == 2:
        values = (values >> (framing.bit_depth - 8)).clip(max=255).astype(np.uint8)
    return Decoded(framed(_rgb(Image.fromarray(values)), framing))


def framed(photo: Image.Image, framing: Framing) -> Image.Image:
    """Return the square of an upright RGB photo."""
    if framing.region:
        shares = zip(framing.region, photo.size * 2, strict=True)
        left, top, right, bottom = (round(share * side_px) for share, side_px in shares)
        photo = photo.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    size_px, bilinear = framing.size_px, Image.Resampling.BILINEAR
    if framing.fit == "squeeze":
        return photo.resize((size_px, size_px), bilinear)
    if framing.fit == "crop":
        return ImageOps.fit(photo, (size_px, size_px), bilinear)
    # Not by ImageOps.pad, which fails on a line-scan strip that would be under a pixel high.
    width, height = (max(1, round(size_px * side / max(photo.size))) for side in photo.size)
    square = Image.new("RGB", (size_px, size_px), PADDING)
    square.paste(
        photo.resize((width, height), bilinear), ((size_px - width) // 2, (size_px - height) // 2)
    )
    return square


def suffix_of(content: bytes) -> str:
    with _open(io.BytesIO(content)) as photo:
        return _SUFFIXES.get(str(photo.format), ".jpg").split()[0]  # an MPO is a JPEG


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
    return photo


def _is_deep(photo: ImageFile) -> bool:
    """Return whether a photo that is not loaded yet has 16 bits a value."""
    if _is_planar(photo) and _tag(photo, ExifTags.Base.Compression) == 1:
        raise UnusablePhotoError(_ODD_DEPTH)  # Pillow would garble it
    is_in_colour = any(re.fullmatch(r"\w\w+;16[BLN]", _raw_mode(tile)) for tile in photo.tile[:1])
    return (
        is_in_colour or photo.mode.startswith("I;16") or (photo.format, photo.mode) == ("PPM", "I")
    )


def _is_planar(photo: ImageFile) -> bool:
    """Return whether a 16-bit TIFF stores its colours one after the other."""
    bits = _tag(photo, ExifTags.Base.BitsPerSample) or ()
    return (
        16 in bits
        and photo.mode in ("RGB", "RGBA")
        and _tag(photo, ExifTags.Base.PlanarConfiguration) == 2
    )


def _tag(photo: Image.Image, tag: int) -> Any:
    return getattr(photo, "tag_v2", {}).get(tag)


def _raw_mode(tile: Any) -> str:
    arguments = tile.args
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _in_8_bits(photo: Image.Image, file: IO[bytes], bit_depth: int) -> tuple[Image.Image, int]:
    """Return an upright 16-bit photo in 8 bits, and how many bits its highest value has."""
    values = np.asarray(photo if photo.mode != "CMYK" else photo.convert("RGB"))
    if values.ndim == 3:  # Pillow has kept only the upper byte of each value
        values = values.astype(np.uint16) << 8
        if bit_depth < FULL_DEPTH:
            values |= _lower_bytes(file)
    shown = values[..., :3] if values.ndim == 3 else values  # without alpha
    if (shown >> (bit_depth - 8) > 255).mean() > 0.5:  # anything less is overexposure
        raise UnusablePhotoError(f"its values need more than the {bit_depth} bits of --bit-depth")
    levels = (values if photo.mode == "RGBA" else shown) >> (bit_depth - 8)
    shallow = Image.fromarray(levels.clip(max=255).astype(np.uint8))
    if _tag(photo, ExifTags.Base.PhotometricInterpretation) == 0:  # 0 is white
        shallow = ImageOps.invert(shallow)
    return shallow, max(8, int(shown.max()).bit_length())


def _lower_bytes(file: IO[bytes]) -> NDArray[np.uint8]:
    """Decode a 16-bit colour photo again, as if its bytes were in the other order."""
    file.seek(0)
    with _open(file) as photo:
        tiles = []
        for tile in photo.tile:
            if _is_planar(photo) or not re.fullmatch(_DEEP_COLOUR, mode := _raw_mode(tile)):
                raise UnusablePhotoError(_ODD_DEPTH)
            mode, arguments = mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]], tile.args
            tiles.append(
                tile._replace(args=(mode, *arguments[1:]) if isinstance(arguments, tuple) else mode)
            )
        photo.tile = tiles
        ImageOps.exif_transpose(photo, in_place=True)
        return np.asarray(photo)


def _rgb(photo: Image.Image) -> Image.Image:
    if photo.mode in ("I", "F"):
        raise UnusablePhotoError("signed or 32-bit values, whose range is unknown")
    if photo.has_transparency_data:  # what lies under a transparent pixel is arbitrary
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo if photo.mode == "RGB" else photo.convert("RGB")


def _capture_time_s(photo: Image.Image) -> float:
    with suppress(ValueError):  # absent, or zeros from a camera whose clock was never set
        text = str(photo.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal))
        return datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    return math.nan
