"""Linear discriminant analysis as a module, which a method can keep in its checkpoints."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.models.discriminant import Sums, analysis_flops


class Discriminant(nn.Module):
    """Incremental linear discriminant analysis, on features joined from parts of `part_widths`."""

    counts: Tensor  # the number of rows in each class
    sums: Tensor  # the sum of each class's rows: classes × width
    products: Tensor  # the sum of each row's outer product with itself

    def __init__(self, part_widths: Sequence[int]) -> None:
        super().__init__()
        self.part_widths = list(part_widths)
        self.width = width = sum(part_widths)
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
        weight, bias, _ = self.as_sums().solve(shrinkage, rows_per_photo)
        return self._as_tensor(weight), self._as_tensor(bias)

    def whitening(self, shrinkage: float) -> tuple[Tensor, ...]:
        """Return the matrix that whitens rows, and the known classes' means and row counts."""
        return tuple(self._as_tensor(one).double() for one in self.as_sums().solve(shrinkage)[2])

    def as_sums(self) -> Sums:
        buffers = self.counts, self.sums, self.products
        return Sums(self.part_widths, *(one.cpu().numpy() for one in buffers))

    def flops(self, new_rows: int) -> int:
        """Return the FLOPs of adding rows and solving, with the textbook count for the inverse."""
        return analysis_flops(new_rows, len(self.counts), self.width)

    def working_bytes(self) -> int:
        """Return an estimate of the peak memory that `solve` allocates."""
        return 5 * self.products.nbytes

    def _as_tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self.sums.device)

    def _accumulate(self, label: int, rows: Tensor, sign: int) -> None:
        self.counts[label] += sign * len(rows)
        self.sums[label] += sign * rows.sum(0)
        self.products.addmm_(rows.T, rows, alpha=sign)
