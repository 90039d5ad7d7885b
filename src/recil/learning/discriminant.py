"""Linear discriminant analysis from sums, to which rows can be added and from which removed.

A row is a photo's feature vector, joined from several parts. The solution depends on the rows
alone, and not on the order or the portions in which they came.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The least share of a class mean's squared length that counts as signal, and not as noise.
_LEAST_SIGNAL_SHARE = 0.1
_TINY = 1e-12


class Discriminant(nn.Module):
    counts: Tensor  # of each class's rows
    sums: Tensor  # classes × width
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
        self._accumulate(label, rows.double(), sign=1)

    def remove(self, label: int, rows: Tensor) -> None:
        """Take out rows that were added. A class that has none left is never the answer."""
        self._accumulate(label, rows.double(), sign=-1)

    def solve(self, shrinkage: float, rows_per_photo: int = 1) -> tuple[Tensor, Tensor]:
        """Return a linear head's weight and bias.

        Its greatest logit belongs to the class whose mean has the greatest cosine to the row, once
        both are centred and whitened by the covariance within the classes.
        """
        is_known = self.counts > 0
        counts, sums = self.counts[is_known], self.sums[is_known]
        means = sums / counts[:, None]
        centre = means.mean(0)  # of the classes, so that a large one does not pull it
        scatter = self.products - sums.T @ means
        spreads = scatter.diagonal() + counts @ (means - centre).square()
        scales = self._part_scales(spreads / counts.sum())

        photos = counts / rows_per_photo
        covariance = scatter * scales * scales[:, None] / (counts.sum() - len(counts)).clamp(min=1)
        precision = _shrunk_inverse(covariance, shrinkage)
        offsets = (means - centre) * scales
        directions = offsets @ precision
        squared_lengths = (directions * offsets).sum(1)
        noise = _squared_noise_of_means(covariance, precision, shrinkage, photos)
        signal = torch.maximum(squared_lengths - noise, _LEAST_SIGNAL_SHARE * squared_lengths)

        weight = torch.zeros_like(self.sums)
        weight[is_known] = directions * scales / signal.clamp(min=_TINY).sqrt()[:, None]
        return weight.float(), (-weight @ centre).float().masked_fill(~is_known, -torch.inf)

    def flops(self, new_rows: int) -> int:
        """Count the work of adding rows and solving. The inverse goes by its textbook count."""
        return (2 * new_rows + 4 * len(self.counts) + self.width) * self.width**2

    def working_bytes(self) -> int:
        return 5 * self.products.nbytes

    def _accumulate(self, label: int, rows: Tensor, sign: int) -> None:
        self.counts[label] += sign * len(rows)
        self.sums[label] += sign * rows.sum(0)
        self.products.addmm_(rows.T, rows, alpha=sign)

    def _part_scales(self, mean_squares: Tensor) -> Tensor:
        """Return a factor for each column that gives every part a root mean square length of 1."""
        parts = mean_squares.split(self.part_widths)
        return torch.cat([part.sum().clamp(min=_TINY).rsqrt().expand(len(part)) for part in parts])


def _shrunk_inverse(covariance: Tensor, shrinkage: float) -> Tensor:
    # With one photo a class there is no variance, and the floor then makes this the identity.
    mean_variance = covariance.diagonal().mean().clamp(min=1e-6 / len(covariance))
    shrunk = (1 - shrinkage) * covariance
    shrunk.diagonal().add_(shrinkage * mean_variance)
    return torch.cholesky_inverse(torch.linalg.cholesky(shrunk))


def _squared_noise_of_means(
    covariance: Tensor, precision: Tensor, shrinkage: float, photos: Tensor
) -> Tensor:
    """Estimate how much of each centred class mean's squared whitened length is sampling noise.

    Noise lengthens the mean of few photos, which lowers all its cosines and costs it answers.
    """
    fitted = (precision * covariance).sum()  # the squared distance of a learned row from its mean
    # The whitening was fitted to the learned rows, so a fresh one lies further out.
    leverage = (1 - shrinkage) * fitted / (photos.sum() - len(photos)).clamp(min=1)
    variances = fitted / (1 - leverage).clamp(min=0.1) / photos
    return variances * (1 - 2 / len(photos)) + variances.sum() / len(photos) ** 2
