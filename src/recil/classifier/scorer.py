"""Scores the classifier's fit on its validation, test and threshold photos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recil.classifier.cross_validation import DisturbedCopies, cross_validate
from recil.classifier.embedder import Embedder
from recil.classifier.fit import Integers, TrainingExamples, reorder_head
from recil.classifier.prepared_search import ChosenRecipe
from recil.data.folds import NEVER_HELD_OUT, assign_folds
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.series import MAX_SERIES_DISTANCE
from recil.errors import InputError
from recil.inference.candidate import CHECKED_PHOTOS, RELIT_PHOTOS, Candidate
from recil.inference.export import ModelParts, linear_graph
from recil.inference.precision import PrecisionChoice
from recil.inference.scored_photos import ModelOutputs, PhotoSets, ScoredPhotos
from recil.models.discriminant import Floats


class ScoredFit(NamedTuple):
    candidate: Candidate
    folds: Integers  # of the training photos; empty unless they are cross-validated
    # Their cross-validated logits, if any. A photo that is never held out has zeros.
    logits_by_fold: Floats | None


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

    def accuracy(self, embedder: Embedder, examples: TrainingExamples) -> float:
        """Return the validation accuracy in percent."""
        outputs = self._validation_outputs(embedder, examples, with_novelty=False)
        return outputs.accuracy(self._classes)

    def keeping_series_whole(self, examples: TrainingExamples) -> "FitScorer":
        """Return a scorer whose folds also keep together the photos with very similar features."""
        if not self._is_cross_validated:
            return self
        features = examples.plain_features
        standardised = (features - features.mean(0)) / (features.std(0) + 1e-6)
        validation = self._sets.validation.with_series(standardised, MAX_SERIES_DISTANCE)
        sets = self._sets._replace(validation=validation)
        return FitScorer(self._inputs, self._photos, sets, self._classes)

    def score(
        self,
        embedder: Embedder,
        examples: TrainingExamples,
        precision: PrecisionChoice,
        answered: Sequence[str],
        chosen: ChosenRecipe | None,
    ) -> ScoredFit:
        """Return the model with its outputs. Their logits are in the order of `answered`."""
        with_novelty = self._inputs.settings.unknown
        validated = self._validation_outputs(embedder, examples, with_novelty)
        has_fold = self._folds != NEVER_HELD_OUT
        if chosen and not precision.int8:  # the rivals' features are in fp32
            for in_fold, logits in chosen.rival_logits(self._folds):
                validated.logits[in_fold[has_fold]] = logits
        logits_by_fold = None
        if self._is_cross_validated:
            logits_by_fold = np.zeros((len(self._folds), examples.classes))
            logits_by_fold[has_fold] = validated.logits

        order = [self._classes.index(name) for name in answered]

        def reordered(outputs: ModelOutputs) -> ModelOutputs:
            return outputs._replace(logits=outputs.logits[:, order])

        def outputs_for(scored: ScoredPhotos) -> ModelOutputs | None:
            if not scored.photos:
                return None
            return reordered(self._held_out_outputs(embedder, examples, scored, with_novelty))

        tested = outputs_for(self._sets.test)
        for_threshold = outputs_for(self._sets.for_threshold)

        graph = embedder.graph
        head = reorder_head(examples.fit.head, self._classes, answered)
        head_graph = linear_graph(head.weight, head.bias)
        head_flops = 2 * head.weight.size
        novelty = examples.fit.novelty if with_novelty else None
        mean = graph.facts["mean"]
        std = graph.facts["std"]
        pixels = embedder.sample_pixels(self._photos, CHECKED_PHOTOS)
        expected_logits = head.logits(graph(embedder.normalise(pixels))[0])
        candidate = Candidate(
            parts=ModelParts(mean, std, graph, head_graph, head_flops, novelty),
            precision=precision,
            validated=reordered(validated),
            tested=tested,
            for_threshold=for_threshold,
            check=(pixels, expected_logits),
            one_session=self._one_session,
        )
        return ScoredFit(candidate, self._folds, logits_by_fold)

    def _validation_outputs(
        self, embedder: Embedder, examples: TrainingExamples, with_novelty: bool
    ) -> ModelOutputs:
        scored = self._sets.validation
        if self._is_cross_validated:
            copies = self._disturbed_copies(embedder, examples) if with_novelty else None
            return cross_validate(examples, scored, self._folds, copies)

        outputs = self._held_out_outputs(embedder, examples, scored, with_novelty)
        if with_novelty and (relit := self._relit_copies(embedder).features):
            return outputs._replace(novelty_if_disturbed=examples.fit.novelty.scores(relit[0]))
        return outputs

    def _held_out_outputs(
        self,
        embedder: Embedder,
        examples: TrainingExamples,
        scored: ScoredPhotos,
        with_novelty: bool,
    ) -> ModelOutputs:
        fit = examples.fit
        features = embedder.plain_features(scored.photos, scored.rows)
        logits = fit.head.logits(features)
        if not with_novelty:
            return ModelOutputs(scored, logits)
        labels = scored.labels_among(self._classes)
        return ModelOutputs(
            scored.with_series(fit.novelty.features(features)),
            logits,
            novelty=fit.novelty.scores(features),
            novelty_if_unlearned=fit.novelty.scores_if_unlearned(features, labels),
        )

    def _disturbed_copies(self, embedder: Embedder, examples: TrainingExamples) -> DisturbedCopies:
        """Return the copies that the fit has used, or else relit ones."""
        if not examples.shifts:
            return self._relit_copies(embedder)
        originals = examples.features[examples.disturbed, 0]
        return DisturbedCopies(examples.disturbed, [originals + shift for shift in examples.shifts])

    def _relit_copies(self, embedder: Embedder) -> DisturbedCopies:
        """Return some validation photos in other light, unless other sessions show what that does.

        They are chosen by their digests, so that an update needs few new ones.
        """
        photos = self._sets.validation.photos
        present = [index for index, photo in enumerate(photos) if photo.file in self._inputs.rows]
        if not (present and self._one_session):
            return DisturbedCopies(np.empty(0, np.int64), [])
        chosen = sorted(present, key=lambda index: str(photos[index].digest))[:RELIT_PHOTOS]
        features = embedder.relit_features([photos[index] for index in chosen])
        return DisturbedCopies(np.array(chosen, np.int64), [features])
