"""Writes 16-bit photos, in colour too, which Pillow cannot do."""

import struct
import zlib

import numpy as np


def write_deep(path, values, tags=()):
    """Write height × width × channels of uint16 as the suffix says: .png, .tif or .zip.tif."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_png = path.suffix == ".png"
    path.write_bytes(
        _png(values) if is_png else _tiff(values, path.name.endswith(".zip.tif"), tags)
    )


def _png(values):
    def chunk(kind, content):
        checksum = struct.pack(">I", zlib.crc32(kind + content))
        return struct.pack(">I", len(content)) + kind + content + checksum

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def _tiff(values, is_compressed, more_tags):
    height, width, channels = values.shape
    strip = np.asarray(values, "<u2").tobytes()
    strip = zlib.compress(strip) if is_compressed else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_compressed else 1}
    tags |= {262: 1 if channels == 1 else 2, 273: 8, 277: channels, 278: height, 279: len(strip)}
    tags |= dict(more_tags)
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    strip += bytes(len(strip) % 2)
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + directory
