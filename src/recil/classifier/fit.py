"""Fits the linear discriminant to features, with all photos or with some left out.

A fit depends only on sums over its photos, so leaving a fold out is a subtraction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from recil.models.discriminant import DiscriminantSolution, DiscriminantSums
from recil.models.rows import ComputedRows, Floats, Integers, Mask, Rows
from recil.models.whitened_head import WhitenedHead

# Each disturbance adds this share of its mean outer product to the covariance within the classes.
_DISTURBANCE_SHARE = 0.5


@dataclass(frozen=True)
class TrainingExamples:
    """One network's features of the training photos, with all else that a fit needs."""

    features: Floats  # photos × views × width
    labels: Integers
    classes: int  # their number
    part_widths: Sequence[int]  # the number of features from each depth of the backbone
    shrinkage: float
    # The indices of the photos that have disturbed copies.
    disturbed: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    shifts: Sequence[Floats] = ()  # for each disturbance, how it moves those photos' features

    @property
    def plain_features(self) -> Floats:
        """A row for each photo as it is, without its turned and zoomed views."""
        return self.features[:, 0]

    @cached_property
    def solution(self) -> DiscriminantSolution:
        """The fit to all photos."""
        return self._all_sums.solve(self.shrinkage, self._views)

    @cached_property
    def head(self) -> WhitenedHead:
        return WhitenedHead.of(self.solution)

    def head_without(self, is_left_out: Mask) -> WhitenedHead:
        sums = self._all_sums - self._sums(is_left_out)
        return WhitenedHead.of(sums.solve(self.shrinkage, self._views))

    @property
    def _views(self) -> int:
        return self.features.shape[1]

    @cached_property
    def _all_sums(self) -> DiscriminantSums:
        return self._sums(self.labels >= 0)

    def _sums(self, is_included: Mask) -> DiscriminantSums:
        features = self.features if is_included.all() else self.features[is_included]
        rows = features.reshape(-1, features.shape[2])
        labels = self.labels[is_included].repeat(self._views)
        disturbances = None
        if self.shifts:
            degrees_of_freedom = max(1, len(self.labels) * self._views - self.classes)
            weight = (_DISTURBANCE_SHARE * degrees_of_freedom / len(self.disturbed)) ** 0.5
            shifts = [shift[is_included[self.disturbed]] for shift in self.shifts]
            disturbances = weight * np.concatenate(shifts)
        return DiscriminantSums.of(rows, labels, self.classes, self.part_widths, disturbances)


def logits_left_out(examples: TrainingExamples) -> Rows:
    """Return each photo's logits under the fit to all other photos, with no refit.

    Leaving a row out moves its class's mean, and changes the inverse covariance by one outer
    product (Sherman and Morrison 1950). The classes' centre and the disturbances stay as they are.
    """
    whitening, means = examples.head
    offsets = examples.solution.offsets
    counts = examples.solution.counts.astype(np.float32)
    degrees_of_freedom = max(1, len(examples.labels) - len(counts))

    def compute(indices: Integers) -> Floats:
        labels = examples.labels[indices]
        true_class = (np.arange(len(labels)), labels)  # an index into photos × classes

        # In the whitened space, a logit is the photo's projection onto its class's offset.
        rows = whitening(examples.plain_features[indices])
        projections = rows @ offsets.T
        squared_lengths = np.tile(np.square(means.lengths), (len(rows), 1))

        residuals = rows - offsets[labels]
        residual_squares = np.vecdot(residuals, residuals)
        row_overlaps = np.vecdot(rows, residuals)
        distinct_labels, places = np.unique(labels, return_inverse=True)
        offset_overlaps = projections - (offsets[distinct_labels] @ offsets.T)[places]

        # Without the photo, its class's mean moves away from it by this share of its residual.
        mean_step = 1 / np.maximum(counts[labels] - 1, 1)
        squared_lengths[true_class] += mean_step * (
            mean_step * residual_squares - 2 * offset_overlaps[true_class]
        )
        projections[true_class] -= mean_step * row_overlaps
        offset_overlaps[true_class] -= mean_step * residual_squares

        # And the covariance loses this share of the residual's outer product.
        lost_share = (1 + mean_step) * (1 - examples.shrinkage) / degrees_of_freedom
        gain = (lost_share / (1 - lost_share * residual_squares).clip(min=0.05))[:, None]
        projections += gain * row_overlaps[:, None] * offset_overlaps
        squared_lengths += gain * np.square(offset_overlaps)
        return means.logit_gains * projections / np.sqrt(squared_lengths.clip(min=1e-12))

    return ComputedRows(len(examples.labels), compute)
