"""A frozen backbone's features of photos. They are kept by content, so each is computed once."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save
from scipy.ndimage import affine_transform

from recil.config.settings import DiscriminantSettings
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import open_store
from recil.experiment.inputs import Inputs
from recil.models.discriminant import Floats, Solution
from recil.models.graph import Graph, normalised
from recil.runs.folder import INT8_EXTRACTOR, STATE
from recil.support.files import write_file
from recil.support.host import usable_cores
from recil.support.parallel import in_parallel

# A photo's features, as views × width, by the digest of its pixels. The first view is plain.
ByDigest = dict[str | None, Floats]
Pixels = NDArray[np.uint8]
_PLAIN = DiscriminantSettings()


class Features:
    """The features that one graph gives."""

    def __init__(
        self, graph: Graph, facts: Mapping[str, Any], inputs: Inputs, views: DiscriminantSettings
    ) -> None:
        self.graph, self._facts, self._views = graph, facts, views
        self.width = sum(facts["part_widths"])
        self._store = open_store(framing_of(inputs.settings))
        self.learned: ByDigest = {}
        self._scored: ByDigest = {}  # of photos that are only scored, which need no other view
        self._used: set[str | None] = set()

    def missing(self, photos: Sequence[Photo]) -> list[Photo]:
        return list({one.digest: one for one in photos if one.digest not in self.learned}.values())

    def learn(
        self, photos: Sequence[Photo], rows: Mapping[str, int], advance: Callable[[int], None]
    ) -> None:
        """Compute the features of all views of those photos that have none yet."""
        missing = self.missing(photos)
        for photo, own in zip(missing, self.computed(missing, rows, self._views), strict=True):
            self.learned[photo.digest] = own
            advance(1)

    def plain(self, photos: Sequence[Photo], rows: Mapping[str, int]) -> Floats:
        """Return a row for each photo as it is."""
        missing = [one for one in self.missing(photos) if one.digest not in self._scored]
        self._scored.update(
            zip([one.digest for one in missing], self.computed(missing, rows), strict=True)
        )
        self._used.update(one.digest for one in photos)
        known = self._scored | self.learned
        return np.stack([known[photo.digest][0] for photo in photos])

    def computed(
        self, photos: Sequence[Photo], rows: Mapping[str, int], views: DiscriminantSettings = _PLAIN
    ) -> Iterator[Floats]:
        def features_of(photo: Photo) -> Floats:
            return self.graph(self.images(_views_of(self.pixels([photo], rows)[0], views)))[0]

        _ = self.graph.facts  # opens the graph before the threads share it
        return in_parallel(features_of, photos, usable_cores())

    def pixels(self, photos: Sequence[Photo], rows: Mapping[str, int]) -> Pixels:
        return np.stack([self._store.read(rows[photo.file]) for photo in photos])

    def images(self, pixels: Pixels) -> Floats:
        return normalised(pixels, self._facts["mean"], self._facts["std"])

    def scored_as_bytes(self) -> bytes:
        """Return the features of the scored photos, without those that were not asked for."""
        return save({str(one): own for one, own in self._scored.items() if one in self._used})

    def add_scored(self, stored: bytes | None) -> None:
        self._scored.update(load(stored) if stored else {})


def _views_of(pixels: Pixels, settings: DiscriminantSettings) -> Pixels:
    """Return the photo, and its turned and zoomed copies with their corners mirrored."""
    centre, angles = (np.array(pixels.shape[:2]) - 1) / 2, 1 + settings.rotations
    views: list[Pixels] = []
    for radians in 2 * np.pi * np.arange(angles) / angles:
        cos, sin = np.cos(radians), np.sin(radians)
        for share in (1, *settings.zoom_shares):
            matrix = share * np.array([[cos, sin], [-sin, cos]])
            planes = (
                affine_transform(plane, matrix, centre - matrix @ centre, order=1, mode="reflect")
                for plane in pixels.transpose(2, 0, 1)
            )
            views.append(np.stack([*planes], 2) if views else pixels)
    return np.stack(views)


def write_checkpoint(
    path: Path,
    catalog: Catalog,
    class_count: int,
    learned: ByDigest,
    head: Solution,
    int8: Graph | None,
) -> None:
    """Store the features in the order of the split, under the names that `LayerLda` uses."""
    members, classes = by_class(catalog.train), catalog.classes[:class_count]
    shape = -1, *next(iter(learned.values())).shape
    tensors = {
        f"{STATE}learned.{label}": np.array(
            [learned[one.digest] for one in members[name]], np.float32
        ).reshape(shape)
        for label, name in enumerate(classes)
    }
    tensors |= {f"{STATE}head.weight": head.weight, f"{STATE}head.bias": head.bias}
    tensors["exemplar_pixels"] = np.empty(0, np.uint8)
    if int8:
        tensors[INT8_EXTRACTOR] = np.frombuffer(int8.content, np.uint8)
    counts = [len(members[name]) for name in classes]
    lists = {"increments": [class_count], "exemplars": [], "cached": [], "image_counts": counts}
    write_file(path, save(tensors, {name: json.dumps(one) for name, one in lists.items()}))


def read_checkpoint(path: Path, catalog: Catalog) -> tuple[ByDigest, bytes]:
    """Return a task's features and its int8 extractor, if it has one. `catalog` is that task's."""
    members, learned, int8 = by_class(catalog.train), ByDigest(), b""
    with safe_open(path, "np") as file:
        for label, name in enumerate(catalog.classes):
            rows = file.get_tensor(f"{STATE}learned.{label}")
            learned.update(zip([one.digest for one in members[name]], rows, strict=True))
        with suppress(SafetensorError):
            int8 = file.get_tensor(INT8_EXTRACTOR).tobytes()
    return learned, int8
