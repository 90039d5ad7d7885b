"""Linear discriminant analysis as a module, which a method can keep in its checkpoints."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.models.discriminant import DiscriminantSums, analysis_flops
from recil.models.rows import Floats


class Discriminant(nn.Module):
    """Incremental linear discriminant analysis. It keeps sums in fp64, and no feature vectors.

    Args:
        part_widths: The lengths of the parts that a feature vector is concatenated from, such as
            one per depth. Each part is rescaled to the same mean length. Their sum is `width`.

    Attributes:
        counts: The number of rows in each class.
        sums: The sum of each class's rows, classes × width.
        products: The sum of each row's outer product with itself, width × width.
    """

    counts: Tensor
    sums: Tensor
    products: Tensor

    def __init__(self, part_widths: Sequence[int]) -> None:
        super().__init__()
        width = sum(part_widths)
        self.part_widths = list(part_widths)
        self.width = width
        self.register_buffer("counts", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("sums", torch.zeros(0, width, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(width, width, dtype=torch.float64))

    def add_classes(self, count: int) -> None:
        """Append `count` classes that have no rows yet."""
        self.counts = F.pad(self.counts, (0, count))
        self.sums = F.pad(self.sums, (0, 0, 0, count))

    def add(self, label: int, rows: Tensor) -> None:
        """Add feature vectors (rows × width) to the class `label`."""
        self._accumulate(label, rows.double(), sign=1)

    def remove(self, label: int, rows: Tensor) -> None:
        """Remove feature vectors (rows × width) that were added to the class `label`.

        A class with no rows left is never predicted.
        """
        self._accumulate(label, rows.double(), sign=-1)

    def solve(self, shrinkage: float, rows_per_photo: int = 1) -> tuple[Tensor, Tensor]:
        """Return the weight (classes × width) and the bias (classes) of a linear head.

        The head predicts the class whose mean has the highest cosine similarity to the row, after
        both are centred and whitened by the within-class covariance.

        Args:
            shrinkage: How far the covariance is moved towards a scaled identity, above 0 up to 1.
            rows_per_photo: How many views of each photo were added. They count as one sample.
        """
        solution = self.as_sums().solve(shrinkage, rows_per_photo)
        return self._as_tensor(solution.weight), self._as_tensor(solution.bias)

    def whitening(self, shrinkage: float) -> tuple[Tensor, ...]:
        """Return the matrix that whitens rows (width × width), the class means and the row counts.

        Classes without rows are left out. `shrinkage` is as in `solve`.
        """
        matrix = self._as_tensor(self.as_sums().solve(shrinkage).whitening).double()
        has_rows = self.counts > 0
        counts = self.counts[has_rows]
        return matrix, self.sums[has_rows] / counts[:, None], counts

    def as_sums(self) -> DiscriminantSums:
        """Return the sums as NumPy arrays."""
        return DiscriminantSums(
            part_widths=self.part_widths,
            counts=self.counts.cpu().numpy(),
            sums=self.sums.cpu().numpy(),
            products=self.products.cpu().numpy(),
        )

    def flops(self, new_rows: int) -> int:
        """Return the FLOPs of adding `new_rows` rows and solving."""
        return analysis_flops(new_rows, len(self.counts), self.width)

    def working_bytes(self) -> int:
        """Return an estimate of the peak memory that `solve` allocates."""
        return 5 * self.products.nbytes

    def _as_tensor(self, array: Floats) -> Tensor:
        return torch.as_tensor(array, device=self.sums.device)

    def _accumulate(self, label: int, rows: Tensor, sign: int) -> None:
        self.counts[label] += sign * len(rows)
        self.sums[label] += sign * rows.sum(0)
        self.products.addmm_(rows.T, rows, alpha=sign)
