"""Ridge regression by recursive least squares, so that new rows cost in proportion to their number.

With features H and strength λ, it keeps the weights and a factor U, where (HᵀH + λ)⁻¹ is
(1 − UᵀU) / λ. Each new row of H adds a row to U. That holds for one λ only. To choose λ anew, the
regression is solved from scratch whenever the number of rows passes a power of `_GROWTH`, and for
the last time when it passes `width`.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.learning.ridge import Ridge, weights_for_head

# U may have this share more rows than columns, before a QR decomposition makes it square again.
_SPARE_SHARE = 0.25
_GROWTH = 1.25
_ROUNDING_ERROR = 1e-6  # of fp32 sums, relative to a row's squared length


class RecursiveRidge(nn.Module):
    """Ridge regression to one-hot labels, whose cost for a task depends mainly on its new rows.

    Its features are computed from narrower inputs, as by a random projection. For each task, call
    `make_room`, `add` and `head_weights`.

    Args:
        input_width: The length of an input vector.
        width: The length of a feature vector.
    """

    factor: Tensor  # U; its unused rows are zero
    weights: Tensor  # these three are as in `RidgeSolution`
    explained: Tensor
    strength: Tensor
    inputs: Tensor  # of the first `width` rows, kept to solve from scratch
    labels: Tensor

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.width = width
        self._spare_rows = math.ceil(_SPARE_SHARE * width)
        self.register_buffer("factor", torch.zeros(0, width))
        self.register_buffer("weights", torch.zeros(0, width, dtype=torch.float64))
        self.register_buffer("explained", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("strength", torch.zeros((), dtype=torch.float64))
        self.register_buffer("inputs", torch.zeros(0, input_width))
        self.register_buffer("labels", torch.zeros(0, dtype=torch.int64))

    def make_room(self, rows: int, classes: int) -> None:
        """Grow to hold `rows` rows and `classes` classes in total."""
        self.factor = _padded(self.factor, min(rows, self.width + self._spare_rows))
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
        """Add rows, for which `make_room` has been called, and update the weights.

        Args:
            inputs: The new rows, rows × input_width.
            labels: Each new row's label.
            earlier_rows: How many rows were added before.
            features_of: Maps inputs to features, rows × width. It must be the same in every call.
            strength: The regularisation strength. If None, it is chosen as in `Ridge.solve`.
        """
        rows = earlier_rows + len(inputs)
        if rows <= self.width:
            self.inputs[earlier_rows:] = inputs
            self.labels[earlier_rows:] = labels

        if self._solves_from_scratch(earlier_rows, rows):
            all_inputs = torch.cat([self.inputs[:earlier_rows], inputs])
            all_labels = torch.cat([self.labels[:earlier_rows], labels])
            self._solve_from_scratch(features_of(all_inputs), all_labels, strength)
            return

        for start, stop in self._chunks(earlier_rows, rows):
            chunk = slice(start - earlier_rows, stop - earlier_rows)
            self._update(features_of(inputs[chunk]).double(), labels[chunk], earlier_rows=start)

    def head_weights(self, balanced: bool) -> Tensor:
        """Return the weights, classes × width. `Ridge.solve` explains `balanced`."""
        return weights_for_head(self.weights, self.explained, balanced)

    def flops(self, earlier_rows: int, new_rows: int) -> int:
        """Return the FLOPs of adding `new_rows` rows to `earlier_rows`.

        They include `features_of`, counted as one matrix product.
        """
        rows = earlier_rows + new_rows
        width = self.width
        classes = len(self.weights)
        projection_per_row = 2 * self.inputs.shape[1] * width

        if self._solves_from_scratch(earlier_rows, rows):
            solving = self._empty_ridge(rows, "meta").flops(0, rows)
            whitening = 2 * min(rows, width) ** 2 * width
            return rows * projection_per_row + solving + whitening

        flops = 0
        for start, stop in self._chunks(earlier_rows, rows):
            chunk_rows = stop - start
            products_per_row = 4 * width * (self._factor_row(start) + chunk_rows + classes)
            flops += chunk_rows * (projection_per_row + products_per_row)
            flops += 9 * chunk_rows**3  # the eigendecomposition
            if self._is_factor_full(stop):  # the QR decomposition
                flops += 2 * width**2 * (2 * width + 3 * self._spare_rows) // 3
        return flops

    def working_bytes(self, earlier_rows: int, new_rows: int) -> int:
        """Return the peak memory of adding `new_rows` rows to `earlier_rows`, in fp64."""
        rows = earlier_rows + new_rows
        if self._solves_from_scratch(earlier_rows, rows):
            solving_bytes = self._empty_ridge(rows, "meta").working_bytes(0, rows)
            return solving_bytes + 4 * self.factor.nbytes
        may_need_qr = rows >= self.width + self._spare_rows
        return (6 if may_need_qr else 2) * self.factor.nbytes

    def _solves_from_scratch(self, earlier_rows: int, rows: int) -> bool:
        if earlier_rows > self.width:  # the earlier inputs are no longer all kept
            return False
        if earlier_rows == 0 or rows > self.width:
            return True
        return int(math.log(rows, _GROWTH)) > int(math.log(earlier_rows, _GROWTH))

    def _empty_ridge(self, rows: int, device: torch.device | str) -> Ridge:
        ridge = Ridge(self.width).to(device)
        ridge.make_room(rows, len(self.weights))
        return ridge

    def _solve_from_scratch(self, features: Tensor, labels: Tensor, strength: float | None) -> None:
        ridge = self._empty_ridge(len(features), features.device)
        ridge.add(features, labels, earlier_rows=0)
        solution = ridge.solution(len(features), strength)

        self.weights = solution.weights
        self.explained = solution.explained
        self.strength.fill_(solution.strength)
        self.factor[: len(solution.whitening)] = solution.whitening @ ridge.root.double()

    def _update(self, features: Tensor, labels: Tensor, earlier_rows: int) -> None:
        """Take one step of recursive least squares, for rows that fit into U's unused rows."""
        used_rows = self._factor_row(earlier_rows)
        factor = self.factor[:used_rows].double()
        innovation = features - (features @ factor.T) @ factor

        eigenvalues, basis = torch.linalg.eigh(innovation @ features.T)
        # For a photo that was learned before, the innovation is only U's rounding error.
        rounding_error = _ROUNDING_ERROR * features.square().sum(1).mean()
        regularised = (eigenvalues + self.strength).clamp(min=rounding_error)
        whitening = (basis * regularised.rsqrt()).T

        one_hot = F.one_hot(labels, len(self.weights)).double()
        new_rows = whitening @ innovation
        errors = whitening @ (one_hot - features @ self.weights.T)
        self.weights += errors.T @ new_rows
        self.explained += one_hot.sum(0) - self.strength * errors.square().sum(0)
        self.factor[used_rows : used_rows + len(new_rows)] = new_rows

        if self._is_factor_full(earlier_rows + len(new_rows)):
            square = torch.linalg.qr(self.factor.double(), mode="r").R
            self.factor = _padded(square.float(), len(self.factor))

    def _factor_row(self, row: int) -> int:
        """Return the row of U that a row of H fills."""
        return min(row, self.width + (row - self.width) % self._spare_rows)

    def _is_factor_full(self, rows: int) -> bool:
        return rows > self.width and self._factor_row(rows) == self.width

    def _chunks(self, earlier_rows: int, rows: int) -> Iterator[tuple[int, int]]:
        """Yield ranges of the new rows, each small enough to fit into U's unused rows."""
        bounds = range(self.width % self._spare_rows, rows, self._spare_rows)
        inner_bounds = [bound for bound in bounds if bound > earlier_rows]
        return pairwise([earlier_rows, *inner_bounds, rows])


def _padded(tensor: Tensor, rows: int) -> Tensor:
    """Return `tensor` with rows of zeros appended, up to `rows` rows."""
    if len(tensor) == rows:
        return tensor
    padding = tensor.new_zeros(rows - len(tensor), *tensor.shape[1:])
    return torch.cat([tensor, padding])
