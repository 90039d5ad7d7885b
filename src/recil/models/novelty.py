"""The novelty score: how unlike every learned class a photo is.

It adds two terms, both on whitened features from all depths of the backbone. The angle to the
nearest class mean, within the span of the means, tells look-alikes apart. The distance to the
nearest mean catches foreign photos, and works with few classes, whose span is too small.
"""

import math

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import numpy_helper

from recil.models.discriminant import Floats, WhitenedClasses

NOVELTY_SHRINKAGE = 0.1
# The distance's weight is this over the number of photos: many photos make the angle reliable.
# docs/measurements.md has the trial.
_PHOTOS_AT_EQUAL_WEIGHT = 250
_LEAST_DISTANCE_WEIGHT = 0.15
_MOST_DISTANCE_WEIGHT = 4
_CLASS_FOLDS = 5
_TINY = 1e-6

# `Novelty.scores` in ONNX's text notation. `Novelty.graph` supplies the constants.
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


class Novelty:
    """Scores photos by their features from all depths (photos × width). Higher is more novel."""

    def __init__(self, classes: WhitenedClasses) -> None:
        whitening, means, counts = classes
        self._classes = classes
        self._whitening = whitening
        self._centre = means.mean(0)

        # The centred, whitened means, as width × classes.
        self._offsets = ((means - self._centre) @ whitening).T
        self._squared_lengths = np.square(self._offsets).sum(0)
        self._lengths = np.sqrt(self._squared_lengths).clip(min=_TINY)
        # The offsets sum to zero, so all but one of them span the same space.
        self._span = np.linalg.qr(self._offsets[:, : max(1, len(means) - 1)])[0]

        # The mean of few photos is noisy, so a photo of its class lies further from it.
        self._distance_scales = 1 / (1 + 1 / counts) / len(whitening)
        weight = _PHOTOS_AT_EQUAL_WEIGHT / counts.sum()
        # Halved, since it multiplies the logarithm of a squared distance.
        self._distance_weight = np.clip(weight, _LEAST_DISTANCE_WEIGHT, _MOST_DISTANCE_WEIGHT) / 2

    @property
    def flops(self) -> int:
        """The FLOPs of scoring one photo's features."""
        return 2 * (self._whitening.size + self._offsets.size + self._span.size)

    def features(self, depths: Floats) -> Floats:
        """Return the centred, whitened features."""
        return (depths - self._centre) @ self._whitening

    def scores(self, depths: Floats) -> Floats:
        """Return each photo's novelty score."""
        features = self.features(depths)
        products = features @ self._offsets

        length_in_span = np.linalg.norm(features @ self._span, axis=1)
        best_cosine = (products / self._lengths).max(1) / length_in_span.clip(min=_TINY)

        squared_norms = np.square(features).sum(1, keepdims=True)
        squared_distances = squared_norms + self._squared_lengths - 2 * products
        nearest = (squared_distances * self._distance_scales).min(1)
        return 1 - best_cosine + self._distance_weight * np.log(nearest.clip(min=0) + _TINY)

    def scores_if_unlearned(self, depths: Floats, labels: NDArray[np.int64]) -> Floats | None:
        """Return each photo's score under a model without its class, as a look-alike's would be.

        The classes are left out in `_CLASS_FOLDS` folds. With a single class, return None.
        """
        whitening, means, counts = self._classes
        if len(means) < 2:
            return None

        class_folds = np.arange(len(means)) % _CLASS_FOLDS
        photo_folds = labels % _CLASS_FOLDS
        scores = np.empty(len(depths), np.float32)
        for fold in np.unique(photo_folds):
            is_kept = class_folds != fold
            without_fold = Novelty(WhitenedClasses(whitening, means[is_kept], counts[is_kept]))
            in_fold = photo_folds == fold
            scores[in_fold] = without_fold.scores(depths[in_fold])
        return scores

    def graph(self) -> onnx.GraphProto:
        """Return an ONNX graph that maps `depths` to `novelty` and `features`."""
        constants = {
            "whitening": self._whitening,
            "centre": self._centre,
            "offsets": self._offsets,
            "span": self._span,
            "squared_lengths": self._squared_lengths,
            "lengths": self._lengths,
            "distance_scales": self._distance_scales,
            "distance_weight": self._distance_weight,
            "one": 1,
            "tiny": _TINY,
        }
        graph = onnx.parser.parse_graph(_GRAPH)
        graph.initializer.extend(
            numpy_helper.from_array(np.asarray(value, np.float32), name)
            for name, value in constants.items()
        )
        return graph


def fit_threshold(known_scores: ArrayLike, refused_percent: float) -> float:
    """Return a threshold that refuses at most that share of further photos like the known ones.

    That is the split-conformal quantile. It lies halfway to the next score, so that rounding cannot
    move a photo across it.
    """
    scores = np.sort(np.asarray(known_scores, dtype=float))
    rank = math.ceil((len(scores) + 1) * (1 - refused_percent / 100) - 1e-9)
    if rank < len(scores):
        return float(scores[rank - 1 : rank + 1].mean())

    spread = scores.std() or 0.1
    if rank == len(scores):  # there is no next score
        return float(scores[-1] + spread * 0.01)
    return float(scores[-1] + spread)  # the photos are too few to show the quantile
