"""Judges photos with heads that have not learned them: the final ones, or those of a fold.

Only the whitened features are kept. The scores, photos × classes, are computed a chunk at a time.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from recil.classifier.cascade import Cascade, Weighing
from recil.classifier.fit import TrainingExamples
from recil.classifier.recipe import SecondOpinion
from recil.data.folds import NEVER_HELD_OUT
from recil.models.novelty import leaving_classes_out, novelty_of
from recil.models.rows import ComputedRows, Floats, Integers, Mask, Rows, in_chunks, sample_of_rows
from recil.models.whitened_head import ClassMeans, Opinion


class Outcomes(NamedTuple):
    """How each photo fares."""

    novelty: Floats
    is_doubtful: Mask
    best_labels: Integers
    leads: Floats  # of the highest logit over that of the photo's own class


@dataclass(frozen=True)
class HeldOut:
    """Some photos, each with the class means of a fit that has left it out."""

    whitened: Sequence[Floats]  # for each network, photos × width
    folds: Integers
    means_by_fold: Mapping[int, Sequence[ClassMeans]]  # for each network

    @classmethod
    def of_unlearned(cls, examples: Sequence[TrainingExamples], features: Sequence[Floats]) -> Self:
        """Return photos that are not among the `examples`, from each network's features."""
        heads = [network.head for network in examples]
        whitened = [head.whitening(rows) for head, rows in zip(heads, features, strict=True)]
        folds = np.zeros(len(features[0]), np.int64)
        return cls(whitened, folds, {0: [head.means for head in heads]})

    @classmethod
    def cross_validated(cls, examples: Sequence[TrainingExamples], folds: Integers) -> Self:
        """Return those of the training photos that have a fold."""
        held_out_folds = folds[folds != NEVER_HELD_OUT]
        means_by_fold: dict[int, list[ClassMeans]] = {}
        all_whitened = []
        for network in examples:
            whitened = np.empty((len(held_out_folds), network.features.shape[2]), np.float32)
            for fold in np.unique(held_out_folds).tolist():
                whitening, means = network.head_without(folds == fold)
                whitened[held_out_folds == fold] = whitening(network.plain_features[folds == fold])
                means_by_fold.setdefault(fold, []).append(means)
            all_whitened.append(whitened)
        return cls(all_whitened, held_out_folds, means_by_fold)

    @property
    def _classes(self) -> int:
        first_means, *_ = next(iter(self.means_by_fold.values()))
        return len(first_means.lengths)

    def weighing(self, second_opinion: SecondOpinion | None) -> Weighing:
        """Fit the weighing of the two opinions to a sample of these photos."""
        if second_opinion is None:
            return Weighing()
        sample = sample_of_rows(len(self.folds), self._classes)
        opinions = []
        for network, whitened in enumerate(self.whitened):
            by_fold = [
                means[network].opinion(whitened[sample[self.folds[sample] == fold]])
                for fold, means in self.means_by_fold.items()
            ]
            opinions.append(Opinion(*map(np.concatenate, zip(*by_fold, strict=True))))
        return Weighing.of(opinions, second_opinion.percent)

    def logits(self, weighing: Weighing) -> Rows:
        def compute(indices: Integers) -> Floats:
            logits = np.empty((len(indices), self._classes), np.float32)
            for fold, cascade in self._cascades(weighing):
                in_fold = self.folds[indices] == fold
                logits[in_fold] = cascade.judge(self._rows(indices[in_fold])).logits
            return logits

        return ComputedRows(len(self.folds), compute)

    def outcomes(self, weighing: Weighing, labels: Integers) -> Outcomes:
        dtypes = (np.float32, bool, np.int64, np.float32)
        outcomes = Outcomes(*(np.empty(len(labels), dtype) for dtype in dtypes))
        for fold, cascade in self._cascades(weighing):
            for indices in _chunks_of(self.folds == fold):
                logits, affinities, is_doubtful = cascade.judge(self._rows(indices))
                outcomes.novelty[indices] = novelty_of(affinities)
                outcomes.is_doubtful[indices] = is_doubtful
                outcomes.best_labels[indices] = logits.argmax(1)
                outcomes.leads[indices] = leads_over(labels[indices], logits)
        return outcomes

    def novelty_if_unlearned(self, weighing: Weighing, labels: Integers) -> Floats | None:
        """Return the novelty of a sample of the photos without their classes, and NaN for the rest.

        That is how unlearned look-alikes would score. With a single class, return None.
        """
        if self._classes < 2:
            return None
        is_sampled = np.zeros(len(labels), bool)
        is_sampled[sample_of_rows(len(labels), self._classes)] = True
        novelty = np.full(len(labels), np.nan, np.float32)
        for fold, cascade in self._cascades(weighing):
            indices = np.flatnonzero(is_sampled & (self.folds == fold))
            for is_kept, is_unlearned in leaving_classes_out(labels[indices], self._classes):
                without_classes, centres = cascade.only(is_kept)
                pairs = zip(self._rows(indices[is_unlearned]), centres, strict=True)
                verdicts = without_classes.judge([rows - centre for rows, centre in pairs])
                novelty[indices[is_unlearned]] = novelty_of(verdicts.affinities)
        return novelty

    def _cascades(self, weighing: Weighing) -> Iterator[tuple[int, Cascade]]:
        for fold, means in self.means_by_fold.items():
            yield fold, weighing.cascade(means)

    def _rows(self, indices: Integers) -> list[Floats]:
        return [whitened[indices] for whitened in self.whitened]


def leads_over(labels: Integers, logits: Floats) -> Floats:
    """Return by how much each row's highest logit exceeds that of its label."""
    return logits.max(1) - logits[np.arange(len(labels)), labels]


def _chunks_of(mask: Mask) -> Iterator[Integers]:
    indices = np.flatnonzero(mask)
    return (indices[chunk] for chunk in in_chunks(len(indices)))
