"""Chooses the classifier's pooling, disturbances and shrinkage by cross-validation.

It starts from the recipe that depends least on background, light, frame and angle. The training
photos cannot show what that is worth, so another recipe must be clearly better on them to win.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from recil.classifier.fit import Integers, Mask, TrainingExamples, fold_numbers
from recil.classifier.recipe import Recipe
from recil.inference.calibration import fit_temperature
from recil.models.discriminant import Floats, analysis_flops


class Challenger(NamedTuple):
    """A change to the best recipe so far, and by how much it must lower the mean Brier score."""

    changes: Mapping[str, object]
    min_standard_errors: float
    min_gain: float = 1e-4


_WHOLE_BY_FAR = Challenger({"pooling": "whole"}, 4)
_CLOSER = Challenger({"pooling": "closer"}, 0.5)
_WHOLE = Challenger({"pooling": "whole"}, 1)
_PEAKS = Challenger({"pooling": "peaks"}, 1, min_gain=0.005)  # it has twice the features
_LESS_SHRINKAGE = Challenger({"shrinkage": 0.03}, 2, min_gain=0.01)
_MORE_SHRINKAGE = Challenger({"shrinkage": 0.3}, 1, min_gain=0.005)

# `ignore_frame` is never given up, however well a frame's shape tells the training photos apart.
_OPTIONAL_INVARIANCES = ("ignore_light", "ignore_angle")


def _giving_up(*invariances: str) -> Challenger:
    return Challenger(dict.fromkeys(invariances, False), 2.5, min_gain=0.015)


class RecipeTrial(NamedTuple):
    """The cross-validation of one recipe."""

    logits: Floats  # of each photo, from the fit without its fold, and divided by the temperature
    brier_scores: Floats
    temperature: float


class RecipeSearch:
    """A greedy search, which cross-validates each recipe at most once."""

    def __init__(
        self,
        start: Recipe,
        examples_for: Callable[[Recipe], TrainingExamples],
        *,
        labels: Integers,
        folds: Integers,
        poolings: Collection[str],
        given: Collection[str],
        bursts: Sequence[int] = (),
        is_part_small: bool = False,
    ) -> None:
        """Prepare to search.

        Args:
            start: The recipe that wins unless another is better.
            examples_for: Returns the training examples under a recipe.
            labels: Each photo's class.
            folds: Each photo's fold, which is negative if the photo is never held out.
            poolings: The poolings that may be tried.
            given: The names of the hyperparameters that stay as they are.
            bursts: Each photo's group of near-duplicates. By default, each photo is its own.
            is_part_small: Whether the photos show mostly background.
        """
        self._start = start
        self._examples_for = examples_for
        self._labels = labels
        self._folds = folds
        self._has_fold = folds >= 0
        self._poolings = poolings
        self._given = given
        _, self._bursts = np.unique(bursts or range(len(folds)), return_inverse=True)
        self._is_part_small = is_part_small
        self.trials: dict[Recipe, RecipeTrial] = {}
        self.flops = 0

    def choose(self, subset: Mask | None = None) -> Recipe:
        """Return the best recipe.

        With a `subset` of the photos, return the recipe that those alone would have chosen, among
        the recipes that have been tried.
        """

        def winner(best: Recipe, challenger: Challenger) -> Recipe:
            if self._beats(challenger, best, subset):
                return best.model_copy(update=challenger.changes)
            return best

        best = self._start
        self._trial(best)

        is_whole_far_better = self._beats(_WHOLE_BY_FAR, best, subset)
        if not is_whole_far_better:
            best = winner(best, _CLOSER)
        # If the part is small, the whole photo can gain only by its background.
        is_mostly_background = self._is_part_small or best.pooling == "closer"
        if is_whole_far_better or not is_mostly_background:
            best = winner(best, _WHOLE)
            best = winner(best, _PEAKS)

        invariances = [name for name in _OPTIONAL_INVARIANCES if name not in self._given]
        if self._beats(_giving_up(*invariances), best, subset):
            for invariance in invariances:
                best = winner(best, _giving_up(invariance))

        best = winner(best, _LESS_SHRINKAGE)
        return winner(best, _MORE_SHRINKAGE)

    def nested_logits(self) -> Floats:
        """Return each fold's logits under the recipe that the other folds would have chosen."""
        logits = self._trial(self._start).logits.copy()
        for fold in fold_numbers(self._folds):
            in_fold = self._folds == fold
            recipe = self.choose(self._has_fold & ~in_fold)
            logits[in_fold] = self.trials[recipe].logits[in_fold]
        return logits

    def rival_logits(self, folds: Integers) -> Iterator[tuple[Mask, Floats]]:
        """Yield each of these folds without which another recipe would have won, with its logits.

        Scoring such a fold with that rival keeps the search from inflating the accuracy. The
        logits are scaled to the winner's temperature.
        """
        best = self.choose()
        for fold in fold_numbers(folds):
            in_fold = folds == fold
            others = self._has_fold & ~in_fold
            if not others.any():
                continue
            rival = self.choose(others)
            if rival != best:
                examples = self._examples_for(rival)
                head = examples.fit_without(in_fold).head
                scale = self.trials[best].temperature / self.trials[rival].temperature
                yield in_fold, scale * head.logits(examples.features[in_fold, 0])

    def balanced_accuracy(self, logits: Floats) -> float:
        """Return the mean of the classes' accuracies on the photos that have a fold, in percent."""
        labels = self._labels[self._has_fold]
        is_right = logits[self._has_fold].argmax(1) == labels
        return 100 * float(_balancing_weights(labels) @ is_right)

    def _beats(self, challenger: Challenger, best: Recipe, subset: Mask | None) -> bool:
        changed = best.model_copy(update=challenger.changes)
        if changed == best or changed.pooling not in self._poolings:
            return False
        if any(name in self._given for name in challenger.changes):
            return False
        if subset is not None and changed not in self.trials:
            return False

        judged = self._has_fold if subset is None else subset
        gains = (self._trial(best).brier_scores - self._trial(changed).brier_scores)[judged]
        weights = _balancing_weights(self._labels[judged])
        gain = float(weights @ gains)
        # The photos of a burst are not independent, so their deviations are summed first.
        deviations = np.bincount(self._bursts[judged], weights * (gains - gain))
        error = float(np.linalg.norm(deviations))
        return gain >= challenger.min_standard_errors * error and gain > challenger.min_gain

    def _trial(self, recipe: Recipe) -> RecipeTrial:
        if recipe not in self.trials:
            self.trials[recipe] = self._cross_validate(self._examples_for(recipe))
        return self.trials[recipe]

    def _cross_validate(self, examples: TrainingExamples) -> RecipeTrial:
        # Single precision is twice as fast, and is exact enough once the rows are centred.
        centred = examples.features - examples.features.mean((0, 1))
        examples = replace(examples, features=centred, dtype=np.float32)
        photos, views, width = centred.shape

        logits = np.zeros((photos, examples.classes))
        for in_fold, fit in examples.fits_without_each(self._folds):
            logits[in_fold] = fit.head.logits(centred[in_fold, 0])
            self.flops += analysis_flops(2 * views * int(in_fold.sum()), examples.classes, width)

        temperature = fit_temperature(logits[self._has_fold], self._labels[self._has_fold])
        calibrated = logits / temperature
        errors = softmax(calibrated, 1) - np.eye(examples.classes)[self._labels]
        return RecipeTrial(calibrated, np.square(errors).sum(1) / 2, temperature)


def _balancing_weights(labels: Integers) -> Floats:
    """Return weights that sum to 1, and give each class the same share."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()
