"""Chooses the closed form's pooling, disturbances and shrinkage by cross-validation.

It starts from the recipe that depends least on background, light, frame and angle. The training
photos cannot show what that is worth, so another recipe must be plainly better on them to win.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from recil.classifier.fit import Examples
from recil.config.settings import DiscriminantSettings
from recil.inference.calibration import fit_temperature
from recil.models.discriminant import Floats, analysis_flops

Recipe = DiscriminantSettings
Chosen = NDArray[np.bool_]


class Margin(NamedTuple):
    """By how much a recipe must lower the mean Brier score: in standard errors, and outright."""

    errors: float
    least: float = 1e-4


_PLAIN, _SLIGHT, _LARGE = Margin(1), Margin(0.5), Margin(2.5, least=0.015)
_OVERWHELMING = Margin(4)
_NARROWER, _WIDER = 0.03, 0.3


class Trial(NamedTuple):
    logits: Floats  # of each photo, from the fit without its fold, and divided by the temperature
    losses: Floats
    temperature: float


class RecipeSearch:
    def __init__(
        self,
        examples_for: Callable[[Recipe], Examples],
        folds: NDArray[np.int64],
        poolings: Collection[str],
        given: Collection[str],
        bursts: Sequence[int] = (),
        is_part_small: bool = False,
    ) -> None:
        """Prepare to search. The settings that are `given` stay as they are."""
        self._examples_for, self._folds = examples_for, folds
        self._poolings, self._given, self._is_part_small = poolings, given, is_part_small
        self._bursts = np.unique(bursts or range(len(folds)), return_inverse=True)[1]
        self.trials: dict[Recipe, Trial] = {}
        self.flops = 0

    def choose(self, start: Recipe, judged: Chosen | None = None) -> Recipe:
        """Return the best recipe. If only some photos are `judged`, try no further recipe."""
        best, is_replay = start, judged is not None
        judged = self._folds >= 0 if judged is None else judged

        def may_try(changes: Mapping[str, object]) -> bool:
            other = best.model_copy(update=changes)
            is_open = not changes.keys() & self._given and other.pooling in self._poolings
            return is_open and other != best and (not is_replay or other in self.trials)

        def is_better(changes: Mapping[str, object], margin: Margin) -> bool:
            if not may_try(changes):
                return False
            losses = (self._trial(one).losses for one in (best, best.model_copy(update=changes)))
            gains, weights = np.subtract(*losses)[judged], _balancing(self._labels[judged])
            gain = float(weights @ gains)
            error = float(
                np.linalg.norm(np.bincount(self._bursts[judged], weights * (gains - gain)))
            )
            return gain >= margin.errors * error and gain > margin.least

        def challengers() -> Iterator[tuple[Mapping[str, object], Margin]]:
            whole, closer = {"pooling": "whole"}, {"pooling": "closer"}
            if not (is_overwhelming := is_better(whole, _OVERWHELMING)):
                yield closer, _SLIGHT
            # If the part is small, the whole photo can gain only by its background.
            if is_overwhelming or not (self._is_part_small or best.pooling == "closer"):
                yield whole, _PLAIN
                yield {"pooling": "peaks"}, Margin(1, least=0.005)  # it has twice the features
            # A frame's shape must not count, however well it tells the training photos apart.
            each = [
                {name: False}
                for name in ("ignore_light", "ignore_angle")
                if name not in self._given
            ]
            if is_better({name: False for one in each for name in one}, _LARGE):
                yield from ((one, _LARGE) for one in each)
            yield {"shrinkage": _NARROWER}, Margin(2, least=0.01)
            yield {"shrinkage": _WIDER}, Margin(1, least=0.005)

        self._trial(start)
        for changes, margin in challengers():
            if is_better(changes, margin):
                best = best.model_copy(update=changes)
        return best

    def impartial_logits(self, start: Recipe) -> Floats:
        """Return each fold's logits under the recipe that the other folds would have chosen."""
        logits, folds = self._trial(start).logits.copy(), self._folds
        for fold in np.unique(folds[folds >= 0]):
            own = self.choose(start, (folds >= 0) & (folds != fold))
            logits[folds == fold] = self.trials[own].logits[folds == fold]
        return logits

    def rivals(self, start: Recipe, folds: NDArray[np.int64]) -> Iterator[tuple[Chosen, Floats]]:
        """Yield each of these folds without which another recipe would have won, with its logits.

        They are scaled to the winner's temperature.
        """
        best = self.choose(start)
        for fold in np.unique(folds[folds >= 0]):
            judged = (self._folds >= 0) & (folds != fold)
            if judged.any() and (own := self.choose(start, judged)) != best:
                examples = self._examples_for(own)
                ((is_out, fit),) = examples.fits_without_each(np.where(folds == fold, 0, -1))
                scale = self.trials[best].temperature / self.trials[own].temperature
                yield is_out, scale * fit.head.logits(examples.features[is_out, 0])

    def accuracy(self, logits: Floats) -> float:
        """Return the mean over the classes, in percent."""
        labels, logits = self._labels[self._folds >= 0], logits[self._folds >= 0]
        return 100 * float(_balancing(labels) @ (logits.argmax(1) == labels))

    def _trial(self, recipe: Recipe) -> Trial:
        if recipe not in self.trials:
            examples = self._examples_for(recipe)
            # Single precision is twice as fast, and is exact enough once the rows are centred.
            centred = examples.features - examples.features.mean((0, 1))
            examples, self._labels = (
                replace(examples, features=centred, dtype=np.float32),
                examples.labels,
            )
            photos, views, width = centred.shape
            logits, is_scored = np.zeros((photos, examples.classes)), self._folds >= 0
            for is_out, fit in examples.fits_without_each(self._folds):
                logits[is_out] = fit.head.logits(centred[is_out, 0])
                self.flops += analysis_flops(2 * views * int(is_out.sum()), examples.classes, width)
            temperature = fit_temperature(logits[is_scored], self._labels[is_scored])
            errors = softmax(logits / temperature, 1) - np.eye(examples.classes)[self._labels]
            self.trials[recipe] = Trial(
                logits / temperature, np.square(errors).sum(1) / 2, temperature
            )
        return self.trials[recipe]


def _balancing(labels: NDArray[np.int64]) -> Floats:
    """Return weights that sum to 1, and give each class the same share."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()
