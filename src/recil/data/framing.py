"""Works out how a data set's photos become squares: from the settings, and from their bit depth."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from recil.config.settings import PhotoSettings
from recil.data.decoding import FULL_DEPTH, Framing
from recil.data.photo import Photo
from recil.data.pixel_store import decode_photos
from recil.data.source import Source

_CAMERA_DEPTHS = (8, 10, 12, 14, FULL_DEPTH)
_SUFFIXES_WITH_16_BITS = (".png", ".tif", ".tiff")


def framing_of(settings: PhotoSettings) -> Framing:
    """Return the settings' framing. A `bit_depth` that is still `auto` counts as 16."""
    depth = FULL_DEPTH if settings.bit_depth == "auto" else settings.bit_depth
    return Framing.from_metadata(
        {
            "size_px": settings.image_size,
            "fit": settings.fit,
            "bit_depth": depth,
            "region": settings.region,
        }
    )


def find_bit_depth(
    source: Source, photos: Sequence[Photo], settings: PhotoSettings
) -> tuple[int, list[str]]:
    """Return the one bit depth of all 16-bit photos, and a warning if it is a guess below 16."""
    if settings.bit_depth != "auto":
        return settings.bit_depth, []
    candidates = [photo for photo in photos if _may_have_16_bits(photo)]
    stored, _ = decode_photos(source, candidates, framing_of(settings))
    used_bits = [entry.used_bits for entry in stored.values() if entry.used_bits]
    needed_bits = max(used_bits, default=FULL_DEPTH)
    depth = min(depth for depth in _CAMERA_DEPTHS if depth >= needed_bits)
    if depth == FULL_DEPTH:
        return depth, []
    warning = (
        f"all values in the 16-bit photos ({len(used_bits):,}) fit in {depth} bits, so they are "
        f"read as a {depth}-bit camera's, by the model too. If it has another depth, give "
        "--bit-depth."
    )
    return depth, [warning]


def bit_depth_warnings(used_bits: Iterable[int], bit_depth: int) -> list[str]:
    """Return a warning if 16-bit photos seem to come from a camera with fewer bits than learned."""
    most_bits = max(used_bits, default=0)
    if most_bits == 0 or most_bits > bit_depth - 2:
        return []
    return [
        f"the 16-bit photos use only {most_bits} of the {bit_depth} bits that the model reads, so "
        "it sees them as very dark. If their camera has fewer bits, learn again with its "
        "--bit-depth."
    ]


def _may_have_16_bits(photo: Photo) -> bool:
    return PurePosixPath(photo.file).suffix.lower() in _SUFFIXES_WITH_16_BITS
