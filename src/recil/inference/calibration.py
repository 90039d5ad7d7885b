"""Fits a model's temperature, and the thresholds beyond which it leaves a photo to a person."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from recil import metric
from recil.data.inputs import Inputs
from recil.inference.candidate import Candidate
from recil.inference.risk_control import fit_promise, why_not_certified
from recil.inference.scored_photos import ModelOutputs
from recil.models.discriminant import Floats
from recil.models.novelty import fit_threshold
from recil.runs.answers import Answer
from recil.runs.error_threshold import ErrorThreshold


class Calibration(NamedTuple):
    classes: Sequence[str]  # in the order of the logits
    temperature: float
    novelty_metrics: dict[str, float]  # empty if the model does not answer `unknown`
    error_thresholds: list[ErrorThreshold]

    @property
    def novelty_threshold(self) -> float:
        return self.novelty_metrics.get(metric.UNKNOWN_THRESHOLD, np.inf)

    def answers(self, outputs: ModelOutputs) -> list[Answer]:
        return outputs.answers(self.classes, self.temperature, self.novelty_threshold)


def calibrate(
    candidate: Candidate, inputs: Inputs, classes: Sequence[str], trial_limits: Sequence[float]
) -> Calibration:
    """Fit all that turns logits into answers. `trial_limits` stand in for a missing --max-error."""
    settings = inputs.settings
    outputs = candidate.validated
    labels = outputs.scored.labels_among(classes)
    temperature = fit_temperature(outputs.logits.astype(float), labels)
    novelty_metrics = unknown_metrics(candidate, classes, settings.refuse_known)
    calibration = Calibration(classes, temperature, novelty_metrics, [])
    limits = [settings.error_target] if settings.error_target else trial_limits
    thresholds = _fit_error_thresholds(candidate, inputs, calibration, limits)
    return calibration._replace(error_thresholds=thresholds)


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
    right = centred[np.arange(len(labels)), labels].sum() / (len(labels) + 1)

    def loss(log_factor: float) -> float:
        temperature = spread * np.exp(log_factor)
        return logsumexp(centred / temperature, axis=1).mean() - right / temperature

    return spread * float(np.exp(minimize_scalar(loss, bounds=(-6, 6), method="bounded").x))


def unknown_metrics(
    candidate: Candidate, names: Sequence[str], refused_percent: float
) -> dict[str, float]:
    """Fit the threshold for unknown parts, with no photo of one, and return its metrics."""
    validated, others, tested = candidate.validated, candidate.for_threshold, candidate.tested
    if (known := validated.novelty) is None:
        return {}
    threshold = _for_another_day(fit_threshold(known, refused_percent), validated, refused_percent)
    if (
        others
        and others.novelty is not None
        and (is_learned := others.scored.labels_among(names) >= 0).any()
    ):
        threshold = fit_threshold(known := others.novelty[is_learned], refused_percent)

    def refused(scores: Floats) -> float:
        return 100 * float(np.mean(scores > threshold))

    metrics = {metric.UNKNOWN_THRESHOLD: threshold, metric.UNKNOWN_KNOWN_REFUSED: refused(known)}
    if tested and tested.novelty is not None:
        metrics[metric.UNKNOWN_TEST_REFUSED] = refused(tested.novelty)
    if (lookalikes := validated.novelty_if_unlearned) is not None:
        labels = validated.scored.labels_among(names)
        by_class = [refused(lookalikes[labels == label]) for label in np.unique(labels)]
        metrics[metric.UNKNOWN_LOOKALIKES_REFUSED] = refused(lookalikes)
        metrics[metric.UNKNOWN_LOOKALIKES_LOW] = min(by_class)
        metrics[metric.UNKNOWN_LOOKALIKES_HIGH] = max(by_class)
    return metrics


def _for_another_day(threshold: float, validated: ModelOutputs, refused_percent: float) -> float:
    """Raise the threshold to accept the disturbed photos, but at most halfway to look-alikes.

    That is the score above which the square of today's refused share of them lies. So a model that
    keeps them all out goes on doing that, and one that keeps few out has little to lose.
    """
    if validated.novelty_if_disturbed is None:
        return threshold
    raised = max(threshold, fit_threshold(validated.novelty_if_disturbed, refused_percent))
    if (lookalikes := validated.novelty_if_unlearned) is None:
        return raised
    most = float(np.quantile(lookalikes, 1 - np.mean(lookalikes > threshold) ** 2))
    return min(raised, max(threshold, (threshold + most) / 2))


def _fit_error_thresholds(
    candidate: Candidate, inputs: Inputs, calibration: Calibration, limits: Sequence[float]
) -> list[ErrorThreshold]:
    """Fit the promises on the threshold photos. Validation photos fill in for missing classes."""
    if not limits:
        return []
    validated = candidate.validated
    others = candidate.for_threshold
    names = calibration.classes
    answers = calibration.answers
    lacking = {*names} - {one.class_name for one in others.scored.photos} if others else {*names}

    def pooled(unit: Callable[[ModelOutputs], ModelOutputs]) -> list[Answer]:
        own = answers(unit(others)) if others else []
        filling = [one for one in answers(unit(validated)) if one.truth in lacking]
        after = 1 + max((one.burst for one in own), default=0) - min(validated.scored.bursts)
        return own + [one._replace(burst=after + one.burst) for one in filling]

    doubt: str | None = "they are the run's own, and not from another day"
    if others and inputs.threshold_photos:
        doubt = why_not_certified(inputs.threshold_photos.shares_sessions, sorted(lacking))
    items, photos = pooled(ModelOutputs.by_item), pooled(lambda outputs: outputs)
    return [fit_promise(items, photos, limit, doubt) for limit in limits]
