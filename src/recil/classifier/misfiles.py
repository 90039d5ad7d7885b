"""Finds the photos that probably lie in the wrong class.

Each photo is scored by the fit to all other photos, which include its near-duplicates. A series of
near-duplicates that was misfiled as a whole passes that test. It shows only in the
cross-validation, which leaves the series out together, and has a stricter threshold.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from recil.classifier.embedder import Embedder
from recil.classifier.fit import Integers, TrainingExamples, logits_left_out
from recil.data.layout import as_text
from recil.data.photo import Photo
from recil.inference.calibration import fit_temperature
from recil.inference.scored_photos import ScoredPhotos
from recil.models.discriminant import DiscriminantSolution, Floats
from recil.runs.results import Misfile

# Another class must be this many times as likely. docs/measurements.md has the trial.
_MIN_ODDS = 25
_MIN_ODDS_BY_FOLD = 50
_ASSUMED_MISFILED_SHARE = 0.03
_MIN_PHOTOS_IN_CLASS = 4
_NEAREST_PHOTOS = 3


class Misfiles(NamedTuple):
    photos: list[Misfile]  # the likeliest first
    accuracy_by_class: dict[str, float]  # in percent, with one training photo left out at a time


def find_misfiles(
    examples: TrainingExamples,
    photos: Sequence[Photo],
    classes: Sequence[str],
    *,
    embedder: Embedder,
    held_out: ScoredPhotos | None,
    logits_by_fold: Floats | None,
) -> Misfiles:
    """Check the training `photos`, and the validation photos if some are `held_out`.

    `logits_by_fold` are the training photos' cross-validated logits, if there are any.
    """
    if examples.features.shape[1] > 1:  # a photo's other views would vouch for it
        examples = replace(examples, features=examples.features[:, :1])
    head = examples.fit.head
    features = examples.plain_features
    labels = examples.labels
    logits = logits_left_out(examples)
    accuracies = 100 * np.bincount(labels, logits.argmax(1) == labels) / np.bincount(labels)

    if held_out and held_out.photos:
        held_out_features = embedder.plain_features(held_out.photos, held_out.rows)
        photos = [*photos, *held_out.photos]
        features = np.concatenate([features, held_out_features])
        labels = np.append(labels, held_out.labels_among(classes))
        logits = np.concatenate([logits, head.logits(held_out_features)])

    misfiles = []
    if suspects := likely_classes(logits, logits_by_fold, labels):
        misfiles = _describe(suspects, photos, classes, labels, _directions(features, head))
    return Misfiles(misfiles, dict(zip(classes, accuracies.tolist(), strict=True)))


def likely_classes(left_out: Floats, by_fold: Floats | None, labels: Integers) -> dict[int, int]:
    """Map the index of each suspect photo, the worst first, to the label of its likely class.

    Args:
        left_out: Each photo's logits under the fit to all other photos.
        by_fold: Each photo's logits under the fit to the other folds, or zeros if it has no fold.
        labels: The classes under which the photos are filed.
    """
    if left_out.shape[1] < 2 or not 0 < left_out.std() < np.inf:
        return {}
    tests = [(left_out / _temperature_despite_misfiles(left_out, labels), _MIN_ODDS)]
    if by_fold is not None and by_fold.any():
        has_fold = by_fold.any(1)
        temperature = fit_temperature(by_fold[has_fold], labels[has_fold])
        tests.append((by_fold / temperature, _MIN_ODDS_BY_FOLD))

    is_in_large_class = np.bincount(labels)[labels] >= _MIN_PHOTOS_IN_CLASS
    suspects: dict[int, int] = {}
    for logits, min_odds in tests:
        log_odds = logits.max(1) - logits[np.arange(len(labels)), labels]
        for index in np.argsort(-log_odds, kind="stable").tolist():
            if is_in_large_class[index] and log_odds[index] > math.log(min_odds):
                suspects.setdefault(index, int(logits[index].argmax()))
    return suspects


def _temperature_despite_misfiles(logits: Floats, labels: Integers) -> float:
    """Fit a temperature under label noise, so that a few misfiles flatten no probabilities."""
    photos, classes = logits.shape
    spread = float(logits.std())
    noise = _ASSUMED_MISFILED_SHARE

    def loss(log_factor: float) -> float:
        probabilities = softmax(logits.astype(float) / spread / math.exp(log_factor), 1)
        of_label = probabilities[np.arange(photos), labels]
        likelihoods = (1 - noise) * of_label + noise * (1 - of_label) / (classes - 1)
        return -np.log(likelihoods).mean()

    best = minimize_scalar(loss, bounds=(-4, 3), method="bounded")
    return spread * math.exp(best.x)


def _directions(features: Floats, head: DiscriminantSolution) -> Floats:
    """Return the features as unit vectors in the head's whitened space."""
    whitening, means, _ = head.whitened
    whitened = (features - means.mean(0)) @ whitening
    return whitened / np.linalg.norm(whitened, axis=1, keepdims=True).clip(min=1e-12)


def _describe(
    suspects: Mapping[int, int],
    photos: Sequence[Photo],
    classes: Sequence[str],
    labels: Integers,
    directions: Floats,
) -> list[Misfile]:
    """Name each suspect, with the most similar photos of its class and of its likely class."""
    is_trusted = ~np.isin(np.arange(len(photos)), list(suspects))

    def nearest_files(suspect: int, label: int) -> list[str]:
        members = np.flatnonzero(is_trusted & (labels == label))
        order = np.argsort(-directions[members] @ directions[suspect], kind="stable")
        nearest = members[order[:_NEAREST_PHOTOS]].tolist()
        return [as_text(photos[index].file) for index in nearest]

    misfiles = []
    for suspect, likely_label in suspects.items():
        both_labels = (labels[suspect], likely_label)
        misfile = Misfile(
            file=as_text(photos[suspect].file),
            class_name=photos[suspect].class_name,
            likely_class=classes[likely_label],
            nearest={classes[label]: nearest_files(suspect, label) for label in both_labels},
        )
        misfiles.append(misfile)
    return misfiles
