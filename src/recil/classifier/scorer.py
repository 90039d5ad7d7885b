"""Scores the closed form's fit on the photos that judge it."""

from collections.abc import Sequence

import numpy as np

from recil.classifier.cross_validation import Copies, cross_validated
from recil.classifier.features import Features
from recil.classifier.fit import Examples
from recil.classifier.search_features import Choice
from recil.data.folds import NEVER_HELD_OUT, assign_folds
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.series import WIDEST_SERIES
from recil.errors import InputError
from recil.inference.candidate import CHECKED_PHOTOS, RELIT_PHOTOS, Candidate
from recil.inference.export import Parts, linear_graph
from recil.inference.precision import Precision
from recil.inference.scored_photos import ModelOutputs, PhotoSets, ScoredPhotos
from recil.models.discriminant import Floats, Solution


class FitScorer:
    def __init__(
        self, inputs: Inputs, photos: Sequence[Photo], sets: PhotoSets, names: Sequence[str]
    ) -> None:
        """Prepare to score fits to `photos`, whose labels are places among `names`."""
        self._inputs, self._photos, self._sets, self._names = inputs, photos, sets, names
        self.folds, self._one_session = np.empty(0, np.int64), inputs.catalog.one_session
        self.logits_by_fold: Floats | None = None  # zeros for a photo that is never held out
        if inputs.catalog.is_cross_validated:
            self._divide()

    def accuracy(self, features: Features, examples: Examples) -> float:
        return self._validated(features, examples, with_novelty=False).accuracy(self._names)

    def candidate(
        self,
        features: Features,
        examples: Examples,
        precision: Precision,
        answered: Sequence[str],
        choice: Choice | None,
    ) -> Candidate:
        """Return the model, whose logits follow `answered`. The folds then keep series whole."""
        fit, has_novelty = examples.fit, self._inputs.settings.unknown
        if len(self.folds):
            rows = examples.features[:, 0]
            standardised = (rows - rows.mean(0)) / (rows.std(0) + 1e-6)
            in_series = self._sets.validation.with_series(standardised, WIDEST_SERIES)
            self._sets = self._sets._replace(validation=in_series)
            self._divide()
        validated = self._validated(features, examples, has_novelty)
        for is_out, logits in choice.rivals(self.folds) if choice and not precision.int8 else ():
            validated.logits[is_out[self.folds != NEVER_HELD_OUT]] = logits
        if len(self.folds):
            self.logits_by_fold = np.zeros((len(self.folds), examples.classes))
            self.logits_by_fold[self.folds != NEVER_HELD_OUT] = validated.logits
        order = [*map(self._names.index, answered)]

        def reordered(outputs: ModelOutputs) -> ModelOutputs:
            return outputs._replace(logits=outputs.logits[:, order])

        tested, for_threshold = (
            reordered(self._held_out(features, examples, one, has_novelty)) if one.photos else None
            for one in (self._sets.test, self._sets.for_threshold)
        )
        head, facts = in_order(fit.head, self._names, answered), features.graph.facts
        graph, novelty = linear_graph(head.weight, head.bias), fit.novelty if has_novelty else None
        parts = Parts(
            facts["mean"], facts["std"], features.graph, graph, 2 * head.weight.size, novelty
        )
        pixels = features.some_pixels(self._photos, CHECKED_PHOTOS)
        check = pixels, head.logits(features.graph(features.images(pixels))[0])
        return Candidate(
            parts, precision, reordered(validated), tested, for_threshold, check, self._one_session
        )

    def _divide(self) -> None:
        scored, inputs = self._sets.validation, self._inputs
        folds = assign_folds(scored.photos, scored.bursts, inputs.settings.split)
        if max(folds.numbers) == NEVER_HELD_OUT:
            raise InputError(
                "The model could not be checked: each class has one item, or copies of one photo.",
                "Add other photos.",
            )
        self.folds = np.array(folds.numbers)
        self._one_session = [] if inputs.catalog.source.synthetic else folds.one_session

    def _validated(
        self, features: Features, examples: Examples, with_novelty: bool
    ) -> ModelOutputs:
        scored = self._sets.validation
        if len(self.folds):
            copies = self._copies(features, examples) if with_novelty else None
            return cross_validated(examples, scored, self.folds, copies)
        outputs = self._held_out(features, examples, scored, with_novelty)
        if with_novelty and (relit := self._relit(features).rows):
            return outputs._replace(novelty_if_disturbed=examples.fit.novelty.scores(relit[0]))
        return outputs

    def _copies(self, features: Features, examples: Examples) -> Copies:
        if not examples.shifts:
            return self._relit(features)
        originals = examples.features[examples.disturbed, 0]
        return Copies(examples.disturbed, [originals + one for one in examples.shifts])

    def _relit(self, features: Features) -> Copies:
        """Return some validation photos in other light, unless other sessions show what that does.

        They are chosen by their digests, so that an update needs few new ones.
        """
        photos, rows = self._sets.validation.photos, self._inputs.rows
        here = [at for at, one in enumerate(photos) if one.file in rows and self._one_session]
        chosen = sorted(here, key=lambda at: str(photos[at].digest))[:RELIT_PHOTOS]
        relit = [features.relit([photos[at] for at in chosen])] if chosen else []
        return Copies(np.array(chosen, np.int64), relit)

    def _held_out(
        self, features: Features, examples: Examples, scored: ScoredPhotos, with_novelty: bool
    ) -> ModelOutputs:
        fit, rows = examples.fit, features.plain(scored.photos, scored.rows)
        if not with_novelty:
            return ModelOutputs(scored, fit.head.logits(rows))
        return ModelOutputs(
            scored.with_series(fit.novelty.features(rows)),
            fit.head.logits(rows),
            fit.novelty.scores(rows),
            fit.novelty.scores_if_unlearned(rows, scored.labels_among(self._names)),
        )


def in_order(head: Solution, names: Sequence[str], wanted: Sequence[str]) -> Solution:
    """Return the head with a row for each `wanted` class. One that it lacks is never answered."""
    places = [names.index(name) if name in names else -1 for name in wanted]
    weight, bias = np.pad(head.weight, ((0, 1), (0, 0))), np.append(head.bias, np.float32(-np.inf))
    return head._replace(weight=weight[places], bias=bias[places])
