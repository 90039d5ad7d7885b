"""Finds the photos that probably lie in the wrong class.

Each photo is scored by the fit to all other photos, so that its own series can speak for it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from recil.data.layout import as_text
from recil.data.photo import Photo
from recil.experiment.features import Features
from recil.experiment.scored_photos import ScoredPhotos
from recil.models.cross_validation import Examples, logits_left_out
from recil.models.discriminant import Floats
from recil.runs.results import Misfile

# Another class must be this many times as likely. docs/measurements.md has the trial.
_LEAST_ODDS = 25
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
) -> Misfiles:
    """Judge the training `photos`, and the validation photos if some are `held_out`."""
    if examples.features.shape[1] > 1:  # a photo's other views would speak for it
        examples = replace(examples, features=examples.features[:, :1])
    rows, labels, logits = examples.features[:, 0], examples.labels, logits_left_out(examples)
    accuracies = 100 * np.bincount(labels, logits.argmax(1) == labels) / np.bincount(labels)
    if held_out and held_out.photos:
        more, photos = features.plain(held_out.photos, held_out.rows), [*photos, *held_out.photos]
        rows, labels = np.concatenate([rows, more]), np.append(labels, held_out.labels_among(names))
        logits = np.concatenate([logits, examples.fit.head.logits(more)])
    whitening, means, _ = examples.fit.head.whitened
    suspects, likely = suspects_among(logits, labels), logits.argmax(1)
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


def suspects_among(logits: Floats, labels: NDArray[np.int64]) -> list[int]:
    """Return the indices of the photos for which another class is far likelier, the worst first."""
    at, classes = np.arange(len(labels)), logits.shape[1]
    if classes < 2 or not 0 < (spread := float(logits.std())) < np.inf:
        return []

    def loss(log_factor: float) -> float:
        own = softmax(logits.astype(float) / spread / math.exp(log_factor), 1)[at, labels]
        return -np.log(
            (1 - _ASSUMED_SHARE) * own + _ASSUMED_SHARE * (1 - own) / (classes - 1)
        ).mean()

    temperature = spread * math.exp(minimize_scalar(loss, bounds=(-4, 3), method="bounded").x)
    margins = (logits.max(1) - logits[at, labels]) / temperature
    is_suspect = (margins > math.log(_LEAST_ODDS)) & (np.bincount(labels) >= _FEWEST_TO_JUDGE)[
        labels
    ]
    return [one for one in np.argsort(-margins, kind="stable").tolist() if is_suspect[one]]
