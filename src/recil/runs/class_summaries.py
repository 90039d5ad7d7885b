"""Keeps a small photo of each class, and how its photos usually look.

They travel with the run, so a station that lacks the data can still show a part and notice drift.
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

_MEASURED_PHOTOS = 24
_SIDE_PX = 192


class ClassSummary(BaseModel):
    of_photos: str  # a digest of the class's photos
    usual: Appearance  # the medians
    shapes: list[float]
    jpeg_base64: str

    @property
    def jpeg(self) -> bytes:
        return base64.b64decode(self.jpeg_base64)


_ClassSummaries = TypeAdapter(dict[str, ClassSummary])


def read_class_summaries(run: Run) -> dict[str, ClassSummary]:
    with suppress(OSError, ValueError):  # the next task writes them again
        return _ClassSummaries.validate_json((run.folder / CLASS_SUMMARIES).read_bytes())
    return {}


def complete_class_summaries(run: Run) -> None:
    """Portray the classes of a run that was stored without portraits, if their photos are here."""
    with suppress(RecilError), using_pixels():
        catalog, known = read_split(run), read_class_summaries(run)
        members = by_class(photo for photo in catalog.train if photo.class_name not in known)
        if photos := [photo for own in members.values() for photo in _sample_of(own)]:
            stored, _ = decode_photos(
                source_of(run), photos, framing_of(run.results.typed_settings)
            )
            update_class_summaries(run, catalog, rows_of(stored))


def _sample_of(photos: Sequence[Photo]) -> list[Photo]:
    return sorted(photos, key=lambda photo: str(photo.digest))[:_MEASURED_PHOTOS]


def update_class_summaries(run: Run, catalog: Catalog, rows: Mapping[str, int]) -> None:
    """Portray the classes whose photos have changed. One whose photos are absent keeps its own."""
    portraits, store = read_class_summaries(run), open_store(framing_of(run.results.typed_settings))
    portraits |= {
        now: portraits[then]
        for then, now in catalog.former_names.items()
        if then in portraits and now not in portraits
    }
    for name, photos in by_class(catalog.train).items():
        digest, sample = digest_of(str(photo.digest) for photo in photos), _sample_of(photos)
        here = [rows[photo.file] for photo in sample if photo.file in rows]
        earlier = portraits.get(name)
        is_due = not earlier or (earlier.of_photos != digest and 2 * len(here) > len(sample))
        if here and is_due:
            portraits[name] = _portrait(store, here, digest)
        elif earlier and name in catalog.retired and not here:
            earlier.jpeg_base64 = ""  # its photos were deleted
    write_file(run.folder / CLASS_SUMMARIES, _ClassSummaries.dump_json(portraits))


def _portrait(store: PixelStore, rows: Sequence[int], digest: str) -> ClassSummary:
    looks = np.array([appearance_of(Image.fromarray(store.read(row))) for row in rows])
    usual = np.median(looks, 0)
    typical = np.abs(np.log((looks + 1e-3) / (usual + 1e-3))).sum(1).argmin()
    photo, jpeg = Image.fromarray(without_padding(store.read(rows[typical]))), io.BytesIO()
    photo.thumbnail((_SIDE_PX, _SIDE_PX))
    photo.save(jpeg, "JPEG", quality=85)
    return ClassSummary(
        of_photos=digest,
        usual=Appearance(*usual.tolist()),
        shapes=np.unique(looks[:, 2].round(2)).tolist(),
        jpeg_base64=base64.b64encode(jpeg.getvalue()).decode(),
    )
