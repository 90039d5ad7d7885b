"""The novelty score: how unlike every learned class a photo is.

It adds two terms, both on whitened features from all depths of the backbone. The angle to the
nearest class mean, within the span of the means, tells look-alikes apart. The distance to the
nearest mean catches foreign photos, and works with few classes, whose span is too small.
"""

import math
from typing import Self

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import numpy_helper

from recil.models.discriminant import Floats, Whitened

NOVELTY_SHRINKAGE = 0.1
# The distance's weight is this over the number of photos: many photos make the angle reliable.
# docs/measurements.md has the trial.
_PHOTOS_AT_EQUAL_WEIGHT, _WEIGHT_RANGE = 250, (0.15, 4)
_GROUPS_LEFT_OUT = 5
# `Novelty.scores` in ONNX's own notation. The other names are those of `Novelty._constants`.
_GRAPH = """
novelty (float[batch, width] depths) => (float[batch] novelty, float[batch, width] features) {
    centred = Sub(depths, centre)
    features = MatMul(centred, whitening)
    projected = MatMul(features, span)
    in_span = ReduceL2<axes = [1], keepdims = 0>(projected)
    radius = Max(in_span, tiny)
    products = MatMul(features, offsets)
    along = Div(products, lengths)
    furthest = ReduceMax<axes = [1], keepdims = 0>(along)
    cosine = Div(furthest, radius)
    own = ReduceSumSquare<axes = [1]>(features)
    both = Add(own, squared_lengths)
    less_once = Sub(both, products)
    squares = Sub(less_once, products)
    distances = Mul(squares, distance_scales)
    nearest = ReduceMin<axes = [1], keepdims = 0>(distances)
    positive = Relu(nearest)
    floored = Add(positive, tiny)
    logarithm = Log(floored)
    far = Mul(logarithm, distance_weight)
    askew = Sub(one, cosine)
    novelty = Add(askew, far)
}
"""
_TINY = 1e-6


class Novelty:
    def __init__(self, classes: Whitened) -> None:
        self._classes, (self._whitening, means, counts) = classes, classes
        self._centre = means.mean(0)
        self._offsets = ((means - self._centre) @ self._whitening).T
        # The offsets sum to zero, so all but one of them span the same space.
        self._span = np.linalg.qr(self._offsets[:, : max(1, len(means) - 1)])[0]
        self._squared_lengths = np.square(self._offsets).sum(0)
        self._lengths = np.sqrt(self._squared_lengths).clip(min=_TINY)
        # The mean of few photos is itself off, so a photo of its class lies further from it.
        self._distance_scales = 1 / (1 + 1 / counts) / len(self._whitening)
        self._distance_weight = np.clip(_PHOTOS_AT_EQUAL_WEIGHT / counts.sum(), *_WEIGHT_RANGE) / 2

    @property
    def flops(self) -> int:
        """The FLOPs of scoring one photo's features."""
        return 2 * (self._whitening.size + self._offsets.size + self._span.size)

    def features(self, depths: Floats) -> Floats:
        return (depths - self._centre) @ self._whitening

    def scores(self, depths: Floats) -> Floats:
        features = self.features(depths)
        products, radius = features @ self._offsets, np.linalg.norm(features @ self._span, axis=1)
        cosine = (products / self._lengths).max(1) / radius.clip(min=_TINY)
        squares = np.square(features).sum(1, keepdims=True) + self._squared_lengths - 2 * products
        nearest = (squares * self._distance_scales).min(1)
        return 1 - cosine + self._distance_weight * np.log(nearest.clip(min=0) + _TINY)

    def scores_if_unlearned(self, depths: Floats, labels: NDArray[np.int64]) -> Floats | None:
        """Return each photo's score under a model without its class, as a look-alike's would be."""
        if (classes := len(self._classes.means)) < 2:
            return None
        scores = np.empty(len(depths), np.float32)
        for group in np.unique(labels % _GROUPS_LEFT_OUT):
            others = self._of_classes(np.arange(classes) % _GROUPS_LEFT_OUT != group)
            chosen = labels % _GROUPS_LEFT_OUT == group
            scores[chosen] = others.scores(depths[chosen])
        return scores

    def graph(self) -> onnx.GraphProto:
        graph = onnx.parser.parse_graph(_GRAPH)
        graph.initializer.extend(
            numpy_helper.from_array(np.asarray(value, np.float32), name)
            for name, value in self._constants().items()
        )
        return graph

    def _constants(self) -> dict[str, ArrayLike]:
        own = {name[1:]: value for name, value in vars(self).items() if name != "_classes"}
        return own | {"one": 1, "tiny": _TINY}

    def _of_classes(self, is_kept: NDArray[np.bool_]) -> Self:
        whitening, means, counts = self._classes
        return type(self)(Whitened(whitening, means[is_kept], counts[is_kept]))


def fit_threshold(known_scores: ArrayLike, refused_percent: float) -> float:
    """Return a threshold that refuses at most that share of further photos like the known ones.

    That is the split-conformal quantile. It lies halfway to the next score, so that rounding cannot
    move a photo across it.
    """
    scores = np.sort(np.asarray(known_scores, dtype=float))
    accepted = math.ceil((len(scores) + 1) * (1 - refused_percent / 100) - 1e-9)
    if accepted < len(scores):
        return float(scores[accepted - 1 : accepted + 1].mean())
    # Beyond the highest score, the photos are too few to show the quantile.
    return float(scores[-1] + (scores.std() or 0.1) * (1 if accepted > len(scores) else 0.01))
