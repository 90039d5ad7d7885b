"""Linear discriminant analysis from running sums, so that rows can be added and removed.

A row is a photo's feature vector, concatenated from several parts. The solution depends only on the
rows, not on their order or on how they were batched.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# At least this share of a class mean's squared length counts as signal, however noisy the mean.
_LEAST_SIGNAL_SHARE = 0.1
_TINY = 1e-12


class Discriminant(nn.Module):
    """Incremental linear discriminant analysis, on features joined from parts of `part_widths`."""

    counts: Tensor  # the number of rows in each class
    sums: Tensor  # the sum of each class's rows: classes × width
    products: Tensor  # the sum of each row's outer product with itself

    def __init__(self, part_widths: Sequence[int]) -> None:
        super().__init__()
        self.part_widths = list(part_widths)
        self.width = width = sum(part_widths)
        # In fp64, since the covariance is a small difference of these large sums.
        self.register_buffer("counts", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("sums", torch.zeros(0, width, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(width, width, dtype=torch.float64))

    def add_classes(self, count: int) -> None:
        self.counts = F.pad(self.counts, (0, count))
        self.sums = F.pad(self.sums, (0, 0, 0, count))

    def add(self, label: int, rows: Tensor) -> None:
        """Add feature vectors, one per row, to the class `label`."""
        self._accumulate(label, rows.double(), sign=1)

    def remove(self, label: int, rows: Tensor) -> None:
        """Remove rows that were added. A class with no rows left is never predicted."""
        self._accumulate(label, rows.double(), sign=-1)

    def solve(self, shrinkage: float, rows_per_photo: int = 1) -> tuple[Tensor, Tensor]:
        """Return a linear head's weight and bias.

        The head predicts the class whose mean has the highest cosine similarity to the row, after
        both are centred and whitened by the within-class covariance.
        """
        is_known = self.counts > 0
        photos = self.counts[is_known] / rows_per_photo
        means, scales, covariance = self._scaled_statistics()
        centre = means.mean(0)  # unweighted, so that a large class does not dominate
        precision = torch.cholesky_inverse(_shrunk_root(covariance, shrinkage))
        offsets = (means - centre) * scales
        directions = offsets @ precision
        squared_lengths = (directions * offsets).sum(1)
        noise = _squared_noise_of_means(covariance, precision, shrinkage, photos)
        signal = torch.maximum(squared_lengths - noise, _LEAST_SIGNAL_SHARE * squared_lengths)

        weight = torch.zeros_like(self.sums)
        weight[is_known] = directions * scales / signal.clamp(min=_TINY).sqrt()[:, None]
        return weight.float(), (-weight @ centre).float().masked_fill(~is_known, -torch.inf)

    def whitening(self, shrinkage: float) -> tuple[Tensor, Tensor, Tensor]:
        """Return the matrix that whitens rows, and the known classes' means and row counts."""
        means, scales, covariance = self._scaled_statistics()
        root = _shrunk_root(covariance, shrinkage)
        whitening = torch.linalg.solve_triangular(root, scales.diag(), upper=False).T
        return whitening, means, self.counts[self.counts > 0]

    def flops(self, new_rows: int) -> int:
        """Return the FLOPs of adding rows and solving, with the textbook count for the inverse."""
        return (2 * new_rows + 4 * len(self.counts) + self.width) * self.width**2

    def working_bytes(self) -> int:
        """Return an estimate of the peak memory that `solve` allocates."""
        return 5 * self.products.nbytes

    def _scaled_statistics(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the known classes' means, each column's scale, and the scaled covariance."""
        counts, sums = self.counts[self.counts > 0], self.sums[self.counts > 0]
        means = sums / counts[:, None]
        scatter = self.products - sums.T @ means
        spreads = scatter.diagonal() + counts @ (means - means.mean(0)).square()
        scales = self._part_scales(spreads / counts.sum())
        freedom = (counts.sum() - len(counts)).clamp(min=1)
        return means, scales, scatter * scales * scales[:, None] / freedom

    def _accumulate(self, label: int, rows: Tensor, sign: int) -> None:
        self.counts[label] += sign * len(rows)
        self.sums[label] += sign * rows.sum(0)
        self.products.addmm_(rows.T, rows, alpha=sign)

    def _part_scales(self, mean_squares: Tensor) -> Tensor:
        """Return a factor for each column that gives every part a root mean square length of 1."""
        parts = mean_squares.split(self.part_widths)
        return torch.cat([part.sum().clamp(min=_TINY).rsqrt().expand(len(part)) for part in parts])


def _shrunk_root(covariance: Tensor, shrinkage: float) -> Tensor:
    """Return the Cholesky factor of the covariance, shrunk towards a scaled identity."""
    # With one photo per class the variance is 0, and the clamp then leaves a scaled identity.
    mean_variance = covariance.diagonal().mean().clamp(min=1e-6 / len(covariance))
    shrunk = (1 - shrinkage) * covariance
    shrunk.diagonal().add_(shrinkage * mean_variance)
    return torch.linalg.cholesky(shrunk)


def _squared_noise_of_means(
    covariance: Tensor, precision: Tensor, shrinkage: float, photos: Tensor
) -> Tensor:
    """Estimate how much of each centred class mean's squared whitened length is sampling noise.

    Noise lengthens the mean of a class with few photos. That lowers its cosine similarities, so the
    class would be predicted too rarely.
    """
    fitted = (precision * covariance).sum()  # a training row's squared distance from its mean
    # The whitening was fitted to the training rows, so an unseen row lies further from its mean.
    leverage = (1 - shrinkage) * fitted / (photos.sum() - len(photos)).clamp(min=1)
    variances = fitted / (1 - leverage).clamp(min=0.1) / photos
    return variances * (1 - 2 / len(photos)) + variances.sum() / len(photos) ** 2
