"""The novelty score: how unlike every learned class a photo is.

A photo is familiar if its highest affinity is high, and well above its second highest. A foreign
photo has no high affinity, and an unlearned look-alike often has two.
`Opinion` says what an affinity is.
"""

import math
from collections.abc import Iterator

import numpy as np
import onnx
from numpy.typing import ArrayLike

from recil.models.discriminant import DiscriminantSolution
from recil.models.rows import Floats, Integers, Mask
from recil.models.whitened_head import Nodes, WhitenedHead, constant

NOVELTY_SHRINKAGE = 0.1
_CLASS_FOLDS = 5
_LEAST_FAMILIARITY = 1e-12


def best_and_margin(scores: Floats) -> tuple[Floats, Floats]:
    """Return each row's highest score, and its lead over the next lower one or over zero."""
    best = scores.max(1)
    second = (scores * (scores < best[:, None])).max(1)
    return best, best - second


def best_and_margin_nodes(scores: str) -> Nodes:
    """Return the nodes that make `SCORES_best` and `SCORES_margin`, each batch × 1."""
    text = f"""
        {scores}_best = ReduceMax<axes = [1]>({scores})
        {scores}_is_lower = Less({scores}, {scores}_best)
        {scores}_mask = Cast<to = 1>({scores}_is_lower)
        {scores}_lower = Mul({scores}, {scores}_mask)
        {scores}_second = ReduceMax<axes = [1]>({scores}_lower)
        {scores}_margin = Sub({scores}_best, {scores}_second)
    """
    return Nodes(text, {})


def novelty_of(affinities: Floats) -> Floats:
    """Return each photo's novelty score. Higher is more novel."""
    best, margin = best_and_margin(affinities)
    return -np.log((best + margin).clip(min=_LEAST_FAMILIARITY))


def novelty_nodes(affinities: str, whitened: str) -> Nodes:
    """Return the nodes that make a model's outputs `novelty` and `features` of these tensors."""
    text = f"""
        familiarity = Add({affinities}_best, {affinities}_margin)
        floored_familiarity = Max(familiarity, least_familiarity)
        log_familiarity = Log(floored_familiarity)
        novelty_column = Neg(log_familiarity)
        novelty = ReduceMax<axes = [1], keepdims = 0>(novelty_column)
        features = Identity({whitened})
    """
    constants = {"least_familiarity": constant(_LEAST_FAMILIARITY)}
    return best_and_margin_nodes(affinities).then(Nodes(text, constants))


def leaving_classes_out(labels: Integers, classes: int) -> Iterator[tuple[Mask, Mask]]:
    """Yield some classes to keep, and the photos of the others, in a few turns."""
    for fold in np.unique(labels % _CLASS_FOLDS):
        yield np.arange(classes) % _CLASS_FOLDS != fold, labels % _CLASS_FOLDS == fold


class Novelty:
    """Scores photos by a network's features from all depths (photos × width)."""

    def __init__(self, solution: DiscriminantSolution) -> None:
        self._head = WhitenedHead.of(solution)

    @property
    def flops(self) -> int:
        """The FLOPs of scoring one photo's features."""
        return 2 * self._head.size

    def features(self, depths: Floats) -> Floats:
        """Return the centred, whitened features."""
        return self._head.whitening(depths)

    def scores(self, depths: Floats) -> Floats:
        return novelty_of(self._head.means.opinion(self.features(depths)).affinities)

    def scores_if_unlearned(self, depths: Floats, labels: Integers) -> Floats | None:
        """Return each photo's score without its class, as a look-alike's, or None for one class."""
        classes = len(self._head.means.lengths)
        if classes < 2:
            return None
        whitened = self.features(depths)
        scores = np.empty(len(depths), np.float32)
        for is_kept, is_unlearned in leaving_classes_out(labels, classes):
            means, centre = self._head.means.only(is_kept)
            opinion = means.opinion(whitened[is_unlearned] - centre)
            scores[is_unlearned] = novelty_of(opinion.affinities)
        return scores

    def graph(self) -> onnx.GraphProto:
        """Return an ONNX graph that maps `depths` to `novelty` and `features`."""
        nodes = self._head.nodes("head", "depths")
        nodes = nodes.then(novelty_nodes("head_affinities", "head_whitened"))
        return nodes.as_graph(
            "novelty (float[batch, width] depths) "
            "=> (float[batch] novelty, float[batch, width] features)"
        )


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
