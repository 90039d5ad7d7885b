"""Incremental ridge regression from features H to one-hot labels Y.

The solution needs only HᵀH = rootᵀ·root and HᵀY = rootᵀ·targets. The stored factors `root` and
`targets` have no more rows than H has rows or columns, so with few images the solve is small too.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Candidate regularisation strengths, relative to a row's mean squared length. With small classes,
# a higher one would lower the squared error by shrinking all scores, and lose accuracy.
_RELATIVE_STRENGTHS = torch.logspace(-6, -1.5, 10, dtype=torch.float64)
_FP64_BYTES = 8


class RidgeSolution(NamedTuple):
    """The result of a ridge regression, in fp64."""

    weights: Tensor  # classes × width
    explained: Tensor  # for each class, the sum of the scores that its own rows get for it
    strength: float
    whitening: Tensor  # the inverse square root of root·rootᵀ + strength


class Ridge(nn.Module):
    """Ridge regression from features to one-hot labels, which takes its rows a task at a time.

    For each task, call `make_room`, `add` and `solve`.

    Args:
        width: The length of a feature vector.
    """

    root: Tensor
    targets: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("root", torch.zeros(0, width))
        self.register_buffer("targets", torch.zeros(0, 0))

    def make_room(self, rows: int, classes: int) -> None:
        """Grow to hold `rows` rows and `classes` classes in total."""
        # The padding is zeros, which change neither HᵀH nor HᵀY.
        added_rows = min(rows, self.width) - len(self.root)
        added_classes = classes - self.targets.shape[1]
        self.root = F.pad(self.root, (0, 0, 0, added_rows))
        self.targets = F.pad(self.targets, (0, added_classes, 0, added_rows))

    def add(self, features: Tensor, labels: Tensor, earlier_rows: int) -> None:
        """Add rows, for which `make_room` has been called.

        Args:
            features: The new rows, rows × width.
            labels: Each new row's label.
            earlier_rows: How many rows were added before.
        """
        classes = self.targets.shape[1]
        one_hot = F.one_hot(labels, classes).to(self.targets)
        root = torch.cat([self.root[:earlier_rows], features])
        targets = torch.cat([self.targets[:earlier_rows], one_hot])

        if len(root) > self.width:  # a QR decomposition keeps both products, in fewer rows
            triangular = torch.linalg.qr(torch.cat([root, targets], 1).double(), mode="r").R
            root, targets = triangular[: self.width].split([self.width, classes], 1)
        self.root.copy_(root)
        self.targets.copy_(targets)

    def solve(
        self, rows: int, strength: float | None = None, balanced: bool = False
    ) -> tuple[Tensor, float]:
        """Return the weights (classes × width) and the regularisation strength.

        Args:
            rows: How many rows have been added in all.
            strength: What is added to the diagonal of HᵀH. If None, it is chosen by generalised
                cross-validation (Golub, Heath and Wahba 1979) over all rows so far.
            balanced: A class's scores grow with its number of rows. If True, they are divided by
                the whitened length of the sum of its rows, so that the highest cosine similarity
                wins. Weighting the rows would do little, since a wide regression fits them all.
        """
        solution = self.solution(rows, strength)
        return weights_for_head(solution.weights, solution.explained, balanced), solution.strength

    def solution(self, rows: int, strength: float | None) -> RidgeSolution:
        """Solve as `solve` does, and return the intermediate results too."""
        root = self.root.double()
        eigenvalues, basis = torch.linalg.eigh(root @ root.T)
        eigenvalues = eigenvalues.clamp(min=0)
        targets = basis.T @ self.targets.double()
        if strength is None:
            strength = _cross_validated_strength(eigenvalues, targets, rows)

        regularised = eigenvalues + strength
        weights = (basis @ (targets / regularised[:, None])).T @ root
        explained = (eigenvalues / regularised) @ targets.square()
        whitening = basis.mul_(regularised.rsqrt()).T  # in place, since the basis is large
        return RidgeSolution(weights, explained, strength, whitening)

    def flops(self, earlier_rows: int, new_rows: int) -> int:
        """Return the FLOPs of adding `new_rows` rows to `earlier_rows`, and of solving.

        The decompositions have their textbook counts.
        """
        width = self.width
        classes = self.targets.shape[1]
        kept_rows = min(earlier_rows + new_rows, width)
        products = 2 * kept_rows**2 * (width + 2 * classes) + 2 * kept_rows * width * classes
        eigendecomposition = 9 * kept_rows**3

        stacked_rows = min(earlier_rows, width) + new_rows
        qr_decomposition = 0
        if stacked_rows > width:
            short_side, long_side = sorted([stacked_rows, width + classes])
            qr_decomposition = 2 * short_side**2 * (3 * long_side - short_side) // 3
        return qr_decomposition + eigendecomposition + products

    def working_bytes(self, earlier_rows: int, new_rows: int) -> int:
        """Return the peak memory of adding `new_rows` rows to `earlier_rows`, and of solving."""
        # The QR decomposition in `add` needs three copies of the stacked rows.
        stacked_rows = min(earlier_rows, self.width) + new_rows
        qr_values = 3 * stacked_rows * self.width if stacked_rows > self.width else 0

        # `solve` needs `root` and four square matrices.
        kept_rows = len(self.root)
        solve_values = kept_rows * (self.width + 4 * kept_rows)
        return _FP64_BYTES * max(qr_values, solve_values)


def weights_for_head(weights: Tensor, explained: Tensor, balanced: bool) -> Tensor:
    """Return a solution's weights in fp32. `Ridge.solve` explains `balanced`."""
    if not balanced:
        return weights.float()
    lengths = explained.clamp(min=1e-24).sqrt()
    factors = lengths.mean() / lengths
    return (weights * factors[:, None]).float()


def _cross_validated_strength(eigenvalues: Tensor, targets: Tensor, rows: int) -> float:
    """Return the candidate strength with the least generalised cross-validation error.

    `targets` are in the eigenbasis of root·rootᵀ, so one decomposition serves every candidate.
    """
    mean_squared_length = (eigenvalues.sum() / rows).clamp(min=1e-12)
    candidates = _RELATIVE_STRENGTHS.to(eigenvalues) * mean_squared_length
    residual_shares = candidates[:, None] / (eigenvalues + candidates[:, None])

    # The squared norm of Y outside H's column space. Each row of Y has length 1.
    unreachable = rows - targets.square().sum() if rows > len(eigenvalues) else 0
    squared_errors = residual_shares.square() @ targets.square().sum(1) + unreachable
    degrees_of_freedom = rows - len(eigenvalues) + residual_shares.sum(1)
    best = (squared_errors / degrees_of_freedom.square()).argmin()
    return float(candidates[best])
