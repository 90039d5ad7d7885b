"""Fits the thresholds beyond which a task's model leaves a photo to a person."""

from collections.abc import Callable, Sequence

import numpy as np

from recil import metric
from recil.experiment.candidate import Candidate
from recil.experiment.inputs import Inputs
from recil.experiment.scored_photos import ModelOutputs
from recil.models.discriminant import Floats
from recil.models.novelty import fit_threshold
from recil.runs.answers import Answer
from recil.runs.promise import Promise
from recil.runs.risk_control import fit_promises, why_not_certified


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


def promises_of(
    candidate: Candidate,
    inputs: Inputs,
    names: Sequence[str],
    answers: Callable[[ModelOutputs], list[Answer]],
) -> list[Promise]:
    """Fit the promises on the threshold photos. Validation photos fill in for missing classes."""
    settings, validated, others = inputs.settings, candidate.validated, candidate.for_threshold
    if not (settings.error_target or settings.validation == "cross"):
        return []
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
    return fit_promises(items, photos, settings.error_target, doubt)
