"""The discriminant as it is deployed: a whitening of the features, and the classes' means after it.

Each class knows its arithmetic twice: in NumPy, and as nodes in ONNX's text notation. The two large
matrices are stored in half precision, and NumPy uses the same rounded values.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from recil.models.discriminant import DiscriminantSolution
from recil.models.rows import Floats, Mask

# An affinity falls with this power of a photo's radius. A higher one refuses foreign photos more
# surely, and a lower one look-alikes. docs/measurements.md has the trial.
_RADIUS_POWER = 1.5
_LEAST_RADIUS = 1e-3
# The whitening is triangular, so most of its zeros can be left out of a few blocks of columns.
_BLOCKS = 4


class Nodes(NamedTuple):
    """Some lines of a graph in ONNX's text notation, and the constants that they name."""

    text: str
    constants: dict[str, NDArray[Any]]

    def then(self, other: "Nodes") -> "Nodes":
        return Nodes(self.text + other.text, self.constants | other.constants)

    def as_graph(self, signature: str) -> onnx.GraphProto:
        """Return the graph. `signature` has its name, its inputs and its outputs."""
        graph = onnx.parser.parse_graph(f"{signature} {{ {self.text} }}")
        for name, value in self.constants.items():
            graph.initializer.append(numpy_helper.from_array(value, name))
        return graph


def constant(value: Any) -> Floats:
    return np.asarray(value, np.float32)


class Whitening:
    """Centres features, and whitens them by the covariance within the classes."""

    def __init__(self, centre: Floats, matrix: Floats) -> None:
        """`matrix` is upper triangular, and multiplies a row from the right."""
        self._centre = constant(centre)
        self._scale = constant(np.abs(matrix).max())  # half precision has a narrow range
        stops = np.unique(np.linspace(0, len(matrix), 1 + _BLOCKS).astype(int))
        self._blocks = [
            _in_half_precision(matrix[:stop, start:stop] / self._scale)
            for start, stop in pairwise(stops)
        ]

    @property
    def size(self) -> int:
        return sum(block.size for block in self._blocks)

    def __call__(self, features: Floats) -> Floats:
        scaled = (constant(features) - self._centre) * self._scale
        return np.concatenate([scaled[:, : len(block)] @ block for block in self._blocks], 1)

    def nodes(self, name: str, source: str) -> Nodes:
        """Return the nodes that make `NAME_whitened` from the tensor `source`."""
        text = f"""
            {name}_centred = Sub({source}, {name}_centre)
            {name}_scaled = Mul({name}_centred, {name}_scale)
        """
        constants: dict[str, NDArray[Any]] = {
            f"{name}_centre": self._centre,
            f"{name}_scale": self._scale,
            f"{name}_start": np.array([0]),
            f"{name}_axis": np.array([1]),
        }
        blocks = [f"{name}_block{number}" for number in range(len(self._blocks))]
        for block, matrix in zip(blocks, self._blocks, strict=True):
            text += f"""
                {block}_input = Slice({name}_scaled, {name}_start, {block}_stop, {name}_axis)
                {block}_matrix = Cast<to = 1>({block}_half)
                {block} = MatMul({block}_input, {block}_matrix)
            """
            constants[f"{block}_stop"] = np.array([len(matrix)])
            constants[f"{block}_half"] = matrix.astype(np.float16)
        text += f"{name}_whitened = Concat<axis = 1>({', '.join(blocks)})\n"
        return Nodes(text, constants)


class Opinion(NamedTuple):
    """What one network makes of some photos."""

    logits: Floats  # photos × classes
    # How far each photo reaches towards each class's mean, as a share of the way, over a power of
    # the photo's radius. It is low for a photo that is unlike the class.
    affinities: Floats
    radii: Floats  # each photo's whitened distance from the centre of the classes


@dataclass(frozen=True)
class ClassMeans:
    """The whitened means of the classes. A class without photos has zeros."""

    directions: Floats  # classes × width, each of length 1
    lengths: Floats
    logit_gains: Floats  # they allow for the noise in the mean of few photos
    affinity_gain: float = 1

    @classmethod
    def of(cls, offsets: Floats, logit_gains: Floats) -> Self:
        lengths = np.sqrt(np.vecdot(offsets, offsets))
        directions = offsets / np.where(lengths > 0, lengths, 1)[:, None]
        return cls(_in_half_precision(directions), lengths, logit_gains)

    def scaled(self, logit_factor: float, affinity_factor: float) -> Self:
        return replace(
            self,
            logit_gains=constant(self.logit_gains * logit_factor),
            affinity_gain=self.affinity_gain * affinity_factor,
        )

    def only(self, is_kept: Mask) -> tuple[Self, Floats]:
        """Return the means of some classes about their own centre, and that centre."""
        offsets = self.directions[is_kept] * self.lengths[is_kept, None]
        centre = offsets.mean(0)
        offsets -= centre
        kept = self.of(offsets, self.logit_gains[is_kept])
        return replace(kept, affinity_gain=self.affinity_gain), centre

    def opinion(self, whitened: Floats) -> Opinion:
        projections = whitened @ self.directions.T
        radii = np.sqrt(np.vecdot(whitened, whitened)).clip(min=_LEAST_RADIUS)
        affinities = projections * self._reach_factors
        affinities += self._least_reach
        affinities /= radii[:, None] ** _RADIUS_POWER
        return Opinion(projections * self.logit_gains, affinities, radii)

    def nodes(self, name: str) -> Nodes:
        """Return the nodes that make `NAME_logits`, `_affinities` and `_radii` of `_whitened`."""
        text = f"""
            {name}_directions = Cast<to = 1>({name}_half)
            {name}_projections = MatMul({name}_whitened, {name}_directions)
            {name}_logits = Mul({name}_projections, {name}_logit_gains)
            {name}_lengths = ReduceL2<axes = [1]>({name}_whitened)
            {name}_radii = Max({name}_lengths, {name}_least_radius)
            {name}_shares = Mul({name}_projections, {name}_reach_factors)
            {name}_reaches = Add({name}_shares, {name}_least_reach)
            {name}_divisors = Pow({name}_radii, {name}_power)
            {name}_affinities = Div({name}_reaches, {name}_divisors)
        """
        constants = {
            "half": self.directions.T.astype(np.float16),
            "logit_gains": constant(self.logit_gains),
            "least_radius": constant(_LEAST_RADIUS),
            "reach_factors": self._reach_factors,
            "least_reach": constant(self._least_reach),
            "power": constant(_RADIUS_POWER),
        }
        return Nodes(text, {f"{name}_{key}": value for key, value in constants.items()})

    @property
    def _reach_factors(self) -> Floats:
        return constant(self.affinity_gain / np.where(self.lengths > 0, self.lengths, np.inf))

    @property
    def _least_reach(self) -> float:
        """A single class lies at the centre, so a photo's radius alone says how like it that is."""
        return self.affinity_gain if len(self.lengths) == 1 else 0


class WhitenedHead(NamedTuple):
    """One network's head."""

    whitening: Whitening
    means: ClassMeans

    @classmethod
    def of(cls, solution: DiscriminantSolution) -> Self:
        offsets = solution.offsets
        logit_gains = np.sqrt(np.vecdot(offsets, offsets)) / solution.signal_lengths
        whitening = Whitening(solution.centre, solution.whitening)
        return cls(whitening, ClassMeans.of(offsets, logit_gains))

    @property
    def size(self) -> int:
        """The number of its weights, each of which takes two FLOPs for a photo."""
        return self.whitening.size + self.means.directions.size

    def nodes(self, name: str, source: str) -> Nodes:
        return self.whitening.nodes(name, source).then(self.means.nodes(name))


def _in_half_precision(matrix: Floats) -> Floats:
    """Round to the 10 bits of half precision. NumPy's own conversion takes ten times as long."""
    bits = constant(matrix).view(np.uint32) + np.uint32(1 << 12)
    bits &= np.uint32(0xFFFFE000)
    return bits.view(np.float32)
