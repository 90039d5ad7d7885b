"""Decoded, labelled images: all that training and evaluation see of the data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recil.config.host import home_folder
from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.data.pixel_store import PixelStore


@dataclass(frozen=True)
class ImageSet:
    """One side of the split. An image's id is its index into `rows`, `labels` and `contexts`."""

    store: NDArray[np.uint8]
    rows: NDArray[np.int64]
    labels: NDArray[np.int64]
    contexts: NDArray[np.str_]  # empty where an image has none

    def pixels(self, ids: NDArray[np.int64]) -> NDArray[np.uint8]:
        return self.store[self.rows[ids]]

    def ids_of(self, labels: range) -> NDArray[np.int64]:
        return np.flatnonzero((self.labels >= labels.start) & (self.labels < labels.stop))


def decode_catalog(
    catalog: Catalog, size_px: int, advance: Callable[[int], None]
) -> tuple[ImageSet, ImageSet]:
    """The training and the validation images."""
    store = PixelStore(home_folder("pixels"), size_px)
    rows = store.add(catalog.source, [photo.file for photo in catalog.train + catalog.val], advance)
    labels = {name: label for label, name in enumerate(catalog.classes)}

    def image_set(photos: list[Photo], rows: NDArray[np.int64]) -> ImageSet:
        return ImageSet(
            store.pixels(),
            rows,
            np.array([labels[photo.class_name] for photo in photos], dtype=np.int64),
            np.array([photo.context or "" for photo in photos]),
        )

    train_rows, val_rows = np.split(rows, [len(catalog.train)])
    return image_set(catalog.train, train_rows), image_set(catalog.val, val_rows)
