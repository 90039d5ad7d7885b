"""Fits and cross-validates the discriminant. Leaving a fold out is a subtraction of its sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike, NDArray

from recil.models.discriminant import Floats, Solution, Sums
from recil.models.novelty import NOVELTY_SHRINKAGE, Novelty

# Each disturbance adds this share of its mean outer product to the covariance within the classes.
_DISTURBANCE_SHARE = 0.5


@dataclass(frozen=True)
class Fit:
    """The model of some sums. Its parts are computed when they are first needed."""

    sums: Sums
    shrinkage: float
    views: int

    @cached_property
    def head(self) -> Solution:
        return self.sums.solve(self.shrinkage, self.views)

    @cached_property
    def novelty(self) -> Novelty:
        is_shared = self.shrinkage == NOVELTY_SHRINKAGE
        return Novelty((self.head if is_shared else self.sums.solve(NOVELTY_SHRINKAGE)).whitened)


@dataclass(frozen=True)
class Examples:
    features: Floats  # photos × views × width
    labels: NDArray[np.int64]
    classes: int
    part_widths: Sequence[int]
    shrinkage: float
    # The indices of some photos, and how each disturbance has moved their features.
    disturbed: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    shifts: Sequence[Floats] = ()
    dtype: DTypeLike = np.float64

    @cached_property
    def fit(self) -> Fit:
        return Fit(self._sums(self.labels >= 0), self.shrinkage, self.features.shape[1])

    def fits_without_each(
        self, folds: NDArray[np.int64]
    ) -> Iterator[tuple[NDArray[np.bool_], Fit]]:
        """Yield each fold's photos with the fit to all others. A negative fold always stays in."""
        for fold in np.unique(folds[folds >= 0]):
            if not (is_out := folds == fold).all():
                sums = self.fit.sums - self._sums(is_out)
                yield is_out, Fit(sums, self.shrinkage, self.fit.views)

    def _sums(self, chosen: NDArray[np.bool_]) -> Sums:
        _, views, width = self.features.shape
        rows, labels = self.features[chosen].reshape(-1, width), self.labels[chosen].repeat(views)
        if self.shifts:
            freedom = max(1, len(self.labels) * views - self.classes)
            weight = (_DISTURBANCE_SHARE * freedom / len(self.disturbed)) ** 0.5
            rows = np.concatenate(
                [rows, *(weight * one[chosen[self.disturbed]] for one in self.shifts)]
            )
        return Sums.of(rows, labels, self.classes, self.part_widths, self.dtype)


def logits_left_out(examples: Examples) -> Floats:
    """Return each photo's logits under the fit to all other photos, with no refit.

    Leaving a row out moves its class's mean, and changes the inverse covariance by one outer
    product (Sherman and Morrison 1950). The classes' centre and the disturbances stay as they are.
    """
    head, labels, at = examples.fit.head, examples.labels, np.arange(len(examples.labels))
    whitening, means, counts = head.whitened
    centred = means - means.mean(0)
    rows, offsets = (examples.features[:, 0] - means.mean(0)) @ whitening, centred @ whitening
    residuals, pull = rows - offsets[labels], 1 / np.maximum(counts[labels] - 1, 1)
    spread, along = np.vecdot(residuals, residuals), np.vecdot(rows, residuals)
    share = (1 + pull) * (1 - examples.shrinkage) / max(1, len(labels) - len(counts))
    gain = (share / (1 - share * spread).clip(min=0.05))[:, None]

    products, overlaps = rows @ offsets.T, residuals @ offsets.T
    lengths = np.linalg.norm(offsets, axis=1).clip(min=1e-6)
    squares = np.tile(np.square(lengths), (len(rows), 1))
    squares[at, labels] += pull * (pull * spread - 2 * overlaps[at, labels])
    products[at, labels] -= pull * along
    overlaps[at, labels] -= pull * spread
    products += gain * along[:, None] * overlaps
    squares += gain * np.square(overlaps)
    for_noisy_means = np.vecdot(head.weight, centred) / lengths
    return for_noisy_means * products / np.sqrt(squares.clip(min=1e-12))
