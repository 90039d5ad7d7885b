"""Linear discriminant analysis from sums, so that rows can be added and taken away.

A row is a photo's feature vector, joined from several parts. The solution depends only on the rows,
not on their order or on how they were batched.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.linalg import cholesky, get_lapack_funcs

Floats = NDArray[np.floating[Any]]

# At least this share of a class mean's squared length counts as signal, however noisy the mean.
_LEAST_SIGNAL_SHARE, _LEAST_SIGNAL_SHARE_IF_DISTURBED = 0.1, 0.4
_TINY = 1e-12
_ROWS_AT_ONCE = 2048


class Whitened(NamedTuple):
    """The classes that have rows, and the matrix that makes their shared covariance white."""

    whitening: Floats
    means: Floats
    counts: Floats


class Solution(NamedTuple):
    """A linear head. A class without rows has a bias of minus infinity."""

    weight: Floats
    bias: Floats
    whitened: Whitened

    def logits(self, rows: Floats) -> Floats:
        return rows @ self.weight.T + self.bias


@dataclass(frozen=True)
class Sums:
    """All that the analysis needs. In fp64, as a covariance is a small difference of large sums."""

    part_widths: Sequence[int]
    counts: Floats  # the number of rows in each class
    sums: Floats  # the sum of each class's rows: classes × width
    products: Floats  # the sum of each row's outer product with itself
    added: Floats | float = 0  # the part of its diagonal that comes from rows without a class

    @classmethod
    def of(
        cls,
        rows: Floats,
        labels: NDArray[np.int64],
        classes: int,
        part_widths: Sequence[int],
        dtype: DTypeLike = np.float64,
    ) -> Self:
        """Sum the rows. Those beyond the `labels` add only to the spread within the classes."""
        width = sum(part_widths)
        sums, products = np.zeros((classes, width), dtype), np.zeros((width, width), dtype)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE].astype(dtype)
            for label, row in zip(labels[start:], some, strict=False):
                sums[label] += row
            products += some.T @ some
        counts = np.bincount(labels, minlength=classes).astype(dtype)
        return cls(
            part_widths, counts, sums, products, np.square(rows[len(labels) :], dtype=dtype).sum(0)
        )

    def __sub__(self, other: Self) -> Self:
        differences = self.counts - other.counts, self.sums - other.sums
        return type(self)(
            self.part_widths, *differences, self.products - other.products, self.added - other.added
        )

    def solve(self, shrinkage: float, rows_per_photo: int = 1) -> Solution:
        """Return the head that predicts the class whose mean has the highest cosine to a row.

        Both are first centred, and whitened by the within-class covariance.
        """
        is_known = self.counts > 0
        counts, means = self.counts[is_known], self.sums[is_known] / self.counts[is_known, None]
        centre = means.mean(0)  # unweighted, so that a large class does not dominate
        covariance = self.products - self.sums[is_known].T @ means
        within = covariance.diagonal() - self.added
        scales = self._part_scales((within + counts @ np.square(means - centre)) / counts.sum())
        # Only the classes' own spread makes their means noisy.
        own_share = within @ scales**2 / (covariance.diagonal() @ scales**2 + _TINY)
        covariance *= scales / max(1, counts.sum() - len(counts))
        covariance *= scales[:, None]
        whitening, fitted = _inverse_root(covariance, shrinkage)
        whitening *= scales[:, None]

        offsets = (means - centre) @ whitening
        squared_lengths = np.square(offsets).sum(1)
        photos, is_disturbed = counts / rows_per_photo, np.any(self.added)
        # The whitening was fitted to the training rows, so an unseen row lies further out.
        leverage = (1 - shrinkage) * fitted / max(1, photos.sum() - len(photos))
        unseen = 2 * float(own_share) * fitted if is_disturbed else fitted / max(0.1, 1 - leverage)
        least = _LEAST_SIGNAL_SHARE_IF_DISTURBED if is_disturbed else _LEAST_SIGNAL_SHARE
        signal = np.maximum(
            squared_lengths - _squared_noise_of_means(unseen, photos), least * squared_lengths
        )
        weight = np.zeros_like(self.sums)
        weight[is_known] = offsets @ whitening.T / np.sqrt(signal.clip(min=_TINY))[:, None]
        bias = np.where(is_known, -weight @ centre, -np.inf)
        whitened = Whitened(*(one.astype(np.float32) for one in (whitening, means, counts)))
        return Solution(weight.astype(np.float32), bias.astype(np.float32), whitened)

    def _part_scales(self, mean_squares: Floats) -> Floats:
        """Return a factor for each column that gives every part a root mean square length of 1."""
        totals = np.add.reduceat(mean_squares, np.cumsum([0, *self.part_widths[:-1]]))
        return np.repeat(totals.clip(min=_TINY) ** -0.5, self.part_widths)


def analysis_flops(new_rows: int, classes: int, width: int) -> int:
    """Return the FLOPs of adding rows and solving, with the textbook count for the inverse."""
    return (2 * new_rows + 4 * classes + width) * width**2


def _inverse_root(covariance: Floats, shrinkage: float) -> tuple[Floats, float]:
    """Shrink the covariance in place, towards a scaled identity, and return its inverse root.

    The second value is a training row's mean squared distance from its class, once whitened.
    """
    width, variance = len(covariance), covariance.trace()
    # With one photo per class the variance is 0, and this floor then leaves a scaled identity.
    added = shrinkage * max(variance, 1e-6) / width
    covariance *= 1 - shrinkage
    covariance[np.diag_indices(width)] += added
    root = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    inverse = get_lapack_funcs("trtri", [root])(root, lower=True, overwrite_c=True)[0].T
    if shrinkage == 1:
        return inverse, variance / added
    return inverse, max(0, width - added * np.vdot(inverse, inverse)) / (1 - shrinkage)


def _squared_noise_of_means(unseen: float, photos: Floats) -> Floats:
    """Estimate how much of each centred class mean's squared whitened length is sampling noise.

    Noise lengthens the mean of a class with few photos. That lowers its cosine similarities, so the
    class would be predicted too rarely. `unseen` is a new row's squared distance from its class.
    """
    variances = unseen / photos
    return variances * (1 - 2 / len(photos)) + variances.sum() / len(photos) ** 2
