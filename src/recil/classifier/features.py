"""The features of the training photos, and the checkpoint that stores them.

They are keyed by the digest of a photo's pixels, so a renamed or moved photo keeps its features.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from recil.classifier.fit import Integers, TrainingExamples
from recil.classifier.recipe import Recipe
from recil.data.catalog import Catalog
from recil.data.photo import Photo, by_class
from recil.files import write_file
from recil.models.discriminant import DiscriminantSolution, Floats
from recil.models.graph import INT8_EXTRACTOR, STATE, Graph

# Each photo's features are views × width. The first view is the photo as it is.
FeaturesByDigest = dict[str | None, Floats]

DISTURBED_PHOTOS = 300  # at most so many photos get disturbed copies


@dataclass
class LearnedFeatures:
    """The features of training photos, and of disturbed copies of some."""

    part_widths: Sequence[int]  # the number of features from each depth of the backbone
    plain: FeaturesByDigest = field(default_factory=dict)
    disturbed: dict[str, FeaturesByDigest] = field(default_factory=dict)  # by disturbance

    def of_parts(self, first: int, count: int) -> "LearnedFeatures":
        """Return a view of `count` consecutive parts of the features."""
        widths = self.part_widths[first : first + count]
        start = sum(self.part_widths[:first])
        stop = start + sum(widths)

        def cut(features: FeaturesByDigest) -> FeaturesByDigest:
            return {digest: views[:, start:stop] for digest, views in features.items()}

        disturbed = {name: cut(features) for name, features in self.disturbed.items()}
        return LearnedFeatures(widths, cut(self.plain), disturbed)

    def examples(
        self, photos: Sequence[Photo], classes: Sequence[str], recipe: Recipe
    ) -> TrainingExamples:
        """Gather what is needed to fit `photos`. Their labels are indices into `classes`."""
        features = np.stack([self.plain[photo.digest] for photo in photos])

        all_copies = [self.disturbed[disturbance] for disturbance in recipe.ignored]
        sample = set()
        if all_copies:
            sample = sample_to_disturb(photo for photo in photos if photo.digest in all_copies[0])
        disturbed = np.flatnonzero([photo.digest in sample for photo in photos])
        shifts = []
        if sample:
            digests = [photos[index].digest for index in disturbed.tolist()]
            for copies in all_copies:
                rows = np.stack([copies[digest][0] for digest in digests])
                shifts.append(rows - features[disturbed, 0])

        return TrainingExamples(
            features=features,
            labels=labels_of(photos, classes),
            classes=len(classes),
            part_widths=self.part_widths,
            shrinkage=recipe.shrinkage,
            disturbed=disturbed,
            shifts=shifts,
        )


def labels_of(photos: Sequence[Photo], classes: Sequence[str]) -> Integers:
    label_of = {name: label for label, name in enumerate(classes)}
    return np.array([label_of[photo.class_name] for photo in photos])


def sample_to_disturb(photos: Iterable[Photo]) -> set[str]:
    """Return the lowest digests, so that an update chooses the same photos as a fresh run."""
    digests = sorted({str(photo.digest) for photo in photos})
    return set(digests[:DISTURBED_PHOTOS])


def write_checkpoint(
    path: Path,
    catalog: Catalog,
    class_count: int,
    learned: LearnedFeatures,
    head: DiscriminantSolution,
    int8: Graph | None,
) -> None:
    """Store the features in the order of the split, under the names that `LayerLda` uses."""
    members = by_class(catalog.train)
    classes = catalog.classes[:class_count]
    views, width = next(iter(learned.plain.values())).shape

    tensors: dict[str, NDArray[Any]] = {}
    for label, name in enumerate(classes):
        features = np.array([learned.plain[photo.digest] for photo in members[name]], np.float32)
        tensors[f"{STATE}learned.{label}"] = features.reshape(-1, views, width)  # even if empty
    tensors[f"{STATE}head.weight"] = head.weight
    tensors[f"{STATE}head.bias"] = head.bias
    tensors["exemplar_pixels"] = np.empty(0, np.uint8)
    if int8:
        tensors[INT8_EXTRACTOR] = np.frombuffer(int8.content, np.uint8)

    trained = {photo.digest for photo in catalog.train}
    disturbed_digests = {}
    for disturbance, copies in learned.disturbed.items():
        digests = sorted(str(digest) for digest in copies.keys() & trained)
        rows = [copies[digest] for digest in digests]
        tensors[f"disturbed.{disturbance}"] = np.array(rows, np.float32)
        disturbed_digests[disturbance] = digests

    metadata = {
        "increments": [class_count],
        "exemplars": [],
        "cached": [],
        "image_counts": [len(members[name]) for name in classes],
        "disturbed": disturbed_digests,
        "part_widths": learned.part_widths,
    }
    write_file(path, save(tensors, {key: json.dumps(value) for key, value in metadata.items()}))


def read_checkpoint(
    path: Path, catalog: Catalog, part_widths: Sequence[int]
) -> tuple[LearnedFeatures, bytes]:
    """Return a task's features, and its int8 graph, which is empty if it has none.

    Args:
        catalog: The catalog of that task, whose order the features follow.
        part_widths: Used if the file states none.
    """
    members = by_class(catalog.train)
    with safe_open(path, "np") as file:
        metadata = {key: json.loads(text) for key, text in file.metadata().items()}
        learned = LearnedFeatures(metadata.get("part_widths", part_widths))
        for label, name in enumerate(catalog.classes):
            digests = [photo.digest for photo in members[name]]
            features = file.get_tensor(f"{STATE}learned.{label}")
            learned.plain.update(zip(digests, features, strict=True))

        for disturbance, digests in metadata.get("disturbed", {}).items():
            features = file.get_tensor(f"disturbed.{disturbance}")
            learned.disturbed[disturbance] = dict(zip(digests, features, strict=True))

        int8 = b""
        with suppress(SafetensorError):
            int8 = file.get_tensor(INT8_EXTRACTOR).tobytes()
    return learned, int8
