"""Keeps a summary of each class: a small typical photo, and how its photos usually look.

The summaries are stored in the run folder, so a station that lacks the data can still show a part
and notice drift.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image
from pydantic import BaseModel, TypeAdapter

from recil.data.appearance import Appearance, appearance_of
from recil.data.catalog import Catalog
from recil.data.disturbances import without_padding
from recil.data.framing import framing_of
from recil.data.photo import Photo, by_class
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import PixelStore, decode_photos, open_store, rows_of
from recil.errors import RecilError
from recil.files import write_file
from recil.runs.folder import CLASS_SUMMARIES, Run
from recil.runs.split_file import digest_of, read_split, source_of

_SAMPLED_PHOTOS = 24
_THUMBNAIL_PX = 192


class ClassSummary(BaseModel):
    of_photos: str  # a digest of the class's photos, which shows when they have changed
    usual: Appearance  # the medians over a sample of them
    shapes: list[float]  # the frame shapes that occur in the sample
    jpeg_base64: str  # the most typical photo; empty once the class's photos are deleted

    @property
    def jpeg(self) -> bytes:
        return base64.b64decode(self.jpeg_base64)


_FILE_FORMAT = TypeAdapter(dict[str, ClassSummary])


def read_class_summaries(run: Run) -> dict[str, ClassSummary]:
    """Return the summaries by class name, or none if their file is missing or damaged."""
    try:
        return _FILE_FORMAT.validate_json((run.folder / CLASS_SUMMARIES).read_bytes())
    except (OSError, ValueError):  # the next task writes them again
        return {}


def update_class_summaries(run: Run, catalog: Catalog, rows: Mapping[str, int]) -> None:
    """Summarise the classes whose photos have changed. One whose photos are absent is left alone.

    `rows` has the row in the pixel store of each photo that is present, by file.
    """
    summaries = read_class_summaries(run)
    summaries |= {
        name: summaries[former_name]
        for former_name, name in catalog.former_names.items()
        if former_name in summaries and name not in summaries
    }

    store = open_store(framing_of(run.results.typed_settings))
    for name, photos in by_class(catalog.train).items():
        digest = digest_of(str(photo.digest) for photo in photos)
        sample = _sample_of(photos)
        sample_rows = [rows[photo.file] for photo in sample if photo.file in rows]
        earlier = summaries.get(name)
        if sample_rows:
            is_mostly_present = 2 * len(sample_rows) > len(sample)
            if earlier is None or (earlier.of_photos != digest and is_mostly_present):
                summaries[name] = _summarise_class(store, sample_rows, digest)
        elif earlier and name in catalog.retired:
            earlier.jpeg_base64 = ""  # its photos were deleted, so this copy goes too
    write_file(run.folder / CLASS_SUMMARIES, _FILE_FORMAT.dump_json(summaries))


def complete_class_summaries(run: Run) -> None:
    """Summarise the classes that have no summary, if their photos can be read."""
    with suppress(RecilError), using_pixels():
        catalog = read_split(run)
        summaries = read_class_summaries(run)
        missing = by_class(photo for photo in catalog.train if photo.class_name not in summaries)
        samples = [photo for photos in missing.values() for photo in _sample_of(photos)]
        if samples:
            framing = framing_of(run.results.typed_settings)
            stored, _ = decode_photos(source_of(run), samples, framing)
            update_class_summaries(run, catalog, rows_of(stored))


def _sample_of(photos: Sequence[Photo]) -> list[Photo]:
    """Return a pseudo-random sample that depends only on the photos' contents."""
    return sorted(photos, key=lambda photo: str(photo.digest))[:_SAMPLED_PHOTOS]


def _summarise_class(store: PixelStore, rows: Sequence[int], digest: str) -> ClassSummary:
    appearances = np.array([appearance_of(Image.fromarray(store.read(row))) for row in rows])
    medians = np.median(appearances, axis=0)
    log_ratios = np.log((appearances + 1e-3) / (medians + 1e-3))
    typical_row = rows[np.abs(log_ratios).sum(axis=1).argmin()]

    thumbnail = Image.fromarray(without_padding(store.read(typical_row)))
    thumbnail.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
    jpeg = io.BytesIO()
    thumbnail.save(jpeg, "JPEG", quality=85)

    frame_shapes = appearances[:, 2]
    return ClassSummary(
        of_photos=digest,
        usual=Appearance(*medians.tolist()),
        shapes=np.unique(frame_shapes.round(2)).tolist(),
        jpeg_base64=base64.b64encode(jpeg.getvalue()).decode(),
    )
