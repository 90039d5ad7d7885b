"""Finds the photos that probably lie in the wrong class.

Each photo is scored by the fit to all other photos, which include its near-duplicates. A series of
near-duplicates that was misfiled as a whole passes that test. It shows only in the
cross-validation, which leaves the series out together, and has a stricter threshold.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from recil.classifier.features import labels_of
from recil.classifier.fit import TrainingExamples, logits_left_out
from recil.classifier.held_out import Outcomes, leads_over
from recil.data.folds import NEVER_HELD_OUT
from recil.data.layout import as_text
from recil.data.photo import Photo
from recil.inference.calibration import fit_temperature
from recil.models.rows import ComputedRows, Floats, Integers, Rows, in_chunks, sample_of_rows
from recil.runs.results import Misfile

# Another class must be this many times as likely. docs/measurements.md has the trial.
_MIN_ODDS = 25
_MIN_ODDS_BY_FOLD = 50
_ASSUMED_MISFILED_SHARE = 0.03
_MIN_PHOTOS_IN_CLASS = 4
_NEAREST_PHOTOS = 3
_UNTESTED = -1  # as a label
# Every task's record holds the list. `explain` draws its first photos beside their nearest ones.
_MOST_LISTED = 500
_MOST_WITH_NEAREST = 100


class Misfiles(NamedTuple):
    photos: list[Misfile]  # the likeliest first
    accuracy_by_class: dict[str, float]  # in percent, with one training photo left out at a time


class Rivals(NamedTuple):
    """Each photo's best class, and the log odds of that against the class it is filed under."""

    labels: Integers
    log_odds: Floats


def find_misfiles(
    examples: TrainingExamples,
    photos: Sequence[Photo],
    classes: Sequence[str],
    *,
    validation_features: Floats,
    by_fold: Rivals | None,
) -> Misfiles:
    """Check the training photos, and any validation photos, with the first network.

    Args:
        photos: Those of the `examples`, followed by those of the `validation_features`.
        by_fold: The result of `rivals_by_fold`, if the photos are cross-validated.
    """
    if examples.features.shape[1] > 1:  # a photo's other views would vouch for it
        examples = replace(examples, features=examples.features[:, :1])
    whitening, means = examples.head
    labels = labels_of(photos, classes)

    validation_logits = ComputedRows(
        len(validation_features),
        lambda rows: means.opinion(whitening(validation_features[rows])).logits,
    )
    left_out = rivals_left_out(
        _stacked(logits_left_out(examples), validation_logits), labels, by_fold
    )
    is_right = left_out.labels[: len(examples.labels)] == examples.labels
    accuracies = 100 * np.bincount(examples.labels, is_right) / np.bincount(examples.labels)

    features = _stacked(examples.plain_features, validation_features)
    whitened = ComputedRows(len(features), lambda rows: whitening(features[rows]))
    suspects = likely_classes(left_out, by_fold, labels)
    misfiles = _describe(suspects, photos, classes, labels, whitened)
    return Misfiles(misfiles, dict(zip(classes, accuracies.tolist(), strict=True)))


def rivals_left_out(logits: Rows, labels: Integers, by_fold: Rivals | None = None) -> Rivals:
    """Return the rivals by each photo's logits under the fit to all other photos.

    A photo that has been recognised without its whole fold needs no further test.
    """
    rivals = Rivals(labels.copy(), np.zeros(len(labels)))
    doubted = np.flatnonzero(by_fold.labels != labels) if by_fold else np.arange(len(labels))
    for chunk in in_chunks(len(doubted)):
        rows = doubted[chunk]
        chunk_logits = logits[rows]
        rivals.labels[rows] = chunk_logits.argmax(1)
        rivals.log_odds[rows] = leads_over(labels[rows], chunk_logits)
    return _calibrated(rivals, logits, labels, _temperature_despite_misfiles)


def rivals_by_fold(outcomes: Outcomes, logits: Rows, labels: Integers, folds: Integers) -> Rivals:
    """Return the rivals of all photos, from the cross-validation of those that have a fold."""
    has_fold = folds != NEVER_HELD_OUT
    found = Rivals(outcomes.best_labels, outcomes.leads)
    found = _calibrated(found, logits, labels[has_fold], fit_temperature)
    rivals = Rivals(np.full_like(labels, _UNTESTED), np.zeros(len(labels)))
    rivals.labels[has_fold] = found.labels
    rivals.log_odds[has_fold] = found.log_odds
    return rivals


def _calibrated(
    rivals: Rivals,
    logits: Rows,
    labels: Integers,
    temperature_of: Callable[[Floats, Integers], float],
) -> Rivals:
    if not rivals.log_odds.any():
        return rivals
    sample = sample_of_rows(len(labels), 1 + labels.max())
    temperature = temperature_of(logits[sample], labels[sample])
    return rivals._replace(log_odds=rivals.log_odds / temperature)


def likely_classes(left_out: Rivals, by_fold: Rivals | None, labels: Integers) -> dict[int, int]:
    """Map the index of each suspect photo, the worst first, to the label of its likely class."""
    tests = [(left_out, _MIN_ODDS)]
    if by_fold:
        tests.append((by_fold, _MIN_ODDS_BY_FOLD))

    is_in_large_class = np.bincount(labels)[labels] >= _MIN_PHOTOS_IN_CLASS
    suspects: dict[int, int] = {}
    for rivals, min_odds in tests:
        is_suspect = is_in_large_class & (rivals.log_odds > math.log(min_odds))
        worst_first = np.argsort(-rivals.log_odds, kind="stable")
        for index in worst_first[is_suspect[worst_first]].tolist():
            suspects.setdefault(index, int(rivals.labels[index]))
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


def _stacked(upper: Rows, lower: Rows) -> Rows:
    """Return one matrix on top of another. Its rows must be asked for in rising order."""

    def compute(rows: Integers) -> Floats:
        is_upper = rows < len(upper)
        return np.concatenate([upper[rows[is_upper]], lower[rows[~is_upper] - len(upper)]])

    return ComputedRows(len(upper) + len(lower), compute)


def _describe(
    suspects: Mapping[int, int],
    photos: Sequence[Photo],
    classes: Sequence[str],
    labels: Integers,
    whitened: Rows,
) -> list[Misfile]:
    """Name each suspect, with the most similar photos of its class and of its likely class."""
    is_trusted = ~np.isin(np.arange(len(photos)), list(suspects))

    @cache
    def trusted_members(label: int) -> tuple[Integers, Floats]:
        members = np.flatnonzero(is_trusted & (labels == label))
        rows = whitened[members]
        return members, rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)

    def nearest_files(suspect_row: Floats, label: int) -> list[str]:
        members, directions = trusted_members(label)
        order = np.argsort(-directions @ suspect_row, kind="stable")
        return [as_text(photos[index].file) for index in members[order[:_NEAREST_PHOTOS]]]

    misfiles: list[Misfile] = []
    for suspect, likely_label in islice(suspects.items(), _MOST_LISTED):
        nearest = {}
        if len(misfiles) < _MOST_WITH_NEAREST:
            (row,) = whitened[np.array([suspect])]
            both_labels = (int(labels[suspect]), likely_label)
            nearest = {classes[label]: nearest_files(row, label) for label in both_labels}
        misfile = Misfile(
            file=as_text(photos[suspect].file),
            class_name=photos[suspect].class_name,
            likely_class=classes[likely_label],
            nearest=nearest,
        )
        misfiles.append(misfile)
    return misfiles
