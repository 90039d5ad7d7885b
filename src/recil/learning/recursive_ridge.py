"""Ridge regression by recursive least squares, so that new rows cost in proportion to their number.

With features H and strength λ, it keeps the weights and a factor U, where (HᵀH + λ)⁻¹ is
(1 − UᵀU) / λ. Each new row of H adds a row to U. That holds for one λ only, so λ is chosen anew,
from all rows, whenever their number passes a power of `_GROWTH`, and last when it passes `width`.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.learning.ridge import Ridge, rescaled

# U may have this share more rows than columns, before a QR decomposition makes it square again.
_SPARE_SHARE = 0.25
_GROWTH = 1.25
_ROUNDING = 1e-6  # of fp32 sums, relative to a row's squared length


class RecursiveRidge(nn.Module):
    """Regresses one-hot labels on `width` features, which are computed from narrower inputs."""

    factor: Tensor  # U; its unused rows are zero
    weights: Tensor
    explained: Tensor
    strength: Tensor
    inputs: Tensor  # of the first rows, to choose the strength anew
    labels: Tensor

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.width, self._spare = width, math.ceil(_SPARE_SHARE * width)
        self.register_buffer("factor", torch.zeros(0, width))
        self.register_buffer("weights", torch.zeros(0, width, dtype=torch.float64))
        self.register_buffer("explained", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("strength", torch.zeros((), dtype=torch.float64))
        self.register_buffer("inputs", torch.zeros(0, input_width))
        self.register_buffer("labels", torch.zeros(0, dtype=torch.int64))

    def make_room(self, rows: int, classes: int) -> None:
        """Grow to hold `rows` rows and `classes` classes in total."""
        self.factor = _padded(self.factor, min(rows, self.width + self._spare))
        self.inputs = _padded(self.inputs, min(rows, self.width))
        self.labels = _padded(self.labels, len(self.inputs))
        self.weights = _padded(self.weights, classes)
        self.explained = _padded(self.explained, classes)

    def add(
        self,
        inputs: Tensor,
        labels: Tensor,
        earlier_rows: int,
        features_of: Callable[[Tensor], Tensor],
        strength: float | None = None,
    ) -> None:
        """Add rows after the `earlier_rows` so far. If `strength` is None, it is chosen."""
        rows = earlier_rows + len(inputs)
        if rows <= self.width:
            self.inputs[earlier_rows:], self.labels[earlier_rows:] = inputs, labels
        if self._starts_afresh(earlier_rows, rows):
            all_inputs = torch.cat([self.inputs[:earlier_rows], inputs])
            all_labels = torch.cat([self.labels[:earlier_rows], labels])
            self._solve_afresh(features_of(all_inputs), all_labels, strength)
        else:
            for start, stop in self._parts(earlier_rows, rows):
                own = slice(start - earlier_rows, stop - earlier_rows)
                self._extend(features_of(inputs[own]).double(), labels[own], start)

    def head_weights(self, balanced: bool) -> Tensor:
        """Return the weights, as `Ridge.solve` does."""
        return rescaled(self.weights, self.explained, balanced)

    def flops(self, earlier_rows: int, new_rows: int) -> int:
        """Return the FLOPs of `add`, with those of computing features by one matrix product."""
        rows, width, classes = earlier_rows + new_rows, self.width, len(self.weights)
        per_row = 2 * self.inputs.shape[1] * width
        if self._starts_afresh(earlier_rows, rows):
            whitening = 2 * min(rows, width) ** 2 * width
            return rows * per_row + self._ridge(rows, "meta").flops(0, rows) + whitening
        flops = 0
        for start, stop in self._parts(earlier_rows, rows):
            count, used = stop - start, self._slot(start)
            flops += count * (per_row + 4 * width * (used + count + classes)) + 9 * count**3
            if self._is_full(stop):
                flops += 2 * width**2 * (2 * width + 3 * self._spare) // 3
        return flops

    def working_bytes(self, earlier_rows: int, new_rows: int) -> int:
        """Return the peak memory of `add`, which computes in fp64."""
        rows = earlier_rows + new_rows
        if self._starts_afresh(earlier_rows, rows):
            return self._ridge(rows, "meta").working_bytes(0, rows) + 4 * self.factor.nbytes
        return (6 if rows >= self.width + self._spare else 2) * self.factor.nbytes

    def _starts_afresh(self, earlier_rows: int, rows: int) -> bool:
        if not earlier_rows or rows > self.width:
            return earlier_rows <= self.width
        return int(math.log(rows, _GROWTH)) > int(math.log(earlier_rows, _GROWTH))

    def _ridge(self, rows: int, device: torch.device | str) -> Ridge:
        ridge = Ridge(self.width).to(device)
        ridge.make_room(rows, len(self.weights))
        return ridge

    def _solve_afresh(self, features: Tensor, labels: Tensor, strength: float | None) -> None:
        ridge = self._ridge(len(features), features.device)
        ridge.add(features, labels, earlier_rows=0)
        self.weights, self.explained, chosen, whitening = ridge.solution(len(features), strength)
        self.strength.fill_(chosen)
        self.factor[: len(whitening)] = whitening @ ridge.root.double()

    def _extend(self, features: Tensor, labels: Tensor, earlier_rows: int) -> None:
        slot = self._slot(earlier_rows)
        factor = self.factor[:slot].double()
        novel = features - (features @ factor.T) @ factor
        spectrum, basis = torch.linalg.eigh(novel @ features.T)
        # For a photo that was learned before, U's rounding is all that is left of `novel`.
        rounding = _ROUNDING * features.square().sum(1).mean()
        whitening = (basis * (spectrum + self.strength).clamp(min=rounding).rsqrt()).T
        one_hot = F.one_hot(labels, len(self.weights)).double()
        new_rows, errors = whitening @ novel, whitening @ (one_hot - features @ self.weights.T)
        self.weights += errors.T @ new_rows
        self.explained += one_hot.sum(0) - self.strength * errors.square().sum(0)
        self.factor[slot : slot + len(new_rows)] = new_rows
        if self._is_full(earlier_rows + len(new_rows)):
            square = torch.linalg.qr(self.factor.double(), mode="r").R
            self.factor = _padded(square.float(), len(self.factor))

    def _slot(self, row: int) -> int:
        """Return the row of U that a row of H fills."""
        return min(row, self.width + (row - self.width) % self._spare)

    def _is_full(self, rows: int) -> bool:
        return rows > self.width and self._slot(rows) == self.width

    def _parts(self, earlier_rows: int, rows: int) -> Iterator[tuple[int, int]]:
        """Yield ranges of the new rows, each small enough to fit into U's unused rows."""
        ends = range(self.width % self._spare, rows, self._spare)
        return pairwise([earlier_rows, *(end for end in ends if end > earlier_rows), rows])


def _padded(tensor: Tensor, rows: int) -> Tensor:
    if len(tensor) == rows:
        return tensor
    return torch.cat([tensor, tensor.new_zeros(rows - len(tensor), *tensor.shape[1:])])
