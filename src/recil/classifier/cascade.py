"""Joins the networks' opinions: the first answers alone, unless it is in doubt.

Doubt is a small margin between the first network's two best classes, relative to the photo's
radius, so a foreign photo is doubtful too. For such a photo, the two opinions count equally.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from recil.models.novelty import best_and_margin
from recil.models.rows import Floats, Mask
from recil.models.whitened_head import ClassMeans, Opinion


class Verdicts(NamedTuple):
    """The model's scores for some photos, as in `Opinion`."""

    logits: Floats
    affinities: Floats
    is_doubtful: Mask


class Cascade(NamedTuple):
    """One network's class means, or those of two networks at the same scale."""

    means: Sequence[ClassMeans]
    least_margin: float

    def judge(self, whitened: Sequence[Floats]) -> Verdicts:
        """Return the verdicts on some photos, from each network's whitened features."""
        first = self.means[0].opinion(whitened[0])
        if len(self.means) == 1:
            return Verdicts(first.logits, first.affinities, np.zeros(len(first.logits), bool))

        is_doubtful = margins_of(first) < self.least_margin
        second = self.means[1].opinion(whitened[1][is_doubtful])
        logits, affinities, _ = first
        logits[is_doubtful] = (logits[is_doubtful] + second.logits) / 2
        affinities[is_doubtful] = (affinities[is_doubtful] + second.affinities) / 2
        return Verdicts(logits, affinities, is_doubtful)

    def only(self, is_kept: Mask) -> tuple[Self, Sequence[Floats]]:
        """Return the cascade of some classes, and their centre in each network's features."""
        means, centres = zip(*(means.only(is_kept) for means in self.means), strict=True)
        return self._replace(means=means), centres


def margins_of(opinion: Opinion) -> Floats:
    _, margins = best_and_margin(opinion.logits)
    return margins / opinion.radii


class Weighing(NamedTuple):
    """What makes a cascade of the networks' heads. It is fitted to held-out photos, unlabelled."""

    factors: Sequence[tuple[float, float]] = ((1, 1),)  # of each network's logits and affinities
    least_margin: float = 0

    @classmethod
    def of(cls, opinions: Sequence[Opinion], doubtful_percent: float) -> Self:
        """Give each network's best scores a median of 1, and make that percentage doubtful."""
        factors = [
            (_to_median_of_one(logits), _to_median_of_one(affinities))
            for logits, affinities, _ in opinions
        ]
        if doubtful_percent == 100:
            return cls(factors, least_margin=float(np.finfo(np.float32).max))
        logit_factor, _ = factors[0]
        margin = np.percentile(margins_of(opinions[0]), doubtful_percent)
        return cls(factors, least_margin=logit_factor * float(margin))

    def cascade(self, means_by_network: Sequence[ClassMeans]) -> Cascade:
        pairs = zip(means_by_network, self.factors, strict=True)
        return Cascade([means.scaled(*factors) for means, factors in pairs], self.least_margin)


def _to_median_of_one(scores: Floats) -> float:
    median = float(np.median(scores.max(1)))
    return 1 / median if median > 0 else 1
