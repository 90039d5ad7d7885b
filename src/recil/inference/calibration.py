"""Fits a model's temperature, and the thresholds beyond which it leaves a photo to a person."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from recil import metric
from recil.data.inputs import Inputs
from recil.inference.candidate import Candidate
from recil.inference.risk_control import fit_error_threshold, why_not_certified
from recil.inference.scored_photos import Judgement, ModelOutputs
from recil.models.novelty import fit_threshold
from recil.models.rows import Floats, sample_of_rows
from recil.runs.answers import Answer
from recil.runs.error_threshold import ErrorThreshold


class ModelCalibration(NamedTuple):
    """All that turns a model's logits and novelty scores into answers, and its validated ones."""

    classes: Sequence[str]  # in the order of the logits
    temperature: float
    novelty_metrics: dict[str, float]  # empty if the model does not answer `unknown`
    validated: Judgement  # by item

    @property
    def novelty_threshold(self) -> float:
        return _novelty_threshold(self.novelty_metrics)

    def answers(self, outputs: ModelOutputs) -> list[Answer]:
        return outputs.judge(self.classes, self.temperature, self.novelty_threshold).answers


def calibrate(
    candidate: Candidate, classes: Sequence[str], refuse_known: float
) -> ModelCalibration:
    """Fit a model's temperature, and a novelty threshold that refuses `refuse_known` percent."""
    validated = candidate.validated
    labels = validated.scored.labels_among(classes)
    sample = sample_of_rows(len(labels), len(classes))
    temperature = fit_temperature(validated.logits[sample].astype(float), labels[sample])
    novelty_metrics = _novelty_metrics(candidate, classes, refuse_known)
    judgement = validated.by_item().judge(classes, temperature, _novelty_threshold(novelty_metrics))
    return ModelCalibration(classes, temperature, novelty_metrics, judgement)


def _novelty_threshold(novelty_metrics: Mapping[str, float]) -> float:
    return novelty_metrics.get(metric.UNKNOWN_THRESHOLD, np.inf)


def fit_temperature(logits: Floats, labels: NDArray[np.int64]) -> float:
    """Return the temperature T that maximises the likelihood of `labels` in softmax(logits / T).

    That is temperature scaling (Guo et al. 2017). A cosine head's logits lie within ±1, so their
    plain softmax would be nearly uniform for every photo.
    """
    centred = logits - logits.mean(1, keepdims=True)
    spread = float(centred.std())
    if not 0 < spread < np.inf:
        return 1
    # Count one extra photo as wrong: with no errors, the fit would push every top score to 1.
    mean_true_logit = centred[np.arange(len(labels)), labels].sum() / (len(labels) + 1)

    def cross_entropy(log_factor: float) -> float:
        temperature = spread * np.exp(log_factor)
        return logsumexp(centred / temperature, axis=1).mean() - mean_true_logit / temperature

    best = minimize_scalar(cross_entropy, bounds=(-6, 6), method="bounded")
    return spread * float(np.exp(best.x))


def _novelty_metrics(
    candidate: Candidate, classes: Sequence[str], refused_percent: float
) -> dict[str, float]:
    """Fit the threshold for `unknown`, which takes only known parts, and return its metrics."""
    validated = candidate.validated
    if validated.novelty is None:
        return {}

    known_novelty = _novelty_of_learned(candidate.for_threshold, classes)
    if known_novelty is not None:
        threshold = fit_threshold(known_novelty, refused_percent)
    else:
        known_novelty = validated.novelty
        threshold = fit_threshold(known_novelty, refused_percent)
        threshold = _allow_for_disturbances(threshold, validated, refused_percent)

    def percent_refused(novelty: Floats) -> float:
        return 100 * float(np.mean(novelty > threshold))

    metrics = {
        metric.UNKNOWN_THRESHOLD: threshold,
        metric.UNKNOWN_KNOWN_REFUSED: percent_refused(known_novelty),
    }
    if candidate.tested and candidate.tested.novelty is not None:
        metrics[metric.UNKNOWN_TEST_REFUSED] = percent_refused(candidate.tested.novelty)

    lookalikes = validated.novelty_if_unlearned
    if lookalikes is not None:
        is_tried = ~np.isnan(lookalikes)
        lookalikes = lookalikes[is_tried]
        labels = validated.scored.labels_among(classes)[is_tried]
        by_class = [percent_refused(lookalikes[labels == label]) for label in np.unique(labels)]
        metrics[metric.UNKNOWN_LOOKALIKES_REFUSED] = percent_refused(lookalikes)
        metrics[metric.UNKNOWN_LOOKALIKES_LOW] = min(by_class)
        metrics[metric.UNKNOWN_LOOKALIKES_HIGH] = max(by_class)
    return metrics


def _novelty_of_learned(outputs: ModelOutputs | None, classes: Sequence[str]) -> Floats | None:
    """Return the novelty scores of the photos of learned classes, or None if there are none."""
    if outputs is None or outputs.novelty is None:
        return None
    is_learned = outputs.scored.labels_among(classes) >= 0
    return outputs.novelty[is_learned] if is_learned.any() else None


def _allow_for_disturbances(
    threshold: float, validated: ModelOutputs, refused_percent: float
) -> float:
    """Raise a novelty threshold to accept the disturbed photos, which stand in for another day.

    Only an experiment has such photos, since the classifier learns to ignore the light.
    If it now refuses a share p of the unlearned look-alikes, it rises at most halfway to the score
    that refuses only p². So a model that refuses them all goes on doing that, and one that refuses
    few has little to lose.
    """
    if validated.novelty_if_disturbed is None:
        return threshold
    raised = max(threshold, fit_threshold(validated.novelty_if_disturbed, refused_percent))

    lookalikes = validated.novelty_if_unlearned
    if lookalikes is None:
        return raised
    refused_share = np.mean(lookalikes > threshold)
    too_high = float(np.quantile(lookalikes, 1 - refused_share**2))
    ceiling = max(threshold, (threshold + too_high) / 2)
    return min(raised, ceiling)


def fit_error_thresholds(
    candidate: Candidate,
    inputs: Inputs,
    calibration: ModelCalibration,
    limits: Sequence[float],
    manual_classes: Collection[str],
    earlier: ErrorThreshold | None,
) -> list[ErrorThreshold]:
    """Fit a threshold for each limit on the threshold photos, as `fit_error_threshold` does.

    Validation photos fill in for the classes that have none, but they cannot certify anything.
    They also fill in where threshold photos have been learned, which are mostly the hard ones.
    """
    if not limits:
        return []
    validated = candidate.validated
    held_out = candidate.for_threshold

    lacking_classes = set(calibration.classes)
    if held_out:
        lacking_classes -= {photo.class_name for photo in held_out.scored.photos}

    doubt: str | None = "they are the run's own, and not from another day"
    if held_out and inputs.threshold_photos:
        photos = inputs.threshold_photos
        doubt = why_not_certified(photos.shares_sessions, sorted(lacking_classes))
        if doubt:
            lacking_classes |= {
                photo.class_name for photo in photos.photos if photo.file in photos.seen
            }

    validated_items = calibration.validated.answers
    has_several_views = len(validated_items) < len(validated.scored.photos)
    item_answers = _fill_in(
        calibration.answers(held_out.by_item()) if held_out else [],
        validated_items,
        lacking_classes,
    )
    photo_answers = _fill_in(
        calibration.answers(held_out) if held_out else [],
        calibration.answers(validated) if has_several_views else validated_items,
        lacking_classes,
    )
    return [
        fit_error_threshold(item_answers, photo_answers, limit, doubt, manual_classes, earlier)
        for limit in limits
    ]


def _fill_in(
    answers: list[Answer], validation_answers: Sequence[Answer], classes: Collection[str]
) -> list[Answer]:
    """Add the validation answers for some classes, under burst numbers that are not yet in use."""
    last_burst = max((answer.burst for answer in answers), default=0)
    offset = 1 + last_burst - min(answer.burst for answer in validation_answers)
    return answers + [
        answer._replace(burst=offset + answer.burst)
        for answer in validation_answers
        if answer.truth in classes
    ]
