"""Scores the classifier's fit on its validation, test and threshold photos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recil.classifier.cascade import Weighing, margins_of
from recil.classifier.embedder import Embedder
from recil.classifier.fit import TrainingExamples
from recil.classifier.held_out import HeldOut, Outcomes
from recil.classifier.model_graph import ClassifierParts
from recil.data.disturbances import Pixels
from recil.data.folds import NEVER_HELD_OUT, assign_folds
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.series import MAX_SERIES_DISTANCE
from recil.errors import InputError
from recil.inference.candidate import CHECKED_PHOTOS, Candidate, noise_like
from recil.inference.precision import PrecisionChoice
from recil.inference.scored_photos import ModelOutputs, PhotoSets, ScoredPhotos
from recil.models.rows import ComputedRows, Floats, Integers, Rows

Examples = Sequence[TrainingExamples]  # for each network


class ScoredFit(NamedTuple):
    candidate: Candidate
    folds: Integers  # of the training photos; empty unless they are cross-validated
    # Of the validation photos, or of the training photos that have a fold:
    logits: Rows
    outcomes: Outcomes


class FitScorer:
    """Scores fits to some training `photos`, whose labels are indices into `classes`.

    If the run has no validation photos, the training photos are cross-validated instead.
    """

    def __init__(
        self, inputs: Inputs, photos: Sequence[Photo], sets: PhotoSets, classes: Sequence[str]
    ) -> None:
        self._inputs = inputs
        self._photos = photos
        self._sets = sets
        self._classes = classes
        self._is_cross_validated = inputs.catalog.is_cross_validated
        self._folds = np.empty(0, np.int64)
        self._one_session = inputs.catalog.one_session
        if self._is_cross_validated:
            validation = sets.validation
            folds = assign_folds(validation.photos, validation.bursts, inputs.settings.split)
            if max(folds.numbers) == NEVER_HELD_OUT:
                raise InputError(
                    "The model could not be checked: each class has one item, or copies of one "
                    "photo.",
                    "Add other photos.",
                )
            self._folds = np.array(folds.numbers)
            self._one_session = [] if inputs.catalog.source.synthetic else folds.one_session

    def accuracy(self, embedder: Embedder, examples: Examples) -> float:
        """Return the validation accuracy in percent."""
        scored, held_out = self._validation(embedder, examples)
        logits = held_out.logits(held_out.weighing(embedder.recipe.second_opinion))
        return ModelOutputs(scored, logits).accuracy(self._classes)

    def keeping_series_whole(self, examples: Examples) -> "FitScorer":
        """Return a scorer whose folds also keep together the photos with very similar features."""
        if not self._is_cross_validated:
            return self
        features = examples[0].plain_features
        mean = features.mean(0)
        squares = np.einsum("ij,ij->j", features, features, dtype=float) / len(features)
        deviations = np.sqrt((squares - np.square(mean, dtype=float)).clip(min=0)) + 1e-6
        standardised = ComputedRows(
            len(features), lambda rows: (features[rows] - mean) / deviations
        )
        validation = self._sets.validation.with_series(standardised, MAX_SERIES_DISTANCE)
        sets = self._sets._replace(validation=validation)
        return FitScorer(self._inputs, self._photos, sets, self._classes)

    def score(
        self,
        embedder: Embedder,
        examples: Examples,
        precision: PrecisionChoice,
        answered: Sequence[str],
    ) -> ScoredFit:
        """Return the model with its outputs. Their logits are in the order of `answered`."""
        with_novelty = self._inputs.settings.unknown
        place_of = {name: place for place, name in enumerate(self._classes)}
        order = np.array([place_of[name] for name in answered])

        def outputs_of(scored: ScoredPhotos, held_out: HeldOut, outcomes: Outcomes) -> ModelOutputs:
            logits = held_out.logits(weighing)
            in_order = ComputedRows(len(logits), lambda rows: logits[rows].take(order, 1))
            novelty = outcomes.novelty if with_novelty else None
            return ModelOutputs(scored, in_order, novelty, is_doubtful=outcomes.is_doubtful)

        def outputs_if_any(scored: ScoredPhotos) -> ModelOutputs | None:
            if not scored.photos:
                return None
            scored, held_out = self._unlearned(embedder, examples, scored)
            labels = scored.labels_among(self._classes)
            return outputs_of(scored, held_out, held_out.outcomes(weighing, labels))

        scored, held_out = self._validation(embedder, examples)
        weighing = held_out.weighing(embedder.recipe.second_opinion)
        labels = scored.labels_among(self._classes)
        outcomes = held_out.outcomes(weighing, labels)
        validated = outputs_of(scored, held_out, outcomes)
        if with_novelty:
            scores = held_out.novelty_if_unlearned(weighing, labels)
            validated = validated._replace(novelty_if_unlearned=scores)
        tested = outputs_if_any(self._sets.test)
        for_threshold = outputs_if_any(self._sets.for_threshold)

        # Photos from another day, if there are any, show best how often the model will doubt.
        is_doubtful = (tested or for_threshold or validated).is_doubtful
        parts = ClassifierParts(
            networks=embedder.graph,
            whitenings=[network.head.whitening for network in examples],
            cascade=weighing.cascade([network.head.means for network in examples]),
            class_order=order,
            with_novelty=with_novelty,
            doubtful_percent=100 * float(np.mean(is_doubtful)),
        )
        candidate = Candidate(
            parts=parts,
            precision=precision,
            validated=validated,
            tested=tested,
            for_threshold=for_threshold,
            check=self._check(embedder, examples, weighing, order),
            one_session=self._one_session,
        )
        return ScoredFit(candidate, self._folds, held_out.logits(weighing), outcomes)

    def _validation(self, embedder: Embedder, examples: Examples) -> tuple[ScoredPhotos, HeldOut]:
        scored = self._sets.validation
        if not self._is_cross_validated:
            return self._unlearned(embedder, examples, scored)
        with_fold = scored.where(self._folds != NEVER_HELD_OUT)
        return with_fold, HeldOut.cross_validated(examples, self._folds)

    def _unlearned(
        self, embedder: Embedder, examples: Examples, scored: ScoredPhotos
    ) -> tuple[ScoredPhotos, HeldOut]:
        features = embedder.plain_features(scored.photos, scored.rows)
        held_out = HeldOut.of_unlearned(examples, embedder.by_network(features))
        if self._inputs.settings.unknown:
            scored = scored.with_series(held_out.whitened[0])
        return scored, held_out

    def _check(
        self, embedder: Embedder, examples: Examples, weighing: Weighing, order: Integers
    ) -> tuple[Pixels, Floats]:
        """Return some images from the clearest to the most doubtful, and their logits."""
        pixels = embedder.sample_pixels(self._photos, CHECKED_PHOTOS - 1)
        pixels = np.stack([*pixels, noise_like(pixels[0])])
        features = embedder.by_network(embedder.features_of(pixels))
        held_out = HeldOut.of_unlearned(examples, features)
        margins = margins_of(examples[0].head.means.opinion(held_out.whitened[0]))
        clearest_first = np.argsort(-margins)
        return pixels[clearest_first], held_out.logits(weighing)[clearest_first].take(order, 1)
