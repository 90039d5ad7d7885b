"""Linear discriminant analysis from sums, so that rows can be added and removed.

A row is a photo's feature vector, concatenated from several parts. The solution depends only on the
rows, not on their order or on how they were batched.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.linalg import cholesky, get_lapack_funcs

Floats = NDArray[np.floating[Any]]

# At least this share of a class mean's squared length counts as signal, however noisy the mean.
_LEAST_SIGNAL_SHARE = 0.1
_LEAST_SIGNAL_SHARE_IF_DISTURBED = 0.4
_TINY = 1e-12
_ROWS_PER_CHUNK = 2048


class WhitenedClasses(NamedTuple):
    """The classes that have rows, and the matrix that whitens their shared covariance."""

    whitening: Floats  # width × width; it multiplies a row from the right
    means: Floats  # classes × width, before whitening
    counts: Floats  # the number of rows in each class


class DiscriminantSolution(NamedTuple):
    """A linear head. A class without rows has a bias of minus infinity."""

    weight: Floats  # classes × width
    bias: Floats
    whitened: WhitenedClasses

    def logits(self, rows: Floats) -> Floats:
        return rows @ self.weight.T + self.bias


@dataclass(frozen=True)
class DiscriminantSums:
    """The sufficient statistics of linear discriminant analysis.

    They are in fp64 by default, since a covariance is a small difference of large sums.

    They may include disturbances: rows without a label, each of which is the change that a
    disturbance such as other light makes to a photo's features. These add only to the within-class
    covariance, so the head learns to discount such changes.
    """

    part_widths: Sequence[int]
    counts: Floats  # the number of rows in each class
    sums: Floats  # the sum of each class's rows: classes × width
    products: Floats  # the sum of each row's outer product with itself
    disturbance_squares: Floats | float = 0  # the disturbances' part of the diagonal of `products`

    @classmethod
    def of(
        cls,
        rows: Floats,
        labels: NDArray[np.int64],
        classes: int,
        part_widths: Sequence[int],
        dtype: DTypeLike = np.float64,
    ) -> Self:
        """Sum the rows. If there are more rows than `labels`, the last ones are disturbances."""
        width = sum(part_widths)
        sums = np.zeros((classes, width), dtype)
        products = np.zeros((width, width), dtype)
        for start in range(0, len(rows), _ROWS_PER_CHUNK):
            chunk = rows[start : start + _ROWS_PER_CHUNK].astype(dtype)
            for label, row in zip(labels[start:], chunk, strict=False):
                sums[label] += row
            products += chunk.T @ chunk

        disturbances = rows[len(labels) :]
        return cls(
            part_widths=part_widths,
            counts=np.bincount(labels, minlength=classes).astype(dtype),
            sums=sums,
            products=products,
            disturbance_squares=np.square(disturbances, dtype=dtype).sum(0),
        )

    def __sub__(self, other: Self) -> Self:
        return type(self)(
            part_widths=self.part_widths,
            counts=self.counts - other.counts,
            sums=self.sums - other.sums,
            products=self.products - other.products,
            disturbance_squares=self.disturbance_squares - other.disturbance_squares,
        )

    def solve(self, shrinkage: float, rows_per_photo: int = 1) -> DiscriminantSolution:
        """Return the head that predicts the class whose mean has the highest cosine to a row.

        Both are first centred, and whitened by the within-class covariance.

        Args:
            shrinkage: How far the covariance is moved towards a scaled identity, above 0 up to 1.
            rows_per_photo: How many views of each photo were summed. They count as one sample.
        """
        has_rows = self.counts > 0
        counts = self.counts[has_rows]
        means = self.sums[has_rows] / counts[:, None]
        centre = means.mean(0)  # unweighted, so that a large class does not dominate

        # Scale each part to the same size, so that shrinkage treats them alike.
        scatter = self.products - self.sums[has_rows].T @ means
        within_squares = scatter.diagonal() - self.disturbance_squares
        between_squares = counts @ np.square(means - centre)
        scales = self._part_scales((within_squares + between_squares) / counts.sum())
        undisturbed_share = within_squares @ scales**2 / (scatter.diagonal() @ scales**2 + _TINY)

        # The matrix is large, so it is changed in place.
        covariance = scatter
        covariance *= scales / max(1, counts.sum() - len(counts))
        covariance *= scales[:, None]
        whitening, training_spread = _shrunk_inverse_root(covariance, shrinkage)
        whitening *= scales[:, None]

        offsets = (means - centre) @ whitening
        lengths = self._lengths_without_noise(
            offsets,
            photo_counts=counts / rows_per_photo,
            training_spread=training_spread,
            undisturbed_share=float(undisturbed_share),
            shrinkage=shrinkage,
        )
        weight = np.zeros_like(self.sums)
        weight[has_rows] = offsets @ whitening.T / lengths[:, None]
        bias = np.where(has_rows, -weight @ centre, -np.inf)

        whitened = WhitenedClasses(
            whitening.astype(np.float32), means.astype(np.float32), counts.astype(np.float32)
        )
        return DiscriminantSolution(weight.astype(np.float32), bias.astype(np.float32), whitened)

    def _part_scales(self, mean_squares: Floats) -> Floats:
        """Return a factor for each column that gives every part a root mean square length of 1."""
        part_starts = np.cumsum([0, *self.part_widths[:-1]])
        squared_lengths = np.add.reduceat(mean_squares, part_starts)
        return np.repeat(squared_lengths.clip(min=_TINY) ** -0.5, self.part_widths)

    def _lengths_without_noise(
        self,
        offsets: Floats,
        photo_counts: Floats,
        training_spread: float,
        undisturbed_share: float,
        shrinkage: float,
    ) -> Floats:
        """Estimate the length that each centred, whitened class mean has without sampling noise.

        Noise lengthens the mean of a class with few photos. That lowers its cosine similarities, so
        the class would be predicted too rarely. A spread is a row's mean squared distance from its
        class's mean, once whitened.
        """
        classes = len(photo_counts)
        if np.any(self.disturbance_squares):
            # Only the photos' own variation makes their means noisy, and not the disturbances.
            unseen_spread = 2 * undisturbed_share * training_spread
            least_signal_share = _LEAST_SIGNAL_SHARE_IF_DISTURBED
        else:
            # The whitening was fitted to the training rows, so an unseen row lies further out.
            leverage = (1 - shrinkage) * training_spread / max(1, photo_counts.sum() - classes)
            unseen_spread = training_spread / max(0.1, 1 - leverage)
            least_signal_share = _LEAST_SIGNAL_SHARE

        # The centre is the mean of the means, so it shares a part of each one's noise.
        variances = unseen_spread / photo_counts
        noise = variances * (1 - 2 / classes) + variances.sum() / classes**2
        squared_lengths = np.square(offsets).sum(1)
        signal = np.maximum(squared_lengths - noise, least_signal_share * squared_lengths)
        return np.sqrt(signal.clip(min=_TINY))


def analysis_flops(new_rows: int, classes: int, width: int) -> int:
    """Return the FLOPs of adding rows and solving, with the textbook count for the inverse."""
    return (2 * new_rows + 4 * classes + width) * width**2


def _shrunk_inverse_root(covariance: Floats, shrinkage: float) -> tuple[Floats, float]:
    """Shrink the covariance towards a scaled identity, and return its inverse Cholesky factor.

    This overwrites `covariance`. The second result is a training row's mean squared distance from
    its class's mean, once whitened.
    """
    width = len(covariance)
    total_variance = covariance.trace()
    # With one photo per class the variance is 0, and this floor then leaves a scaled identity.
    added_variance = shrinkage * max(total_variance, 1e-6) / width
    covariance *= 1 - shrinkage
    covariance[np.diag_indices(width)] += added_variance

    # The transpose has the column-major order that LAPACK can work on without a copy.
    root = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    invert_triangular = get_lapack_funcs("trtri", [root])
    inverse_root, _ = invert_triangular(root, lower=True, overwrite_c=True)
    whitening = inverse_root.T

    if shrinkage == 1:
        return whitening, total_variance / added_variance
    added_spread = added_variance * np.vdot(whitening, whitening)
    return whitening, max(0, width - added_spread) / (1 - shrinkage)
