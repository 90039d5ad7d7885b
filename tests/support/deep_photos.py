"""Writes 16-bit photos, in colour too, which Pillow cannot do."""

import struct
import zlib

import numpy as np
from PIL.ExifTags import Base as Tag

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_TIFF_HEADER_BYTES = 8
_TIFF_LONG = 4  # the type of a tag's value


def write_16_bit(path, values, tags=()):
    """Write height × width × channels of uint16 as the suffix says: .png, .tif or .zip.tif.

    `tags` are added to a TIFF's own, or replace them.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        path.write_bytes(_png(values))
    else:
        path.write_bytes(_tiff(values, path.name.endswith(".zip.tif"), dict(tags)))


def png_chunk(chunk_type, content):
    length = struct.pack(">I", len(content))
    checksum = struct.pack(">I", zlib.crc32(chunk_type + content))
    return length + chunk_type + content + checksum


def _png(values):
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    unfiltered_rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return (
        _PNG_SIGNATURE
        + png_chunk(b"IHDR", header)
        + png_chunk(b"IDAT", zlib.compress(unfiltered_rows))
        + png_chunk(b"IEND", b"")
    )


def _tiff(values, is_compressed, more_tags):
    height, width, channels = values.shape
    strip = np.asarray(values, "<u2").tobytes()
    if is_compressed:
        strip = zlib.compress(strip)
    tags = {
        Tag.ImageWidth: width,
        Tag.ImageLength: height,
        Tag.BitsPerSample: 16,
        Tag.Compression: 8 if is_compressed else 1,
        Tag.PhotometricInterpretation: 1 if channels == 1 else 2,
        Tag.StripOffsets: _TIFF_HEADER_BYTES,
        Tag.SamplesPerPixel: channels,
        Tag.RowsPerStrip: height,
        Tag.StripByteCounts: len(strip),
        **more_tags,
    }
    entries = [struct.pack("<HHII", tag, _TIFF_LONG, 1, value) for tag, value in tags.items()]
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    strip += bytes(len(strip) % 2)  # the directory starts at an even offset
    header = b"II*\0" + struct.pack("<I", _TIFF_HEADER_BYTES + len(strip))
    return header + strip + directory
