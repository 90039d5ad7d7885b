"""Finds the photos that probably lie in the wrong class.

Each photo is scored by the fit to all other photos, so that its own series can speak for it. A
series that was misfiled as a whole shows only in the cross-validation, which must then be surer.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from recil.classifier.features import Features
from recil.classifier.fit import Examples, logits_left_out
from recil.data.layout import as_text
from recil.data.photo import Photo
from recil.inference.calibration import fit_temperature
from recil.inference.scored_photos import ScoredPhotos
from recil.models.discriminant import Floats
from recil.runs.results import Misfile

# Another class must be this many times as likely. docs/measurements.md has the trial.
_LEAST_ODDS, _LEAST_ODDS_BY_FOLD = 25, 50
_ASSUMED_SHARE = 0.03  # of misfiled photos, which must not flatten all the probabilities
_FEWEST_TO_JUDGE = 4
_NEAREST = 3


class Misfiles(NamedTuple):
    photos: list[Misfile]  # the likeliest first
    accuracy_by_class: dict[str, float]  # in percent


def find_misfiles(
    examples: Examples,
    photos: Sequence[Photo],
    names: Sequence[str],
    features: Features,
    held_out: ScoredPhotos | None,
    by_fold: Floats | None,
) -> Misfiles:
    """Judge the training `photos`, and the validation photos if some are `held_out`.

    `by_fold` has the training photos' cross-validated logits, if there are any.
    """
    if examples.features.shape[1] > 1:  # a photo's other views would speak for it
        examples = replace(examples, features=examples.features[:, :1])
    rows, labels, logits = examples.features[:, 0], examples.labels, logits_left_out(examples)
    accuracies = 100 * np.bincount(labels, logits.argmax(1) == labels) / np.bincount(labels)
    if held_out and held_out.photos:
        more, photos = features.plain(held_out.photos, held_out.rows), [*photos, *held_out.photos]
        rows, labels = np.concatenate([rows, more]), np.append(labels, held_out.labels_among(names))
        logits = np.concatenate([logits, examples.fit.head.logits(more)])
    whitening, means, _ = examples.fit.head.whitened
    suspects = [*(likely := likely_classes(logits, by_fold, labels))]
    whitened = (rows - means.mean(0)) @ whitening if suspects else rows
    directions = whitened / np.linalg.norm(whitened, axis=1, keepdims=True).clip(min=1e-12)
    is_trusted = ~np.isin(np.arange(len(rows)), suspects)

    def nearest(at: int, label: int) -> list[str]:
        others = np.flatnonzero(is_trusted & (labels == label))
        order = np.argsort(-directions[others] @ directions[at], kind="stable")
        return [as_text(photos[one].file) for one in others[order[:_NEAREST]].tolist()]

    found = [
        Misfile(
            file=as_text(photos[at].file),
            class_name=photos[at].class_name,
            likely_class=names[likely[at]],
            nearest={names[label]: nearest(at, label) for label in (labels[at], likely[at])},
        )
        for at in suspects
    ]
    return Misfiles(found, dict(zip(names, accuracies.tolist(), strict=True)))


def likely_classes(
    left_out: Floats, by_fold: Floats | None, labels: NDArray[np.int64]
) -> dict[int, int]:
    """Map the index of each suspect, the worst first, to the label of its likely class."""
    likely, is_judged = dict[int, int](), (np.bincount(labels) >= _FEWEST_TO_JUDGE)[labels]
    if left_out.shape[1] < 2 or not 0 < left_out.std() < np.inf:
        return likely
    opinions = [(left_out / _temperature_despite_misfiles(left_out, labels), _LEAST_ODDS)]
    if by_fold is not None and (has_fold := by_fold.any(1)).any():
        opinions += [
            (by_fold / fit_temperature(by_fold[has_fold], labels[has_fold]), _LEAST_ODDS_BY_FOLD)
        ]
    for logits, least_odds in opinions:
        margins = logits.max(1) - logits[np.arange(len(labels)), labels]
        for at in np.argsort(-margins, kind="stable").tolist():
            if is_judged[at] and margins[at] > math.log(least_odds):
                likely.setdefault(at, int(logits[at].argmax()))
    return likely


def _temperature_despite_misfiles(logits: Floats, labels: NDArray[np.int64]) -> float:
    at, classes, spread = np.arange(len(labels)), logits.shape[1], float(logits.std())

    def loss(log_factor: float) -> float:
        own = softmax(logits.astype(float) / spread / math.exp(log_factor), 1)[at, labels]
        return -np.log(
            (1 - _ASSUMED_SHARE) * own + _ASSUMED_SHARE * (1 - own) / (classes - 1)
        ).mean()

    return spread * math.exp(minimize_scalar(loss, bounds=(-4, 3), method="bounded").x)
