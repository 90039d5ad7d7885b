"""Fits the linear discriminant to features, with all photos or with some left out.

A fit depends only on sums over its photos, so leaving a fold out is a subtraction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike, NDArray

from recil.models.discriminant import DiscriminantSolution, DiscriminantSums, Floats
from recil.models.novelty import NOVELTY_SHRINKAGE, Novelty

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Each disturbance adds this share of its mean outer product to the covariance within the classes.
_DISTURBANCE_SHARE = 0.5


@dataclass(frozen=True)
class Fit:
    """The head and the novelty score that follow from some sums. Each is solved on first use."""

    sums: DiscriminantSums
    shrinkage: float
    views: int  # of each photo

    @cached_property
    def head(self) -> DiscriminantSolution:
        return self.sums.solve(self.shrinkage, self.views)

    @cached_property
    def novelty(self) -> Novelty:
        if self.shrinkage == NOVELTY_SHRINKAGE:
            return Novelty(self.head.whitened)
        return Novelty(self.sums.solve(NOVELTY_SHRINKAGE).whitened)


@dataclass(frozen=True)
class TrainingExamples:
    """The features and labels of the training photos, with all else that a fit needs."""

    features: Floats  # photos × views × width
    labels: Integers
    classes: int  # their number
    part_widths: Sequence[int]  # the number of features from each depth of the backbone
    shrinkage: float
    # The indices of the photos that have disturbed copies.
    disturbed: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    shifts: Sequence[Floats] = ()  # for each disturbance, how it moves those photos' features
    dtype: DTypeLike = np.float64

    @property
    def plain_features(self) -> Floats:
        """A row for each photo as it is, without its turned and zoomed views."""
        return self.features[:, 0]

    @cached_property
    def fit(self) -> Fit:
        """The fit to all photos."""
        return Fit(self._sums(self.labels >= 0), self.shrinkage, views=self.features.shape[1])

    def fit_without(self, is_left_out: Mask) -> Fit:
        return Fit(self.fit.sums - self._sums(is_left_out), self.shrinkage, self.fit.views)

    def fits_without_each(self, folds: Integers) -> Iterator[tuple[Mask, Fit]]:
        """Yield each fold's photos with the fit to all others. A negative fold always stays in."""
        for fold in fold_numbers(folds):
            in_fold = folds == fold
            if not in_fold.all():
                yield in_fold, self.fit_without(in_fold)

    def _sums(self, is_included: Mask) -> DiscriminantSums:
        _, views, width = self.features.shape
        rows = self.features[is_included].reshape(-1, width)
        labels = self.labels[is_included].repeat(views)
        if self.shifts:  # as rows without a label, they add only to the covariance
            degrees_of_freedom = max(1, len(self.labels) * views - self.classes)
            weight = (_DISTURBANCE_SHARE * degrees_of_freedom / len(self.disturbed)) ** 0.5
            shifts = [weight * shift[is_included[self.disturbed]] for shift in self.shifts]
            rows = np.concatenate([rows, *shifts])
        return DiscriminantSums.of(rows, labels, self.classes, self.part_widths, self.dtype)


def fold_numbers(folds: Integers) -> Integers:
    """Return the distinct folds, without the negative one of photos that are never held out."""
    return np.unique(folds[folds >= 0])


def logits_left_out(examples: TrainingExamples) -> Floats:
    """Return each photo's logits under the fit to all other photos, with no refit.

    Leaving a row out moves its class's mean, and changes the inverse covariance by one outer
    product (Sherman and Morrison 1950). The classes' centre and the disturbances stay as they are.
    """
    head = examples.fit.head
    labels = examples.labels
    true_class = (np.arange(len(labels)), labels)  # an index into photos × classes

    # In the whitened space, a logit is the photo's projection onto its class's offset.
    whitening, means, counts = head.whitened
    centre = means.mean(0)
    centred_means = means - centre
    rows = (examples.plain_features - centre) @ whitening
    offsets = centred_means @ whitening
    offset_lengths = np.linalg.norm(offsets, axis=1).clip(min=1e-6)
    projections = rows @ offsets.T
    squared_lengths = np.tile(np.square(offset_lengths), (len(rows), 1))

    residuals = rows - offsets[labels]
    residual_squares = np.vecdot(residuals, residuals)
    row_overlaps = np.vecdot(rows, residuals)
    offset_overlaps = residuals @ offsets.T

    # Without the photo, its class's mean moves away from it by this share of its residual.
    mean_step = 1 / np.maximum(counts[labels] - 1, 1)
    squared_lengths[true_class] += mean_step * (
        mean_step * residual_squares - 2 * offset_overlaps[true_class]
    )
    projections[true_class] -= mean_step * row_overlaps
    offset_overlaps[true_class] -= mean_step * residual_squares

    # And the covariance loses this share of the residual's outer product.
    degrees_of_freedom = max(1, len(labels) - len(counts))
    lost_share = (1 + mean_step) * (1 - examples.shrinkage) / degrees_of_freedom
    gain = (lost_share / (1 - lost_share * residual_squares).clip(min=0.05))[:, None]
    projections += gain * row_overlaps[:, None] * offset_overlaps
    squared_lengths += gain * np.square(offset_overlaps)

    # The head scales each class's logit, to allow for the noise in its mean.
    class_scales = np.vecdot(head.weight, centred_means) / offset_lengths
    return class_scales * projections / np.sqrt(squared_lengths.clip(min=1e-12))


def reorder_head(
    head: DiscriminantSolution, classes: Sequence[str], wanted: Sequence[str]
) -> DiscriminantSolution:
    """Return the head with a row for each `wanted` class. One that it lacks is never answered."""
    weight = np.pad(head.weight, ((0, 1), (0, 0)))
    bias = np.append(head.bias, np.float32(-np.inf))
    rows = [classes.index(name) if name in classes else -1 for name in wanted]
    return head._replace(weight=weight[rows], bias=bias[rows])
