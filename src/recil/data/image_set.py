"""Decoded, labelled images: all that training and evaluation see of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recil.data.photo import Photo
from recil.data.pixel_store import PixelStore

# Out of range for any store, so that reading a missing photo fails instead of returning another.
_NO_ROW = 2**62


@dataclass(frozen=True)
class ImageSet:
    """The training, validation or test images. An id indexes `rows`, `labels`, `contexts`."""

    store: NDArray[np.uint8]  # the whole pixel store, as row × height × width × RGB
    rows: NDArray[np.int64]  # each image's row in `store`
    labels: NDArray[np.int64]
    contexts: NDArray[np.str_]  # empty where an image has none

    def pixels(self, ids: NDArray[np.int64]) -> NDArray[np.uint8]:
        return self.store[self.rows[ids]]

    def ids_of(self, labels: range) -> NDArray[np.int64]:
        """Return the ids of the images whose label is in the range."""
        return np.flatnonzero((self.labels >= labels.start) & (self.labels < labels.stop))


def image_set(
    photos: Sequence[Photo], classes: Sequence[str], store: PixelStore, rows: Mapping[str, int]
) -> ImageSet:
    """Return the images of `photos`. `rows` maps each existing file to its row in `store`.

    A photo of a class that is not among `classes` has the label -1.
    """
    label_of = {name: label for label, name in enumerate(classes)}
    return ImageSet(
        store=store.pixels(),
        rows=np.array([rows.get(photo.file, _NO_ROW) for photo in photos], np.int64),
        labels=np.array([label_of.get(photo.class_name, -1) for photo in photos], np.int64),
        contexts=np.array([photo.context or "" for photo in photos]),
    )
