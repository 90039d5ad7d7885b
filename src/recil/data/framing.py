"""Works out how a data set's photos become squares: from the settings, and from their bit depth."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from recil.config.settings import PhotoSettings
from recil.data.decoding import FULL_DEPTH, Framing
from recil.data.photo import Photo
from recil.data.pixel_store import decode_photos
from recil.data.source import Source

_CAMERA_DEPTHS = (8, 10, 12, 14, FULL_DEPTH)
_MAY_BE_DEEP = (".png", ".tif", ".tiff")


def framing_of(settings: PhotoSettings) -> Framing:
    """Return the settings' framing. A `bit_depth` that is still `auto` counts as 16."""
    depth = FULL_DEPTH if settings.bit_depth == "auto" else settings.bit_depth
    return Framing.described_by(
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
    files = [one for one in photos if PurePosixPath(one.file).suffix.lower() in _MAY_BE_DEEP]
    stored, _ = decode_photos(source, files, framing_of(settings))
    bits = [entry.used_bits for entry in stored.values() if entry.used_bits]
    depth = next(one for one in _CAMERA_DEPTHS if one >= max(bits, default=FULL_DEPTH))
    warning = (
        f"all values in the 16-bit photos ({len(bits):,}) fit in {depth} bits, so they are read as "
        f"a {depth}-bit camera's, by the model too. If it has another depth, give --bit-depth."
    )
    return depth, [warning] if depth < FULL_DEPTH else []


def darker_than_learned(used_bits: Iterable[int], bit_depth: int) -> list[str]:
    """Return a warning if 16-bit photos seem to come from a shallower camera than the model's."""
    if not 0 < (most := max(used_bits, default=0)) <= bit_depth - 2:
        return []
    return [
        f"the 16-bit photos use only {most} of the {bit_depth} bits that the model reads, so it "
        "sees them as very dark. If their camera has fewer bits, learn again with its --bit-depth."
    ]
