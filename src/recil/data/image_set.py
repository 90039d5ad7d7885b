"""Decoded, labelled images: all that training and evaluation see of the data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.data.pixel_store import PixelStore

# Out of range for any store, so that reading a missing photo fails instead of returning another.
_NO_ROW = 2**62


@dataclass(frozen=True)
class ImageSet:
    """The training or the validation images. An image's id indexes `rows`, `labels`, `contexts`."""

    store: NDArray[np.uint8]
    rows: NDArray[np.int64]
    labels: NDArray[np.int64]
    contexts: NDArray[np.str_]  # empty where an image has none

    def pixels(self, ids: NDArray[np.int64]) -> NDArray[np.uint8]:
        return self.store[self.rows[ids]]

    def ids_of(self, labels: range) -> NDArray[np.int64]:
        return np.flatnonzero((self.labels >= labels.start) & (self.labels < labels.stop))


def image_sets(
    catalog: Catalog, store: PixelStore, rows: Mapping[str, int]
) -> tuple[ImageSet, ImageSet]:
    """Return the training and validation images. `rows` maps each existing file to its row."""
    labels = {name: label for label, name in enumerate(catalog.classes)}
    pixels = store.pixels()

    def image_set(photos: list[Photo]) -> ImageSet:
        return ImageSet(
            pixels,
            np.array([rows.get(photo.file, _NO_ROW) for photo in photos], dtype=np.int64),
            np.array([labels[photo.class_name] for photo in photos], dtype=np.int64),
            np.array([photo.context or "" for photo in photos]),
        )

    return image_set(catalog.train), image_set(catalog.val)
