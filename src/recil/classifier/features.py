"""A frozen backbone's features of photos. They are kept by content, so each is computed once."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save
from scipy.ndimage import affine_transform

from recil.classifier.fit import Examples
from recil.config.settings import DiscriminantSettings
from recil.data.catalog import Catalog
from recil.data.disturbances import Pixels, disturbed
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import open_store
from recil.files import write_file
from recil.host import in_parallel, usable_cores
from recil.inference.precision import evenly_spaced
from recil.models.discriminant import Floats, Solution
from recil.models.graph import INT8_EXTRACTOR, STATE, Graph, normalised

# A photo's features, as views × width, by the digest of its pixels. The first view is plain.
ByDigest = dict[str | None, Floats]
DISTURBED_PHOTOS = 300
_PLAIN = DiscriminantSettings()


@dataclass
class LearnedFeatures:
    """The features of training photos, and of disturbed copies of some, by kind of disturbance."""

    part_widths: Sequence[int]
    plain: ByDigest = field(default_factory=dict)
    disturbed: dict[str, ByDigest] = field(default_factory=dict)

    def of_parts(self, first: int, count: int) -> "LearnedFeatures":
        widths = self.part_widths[first : first + count]
        start = sum(self.part_widths[:first])

        def cut(features: ByDigest) -> ByDigest:
            return {key: own[:, start : start + sum(widths)] for key, own in features.items()}

        disturbed = {kind: cut(own) for kind, own in self.disturbed.items()}
        return LearnedFeatures(widths, cut(self.plain), disturbed)

    def examples(
        self, photos: Sequence[Photo], names: Sequence[str], recipe: DiscriminantSettings
    ) -> Examples:
        rows = np.stack([self.plain[photo.digest] for photo in photos])
        places = {name: place for place, name in enumerate(names)}
        labels = np.array([places[photo.class_name] for photo in photos])
        kinds = [self.disturbed[kind] for kind in recipe.ignored]
        sample = _sample(one for one in photos if kinds and one.digest in kinds[0])
        at = np.flatnonzero([photo.digest in sample for photo in photos])
        copies = (
            np.stack([own[photos[one].digest][0] for one in at.tolist()]) for own in kinds if sample
        )
        shifts = [one - rows[at, 0] for one in copies]
        return Examples(rows, labels, len(names), self.part_widths, recipe.shrinkage, at, shifts)


def _sample(photos: Iterable[Photo]) -> set[str]:
    """Choose the photos to disturb by their digests, so that a fresh run chooses the same."""
    return {*sorted({str(photo.digest) for photo in photos})[:DISTURBED_PHOTOS]}


class Features:
    """The features that one graph gives."""

    def __init__(self, graph: Graph, inputs: Inputs, recipe: DiscriminantSettings) -> None:
        self.graph, self.recipe, self._rows = graph, recipe, inputs.rows
        self._framing = framing_of(inputs.settings)
        self._store = open_store(self._framing)
        self.learned = LearnedFeatures(graph.facts["part_widths"])
        self.flops = 0  # spent on learning
        self._scored: ByDigest = {}  # of photos that are only scored, which need no other view
        self._used: set[str | None] = set()

    def missing(self, photos: Sequence[Photo], kind: str | None = None) -> list[Photo]:
        """Return the photos that lack their features, or that are to have a disturbed copy."""
        known = self.learned.disturbed.setdefault(kind, {}) if kind else self.learned.plain
        if kind:
            sample = _sample(one for one in photos if one.digest in known or one.file in self._rows)
            photos = [one for one in photos if one.digest in sample and one.file in self._rows]
        return list({one.digest: one for one in photos if one.digest not in known}.values())

    def learn(self, photos: Sequence[Photo], advance: Callable[[int], None]) -> None:
        """Compute what is missing of the photos' features."""
        for kind in (None, *self.recipe.ignored):
            missing = self.missing(photos, kind)
            known = self.learned.disturbed[kind] if kind else self.learned.plain
            computed = self.computed(missing, self._rows, self.recipe, kind)
            for photo, own in zip(missing, computed, strict=True):
                known[photo.digest] = own
                self.flops += len(own) * self.graph.facts["training_flops"]
                advance(1)

    def plain(self, photos: Sequence[Photo], rows: Mapping[str, int]) -> Floats:
        """Return a row for each photo as it is."""
        missing = [one for one in self.missing(photos) if one.digest not in self._scored]
        self._scored.update(
            zip([one.digest for one in missing], self.computed(missing, rows), strict=True)
        )
        self._used.update(one.digest for one in photos)
        known = self._scored | self.learned.plain
        return np.stack([known[photo.digest][0] for photo in photos])

    def relit(self, photos: Sequence[Photo]) -> Floats:
        """Return a row for each photo in other light."""
        keys = [f"{photo.digest} relit" for photo in photos]
        missing = {
            key: one for key, one in zip(keys, photos, strict=True) if key not in self._scored
        }
        computed = self.computed([*missing.values()], self._rows, kind="light")
        self._scored.update(zip(missing, computed, strict=True))
        self._used.update(keys)
        return np.stack([self._scored[key][0] for key in keys])

    def computed(
        self,
        photos: Sequence[Photo],
        rows: Mapping[str, int],
        views: DiscriminantSettings = _PLAIN,
        kind: str | None = None,
    ) -> Iterator[Floats]:
        def features_of(photo: Photo) -> Floats:
            (pixels,) = self.pixels([photo], rows)
            if kind:
                pixels = disturbed(pixels, kind, str(photo.digest), self._framing)
            return self.graph(self.images(_views_of(pixels, _PLAIN if kind else views)))[0]

        return in_parallel(features_of, photos, usable_cores())

    def pixels(self, photos: Sequence[Photo], rows: Mapping[str, int]) -> Pixels:
        return np.stack([self._store.read(rows[photo.file]) for photo in photos])

    def some_pixels(self, photos: Sequence[Photo], count: int) -> Pixels:
        """Return up to `count` of the photos, or noise if all of them are gone."""
        if here := [photo for photo in photos if photo.file in self._rows]:
            return self.pixels([here[at] for at in evenly_spaced(count, len(here))], self._rows)
        size_px = self._framing.size_px
        return np.random.default_rng(0).integers(0, 256, (2, size_px, size_px, 3), np.uint8)

    def images(self, pixels: Pixels) -> Floats:
        return normalised(pixels, self.graph.facts["mean"], self.graph.facts["std"])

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
    learned: LearnedFeatures,
    head: Solution,
    int8: Graph | None,
) -> None:
    """Store the features in the order of the split, under the names that `LayerLda` uses."""
    members, classes = by_class(catalog.train), catalog.classes[:class_count]
    shape = -1, *next(iter(learned.plain.values())).shape
    tensors = {
        f"{STATE}learned.{label}": np.array(
            [learned.plain[one.digest] for one in members[name]], np.float32
        ).reshape(shape)
        for label, name in enumerate(classes)
    }
    tensors |= {f"{STATE}head.weight": head.weight, f"{STATE}head.bias": head.bias}
    tensors["exemplar_pixels"] = np.empty(0, np.uint8)
    if int8:
        tensors[INT8_EXTRACTOR] = np.frombuffer(int8.content, np.uint8)
    counts = [len(members[name]) for name in classes]
    lists: dict[str, object] = {
        "increments": [class_count],
        "exemplars": [],
        "cached": [],
        "image_counts": counts,
    }
    present, digests = {photo.digest for photo in catalog.train}, {}
    for kind, own in learned.disturbed.items():
        digests[kind] = sorted(map(str, own.keys() & present))
        tensors[f"disturbed.{kind}"] = np.array([own[one] for one in digests[kind]], np.float32)
    lists |= {"disturbed": digests, "part_widths": learned.part_widths}
    write_file(path, save(tensors, {name: json.dumps(one) for name, one in lists.items()}))


def read_checkpoint(
    path: Path, catalog: Catalog, part_widths: Sequence[int]
) -> tuple[LearnedFeatures, bytes]:
    """Return a task's features and its int8 extractor, if it has one. `catalog` is that task's.

    `part_widths` are used if the file states none.
    """
    members, int8 = by_class(catalog.train), b""
    with safe_open(path, "np") as file:
        lists = {name: json.loads(text) for name, text in file.metadata().items()}
        learned = LearnedFeatures(lists.get("part_widths", part_widths))
        for label, name in enumerate(catalog.classes):
            rows = file.get_tensor(f"{STATE}learned.{label}")
            learned.plain.update(zip([one.digest for one in members[name]], rows, strict=True))
        for kind, digests in lists.get("disturbed", {}).items():
            learned.disturbed[kind] = dict(
                zip(digests, file.get_tensor(f"disturbed.{kind}"), strict=True)
            )
        with suppress(SafetensorError):
            int8 = file.get_tensor(INT8_EXTRACTOR).tobytes()
    return learned, int8
