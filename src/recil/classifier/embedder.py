"""Runs photos through a frozen backbone, each of them only once."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from safetensors.numpy import load, save
from scipy.ndimage import affine_transform

from recil.classifier.features import (
    FeaturesByDigest,
    LearnedFeatures,
    part_widths_of,
    sample_to_disturb,
)
from recil.classifier.recipe import Recipe
from recil.data.disturbances import Pixels, disturbed
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.pixel_store import open_store
from recil.host import in_parallel, usable_cores
from recil.inference.precision import evenly_spaced
from recil.models.graph import Graph, normalised
from recil.models.rows import Floats


class Embedder:
    """Computes features with one ONNX graph, and keeps them.

    Training photos get all the views and disturbed copies that the recipe asks for. Photos that
    are only scored get one view, and are kept apart.
    """

    def __init__(self, graph: Graph, inputs: Inputs, recipe: Recipe) -> None:
        self.graph = graph
        self.recipe = recipe
        self.learned = LearnedFeatures(part_widths_of(graph))
        self.flops = 0  # spent on training photos
        self._store_rows = inputs.rows
        self._framing = framing_of(inputs.settings)
        self._store = open_store(self._framing)
        self._scored: FeaturesByDigest = {}
        self._requested: set[str | None] = set()  # the keys of `_scored` that are still of use

    def due_passes(self, photos: Sequence[Photo]) -> list[Photo]:
        """Return each photo that `learn` would read, once for itself and once for each copy."""
        due = _without_features(photos, self.learned.plain)
        for disturbance in self.recipe.ignored:
            due += self._without_copy(photos, disturbance)
        return due

    def learn(self, photos: Sequence[Photo], advance: Callable[[int], None]) -> None:
        """Add what is missing of the training photos' features to `learned`."""
        facts = self.graph.facts

        def add(known: FeaturesByDigest, missing: list[Photo], computed: Iterator[Floats]) -> None:
            for photo, views in zip(missing, computed, strict=True):
                known[photo.digest] = views
                self.flops += len(views) * (facts["training_flops"] + facts.get("second_flops", 0))
                advance(1)

        missing = _without_features(photos, self.learned.plain)
        add(self.learned.plain, missing, self._embed(missing, self._store_rows, all_views=True))
        for disturbance in self.recipe.ignored:
            missing = self._without_copy(photos, disturbance)
            computed = self._embed(missing, self._store_rows, disturbance=disturbance)
            add(self.learned.disturbed[disturbance], missing, computed)

    def plain_features(self, photos: Sequence[Photo], store_rows: Mapping[str, int]) -> Floats:
        """Return a row for each photo as it is."""
        unlearned = _without_features(photos, self.learned.plain)
        missing = _without_features(unlearned, self._scored)
        for photo, views in zip(missing, self._embed(missing, store_rows), strict=True):
            self._scored[photo.digest] = views
        self._requested.update(photo.digest for photo in photos)
        known = self._scored | self.learned.plain
        return np.stack([known[photo.digest][0] for photo in photos])

    def sample_pixels(self, photos: Sequence[Photo], count: int) -> Pixels:
        """Return up to `count` of the photos, or noise if all of them are gone."""
        rows = [self._store_rows[photo.file] for photo in photos if photo.file in self._store_rows]
        if not rows:
            size_px = self._framing.size_px
            return np.random.default_rng(0).integers(0, 256, (2, size_px, size_px, 3), np.uint8)
        return np.stack([self._store.read(rows[i]) for i in evenly_spaced(count, len(rows))])

    def features_of(self, pixels: Pixels) -> Floats:
        """Return a row for each image, with all networks' features side by side."""
        outputs = self.graph(self.normalise(pixels))
        return np.concatenate(outputs[: len(self.learned.part_widths)], 1)

    def by_network(self, features: Floats) -> list[Floats]:
        return [features[:, columns] for columns in self.learned.columns]

    def normalise(self, pixels: Pixels) -> Floats:
        """Return the photos as the graph takes them."""
        return normalised(pixels, self.graph.facts["mean"], self.graph.facts["std"])

    def dump_scored(self) -> bytes:
        """Return the features of the scored photos, without those that were not asked for."""
        scored = self._scored.items()
        return save({str(key): views for key, views in scored if key in self._requested})

    def load_scored(self, content: bytes | None) -> None:
        """Take over what `dump_scored` has returned in an earlier task."""
        if content:
            self._scored.update(load(content).items())

    def _without_copy(self, photos: Sequence[Photo], disturbance: str) -> list[Photo]:
        """Return the photos that are to have such a disturbed copy, and have none yet."""
        copies = self.learned.disturbed.setdefault(disturbance, {})
        present = [photo for photo in photos if photo.file in self._store_rows]
        with_copy = [photo for photo in photos if photo.digest in copies]
        sample = sample_to_disturb(present + with_copy, self.recipe)
        return _without_features([photo for photo in present if photo.digest in sample], copies)

    def _embed(
        self,
        photos: Sequence[Photo],
        store_rows: Mapping[str, int],
        *,
        all_views: bool = False,
        disturbance: str | None = None,
    ) -> Iterator[Floats]:
        """Yield each photo's features, as views × width."""

        def embed(photo: Photo) -> Floats:
            pixels = self._store.read(store_rows[photo.file])
            if disturbance:
                pixels = disturbed(pixels, disturbance, str(photo.digest), self._framing)
            views = _views_of(pixels, self.recipe) if all_views else [pixels]
            return self.features_of(np.stack(views))

        return in_parallel(embed, photos, usable_cores())


def _without_features(photos: Sequence[Photo], known: FeaturesByDigest) -> list[Photo]:
    """Return the photos that are not `known`, with exact copies counted once."""
    by_digest = {photo.digest: photo for photo in photos if photo.digest not in known}
    return list(by_digest.values())


def _views_of(pixels: Pixels, recipe: Recipe) -> list[Pixels]:
    """Return the photo itself, and then the turned and zoomed views that the recipe asks for."""
    angle_count = 1 + recipe.rotations
    angles = 2 * np.pi * np.arange(angle_count) / angle_count
    poses = [(radians, share) for radians in angles for share in (1, *recipe.zoom_shares)]
    return [pixels] + [_turn_and_zoom(pixels, radians, share) for radians, share in poses[1:]]


def _turn_and_zoom(pixels: Pixels, radians: float, side_share: float) -> Pixels:
    """Turn a photo about its centre and crop it. Empty corners are filled by mirroring."""
    cos = np.cos(radians)
    sin = np.sin(radians)
    matrix = side_share * np.array([[cos, sin], [-sin, cos]])
    centre = (np.array(pixels.shape[:2]) - 1) / 2
    offset = centre - matrix @ centre
    channels = [
        affine_transform(channel, matrix, offset, order=1, mode="reflect")
        for channel in pixels.transpose(2, 0, 1)
    ]
    return np.stack(channels, axis=2)
