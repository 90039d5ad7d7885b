"""Linear discriminant analysis from sums, so that rows can be added and removed.

A row is a photo's feature vector, concatenated from several parts. The solution depends only on the
rows, not on their order or on how they were batched.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import cholesky, get_blas_funcs, get_lapack_funcs

from recil.models.rows import Floats, Integers

# At least this share of a class mean's squared length counts as signal, however noisy the mean.
_LEAST_SIGNAL_SHARE = 0.1
_LEAST_SIGNAL_SHARE_IF_DISTURBED = 0.4
_TINY = 1e-12
# With less, the covariance may be too ill-conditioned for single precision.
_LEAST_SHRINKAGE_IN_FP32 = 0.05
_ROWS_PER_CHUNK = 2048


@dataclass(frozen=True)
class DiscriminantSolution:
    """The whitening and the classes' means, which together make a linear head."""

    centre: Floats  # the mean of the classes' means
    whitening: Floats  # width × width and upper triangular; it multiplies a row from the right
    offsets: Floats  # the centred, whitened means: classes × width, with zeros for an empty class
    signal_lengths: Floats  # of the offsets, as they would be without sampling noise
    counts: Floats  # the number of rows in each class

    def without_empty_classes(self) -> Self:
        has_rows = self.counts > 0
        return replace(
            self,
            offsets=self.offsets[has_rows],
            signal_lengths=self.signal_lengths[has_rows],
            counts=self.counts[has_rows],
        )

    @cached_property
    def weight(self) -> Floats:
        """The linear head's matrix, classes × width."""
        return self.offsets @ self.whitening.T / self.signal_lengths[:, None]

    @property
    def bias(self) -> Floats:
        """The linear head's bias, which is minus infinity for an empty class."""
        return np.where(self.counts > 0, -self.weight @ self.centre, np.float32(-np.inf))


@dataclass(frozen=True)
class DiscriminantSums:
    """The sufficient statistics of linear discriminant analysis.

    They are in fp64, since a covariance is a small difference of large sums.

    They may include disturbances: rows without a label, each of which is the change that a
    disturbance such as other light makes to a photo's features. These add only to the within-class
    covariance, so the head learns to discount such changes.
    """

    part_widths: Sequence[int]
    counts: Floats  # the number of rows in each class
    sums: Floats  # the sum of each class's rows: classes × width
    products: Floats  # the sum of each row's outer product with itself; only its upper triangle
    disturbance_squares: Floats | float = 0  # the disturbances' part of the diagonal of `products`

    @classmethod
    def of(
        cls,
        rows: Floats,
        labels: Integers,
        classes: int,
        part_widths: Sequence[int],
        disturbances: Floats | None = None,
    ) -> Self:
        width = sum(part_widths)
        sums = np.zeros((classes, width))
        for label, row in zip(labels, rows, strict=True):
            sums[label] += row

        if disturbances is None:
            disturbances = rows[:0]
        products = np.zeros((width, width))
        for matrix in (rows, disturbances):
            for start in range(0, len(matrix), _ROWS_PER_CHUNK):
                _add_products(products, matrix[start : start + _ROWS_PER_CHUNK].astype(float))

        return cls(
            part_widths=part_widths,
            counts=np.bincount(labels, minlength=classes).astype(float),
            sums=sums,
            products=products,
            disturbance_squares=np.square(disturbances, dtype=float).sum(0),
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
        divisors = np.where(has_rows, self.counts, np.inf)[:, None]
        means = self.sums / divisors
        centre = means.sum(0) / len(counts)  # unweighted, so that a large class does not dominate
        centred_means = (means - centre).astype(np.float32)
        centred_means[~has_rows] = 0

        # The matrices are large, so they are changed in place.
        means *= np.sqrt(self.counts)[:, None]
        scatter = np.array(self.products, order="C")
        _add_products(scatter, means, factor=-1)
        del means

        # Scale each part to the same size, so that shrinkage treats them alike.
        within_squares = scatter.diagonal() - self.disturbance_squares
        between_squares = self.counts.astype(np.float32) @ np.square(centred_means)
        scales = self._part_scales((within_squares + between_squares) / counts.sum())
        undisturbed_share = within_squares @ scales**2 / (scatter.diagonal() @ scales**2 + _TINY)

        dtype = np.float32 if shrinkage >= _LEAST_SHRINKAGE_IN_FP32 else np.float64
        covariance: Floats = scatter.astype(dtype)
        del scatter
        covariance *= (scales / max(1, counts.sum() - len(counts))).astype(dtype)
        scales = scales.astype(dtype)
        covariance *= scales[:, None]
        whitening, training_spread = _shrunk_inverse_root(covariance, shrinkage)
        whitening *= scales[:, None]
        whitening = whitening.astype(np.float32, copy=False)

        offsets = _times_triangular(centred_means, whitening)
        signal_lengths = np.ones(len(offsets), np.float32)
        signal_lengths[has_rows] = self._lengths_without_noise(
            np.vecdot(offsets, offsets)[has_rows],
            photo_counts=counts / rows_per_photo,
            training_spread=training_spread,
            undisturbed_share=float(undisturbed_share),
            shrinkage=shrinkage,
        )
        return DiscriminantSolution(
            centre.astype(np.float32), whitening, offsets, signal_lengths, self.counts
        )

    def _part_scales(self, mean_squares: Floats) -> Floats:
        """Return a factor for each column that gives every part a root mean square length of 1."""
        part_starts = np.cumsum([0, *self.part_widths[:-1]])
        squared_lengths = np.add.reduceat(mean_squares, part_starts)
        return np.repeat(squared_lengths.clip(min=_TINY) ** -0.5, self.part_widths)

    def _lengths_without_noise(
        self,
        squared_lengths: Floats,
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
        signal = np.maximum(squared_lengths - noise, least_signal_share * squared_lengths)
        return np.sqrt(signal.clip(min=_TINY))


def analysis_flops(new_rows: int, classes: int, width: int) -> int:
    """Return the FLOPs of adding rows and solving, with the textbook count for the inverse."""
    return (2 * new_rows + 4 * classes + width) * width**2


def _add_products(products: Floats, rows: Floats, factor: float = 1) -> None:
    """Add the rows' outer products to the upper triangle of `products`, in place."""
    add = get_blas_funcs("syrk", [products])
    add(factor, rows.T, beta=1, c=products.T, lower=True, overwrite_c=True)


def _times_triangular(rows: Floats, upper: Floats) -> Floats:
    """Return `rows @ upper` with half the work. This overwrites `rows`."""
    multiply = get_blas_funcs("trmm", [upper])
    return multiply(1, upper.T, rows.T, lower=True, overwrite_b=True).T


def _shrunk_inverse_root(covariance: Floats, shrinkage: float) -> tuple[Floats, float]:
    """Shrink the covariance towards a scaled identity, and return its inverse Cholesky factor.

    This overwrites `covariance`. The second result is a training row's mean squared distance from
    its class's mean, once whitened.
    """
    width = len(covariance)
    total_variance = float(covariance.trace())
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
    added_spread = added_variance * float(np.vecdot(whitening, whitening).sum(dtype=float))
    return whitening, max(0, width - added_spread) / (1 - shrinkage)
