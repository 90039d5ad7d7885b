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


class Solution(NamedTuple):
    weights: Tensor  # classes × width
    explained: Tensor  # by class: the sum of its own rows' scores
    strength: float
    whitening: Tensor  # the inverse square root of root·rootᵀ + strength


def rescaled(weights: Tensor, explained: Tensor, balanced: bool) -> Tensor:
    """Return a solution's weights for a head. `Ridge.solve` explains `balanced`."""
    lengths = explained.clamp(min=1e-24).sqrt()
    return (weights * (lengths.mean() / lengths)[:, None] if balanced else weights).float()


class Ridge(nn.Module):
    """Ridge regression from features to one-hot labels, which takes its rows a task at a time."""

    root: Tensor
    targets: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("root", torch.zeros(0, width))
        self.register_buffer("targets", torch.zeros(0, 0))

    def make_room(self, rows: int, classes: int) -> None:
        """Grow to hold `rows` rows and `classes` classes in total.

        The padding is zeros, which change neither HᵀH nor HᵀY.
        """
        added_rows = min(rows, self.width) - len(self.root)
        self.root = F.pad(self.root, (0, 0, 0, added_rows))
        self.targets = F.pad(self.targets, (0, classes - self.targets.shape[1], 0, added_rows))

    def add(self, features: Tensor, labels: Tensor, earlier_rows: int) -> None:
        """Add rows of `features` with their `labels`, after the `earlier_rows` added so far."""
        one_hot = F.one_hot(labels, self.targets.shape[1]).to(self.targets)
        root = torch.cat([self.root[:earlier_rows], features])
        targets = torch.cat([self.targets[:earlier_rows], one_hot])
        if len(root) > self.width:
            both = torch.linalg.qr(torch.cat([root, targets], 1).double(), mode="r").R
            root, targets = both[: self.width].split([self.width, targets.shape[1]], 1)
        self.root.copy_(root)
        self.targets.copy_(targets)

    def solve(
        self, rows: int, strength: float | None = None, balanced: bool = False
    ) -> tuple[Tensor, float]:
        """Return the weights (classes × width) and the regularisation strength.

        If `strength` is None, it is chosen by generalised cross-validation (Golub, Heath and Wahba
        1979) over all `rows` so far. One eigendecomposition serves every candidate.

        A class's scores grow with its number of rows. If `balanced`, they are divided by the
        whitened length of the sum of its rows, so that the highest cosine similarity wins.
        Weighting the rows instead would do little, since a wide regression fits them all anyway.
        """
        solution = self.solution(rows, strength)
        return rescaled(solution.weights, solution.explained, balanced), solution.strength

    def solution(self, rows: int, strength: float | None) -> Solution:
        root = self.root.double()
        spectrum, basis = torch.linalg.eigh(root @ root.T)
        spectrum, targets = spectrum.clamp(min=0), basis.T @ self.targets.double()
        if strength is None:
            candidates = _RELATIVE_STRENGTHS.to(root) * (spectrum.sum() / rows).clamp(min=1e-12)
            unexplained = candidates[:, None] / (spectrum + candidates[:, None])
            # The squared norm of Y outside H's column space. Each row of Y has length 1.
            outside = rows - targets.square().sum() if rows > len(root) else 0
            errors = unexplained.square() @ targets.square().sum(1) + outside
            freedom = rows - len(root) + unexplained.sum(1)
            strength = float(candidates[(errors / freedom.square()).argmin()])
        return Solution(
            (basis @ (targets / (spectrum[:, None] + strength))).T @ root,
            (spectrum / (spectrum + strength)) @ targets.square(),
            strength,
            basis.mul_((spectrum + strength).rsqrt()).T,
        )

    def flops(self, earlier_rows: int, new_rows: int) -> int:
        """Return the FLOPs of `add` and `solve`, with textbook counts for the decompositions."""
        classes, width = self.targets.shape[1], self.width
        kept = min(earlier_rows + new_rows, width)
        stacked, columns = min(earlier_rows, width) + new_rows, width + classes
        short, long = sorted((stacked, columns))
        qr_flops = 2 * short**2 * (3 * long - short) // 3 if stacked > width else 0
        solving = 2 * kept**2 * (width + 2 * classes) + 9 * kept**3 + 2 * kept * width * classes
        return qr_flops + solving

    def working_bytes(self, earlier_rows: int, new_rows: int) -> int:
        """Return the peak memory of `add` and `solve`, which compute in fp64.

        The QR decomposition in `add` needs three copies of the stacked rows. `solve` needs `root`
        and four square matrices.
        """
        kept, stacked = len(self.root), min(earlier_rows, self.width) + new_rows
        qr_values = 3 * stacked * self.width if stacked > self.width else 0
        return 8 * max(qr_values, kept * (self.width + 4 * kept))
