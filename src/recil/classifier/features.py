"""The features of the training photos.

They are keyed by the digest of a photo's pixels, so a renamed or moved photo keeps its features.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from recil.classifier.fit import TrainingExamples
from recil.classifier.recipe import Recipe
from recil.data.photo import Photo
from recil.models.graph import Graph
from recil.models.rows import Floats, Integers

# Each photo's features are views × width. The first view is the photo as it is.
FeaturesByDigest = dict[str | None, Floats]
# For each network, the number of features from each of its depths. They are concatenated.
PartWidths = Sequence[Sequence[int]]


@dataclass
class LearnedFeatures:
    """The features of training photos, and of disturbed copies of some."""

    part_widths: PartWidths
    plain: FeaturesByDigest = field(default_factory=dict)
    disturbed: dict[str, FeaturesByDigest] = field(default_factory=dict)  # by disturbance

    def examples(
        self, photos: Sequence[Photo], classes: Sequence[str], recipe: Recipe
    ) -> list[TrainingExamples]:
        """Gather what each network needs to fit `photos`. Their labels index `classes`."""
        digests = [photo.digest for photo in photos]
        features = np.stack([self.plain[digest] for digest in digests])
        self.plain.update(zip(digests, features, strict=True))  # so that they are held only once

        all_copies = [self.disturbed[disturbance] for disturbance in recipe.ignored]
        with_copies = [photo for photo in photos if all_copies and photo.digest in all_copies[0]]
        sample = sample_to_disturb(with_copies, recipe)
        disturbed = np.flatnonzero([digest in sample for digest in digests])
        shifts = []
        for copies in all_copies if sample else ():
            rows = np.stack([copies[digests[index]][0] for index in disturbed])
            shifts.append(rows - features[disturbed, 0])

        labels = labels_of(photos, classes)
        return [
            TrainingExamples(
                features=features[:, :, columns],
                labels=labels,
                classes=len(classes),
                part_widths=widths,
                shrinkage=recipe.shrinkage,
                disturbed=disturbed,
                shifts=[shift[:, columns] for shift in shifts],
            )
            for widths, columns in zip(self.part_widths, self.columns, strict=True)
        ]

    @property
    def columns(self) -> list[slice]:
        """Each network's place in a row of features."""
        stops = np.cumsum([sum(widths) for widths in self.part_widths]).tolist()
        return list(map(slice, [0, *stops], stops))


def part_widths_of(graph: Graph) -> PartWidths:
    names = ("part_widths", "second_part_widths")
    return [graph.facts[name] for name in names if name in graph.facts]


def labels_of(photos: Sequence[Photo], classes: Sequence[str]) -> Integers:
    label_of = {name: label for label, name in enumerate(classes)}
    return np.array([label_of[photo.class_name] for photo in photos])


def sample_to_disturb(photos: Iterable[Photo], recipe: Recipe) -> set[str]:
    """Return the lowest digests, so that an update chooses the same photos as a fresh run."""
    digests = sorted({str(photo.digest) for photo in photos})
    return set(digests[: recipe.disturbed_photos])
