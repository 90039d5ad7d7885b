"""Finds the threshold that automates the most answers while few enough of them are wrong.

It tests thresholds in a fixed order, each with an exact binomial bound, and stops at the first that
fails (Angelopoulos et al. 2021, "Learn then Test"). A burst is one trial, and its error is the
wrong share of its automatic answers.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from recil.errors import name_some
from recil.runs.answers import SCORE_DIGITS, Answer
from recil.runs.error_threshold import USUAL_TARGETS, ErrorThreshold, Outcome

Floats = NDArray[np.float64]

_CONFIDENCE = 0.95
_FACTORS = np.geomspace(1.05, 1e4, 190)  # by which the photos might grow
_LEAST_SHARE = 0.2  # of the bursts, in a forecast: a few sure answers may be right by luck
_LIMITS = (0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 30, 50)


class Thresholds(NamedTuple):
    """Each score, from the highest down, with the counts of the answers that reach it."""

    scores: Floats
    bursts: Floats
    wrong: Floats  # in bursts
    expected_wrong: Floats  # by the scores alone
    answers: Floats
    wrong_answers: Floats

    @classmethod
    def of(cls, answers: Sequence[Answer]) -> "Thresholds":
        by_burst: dict[int, Floats] = {}
        totals, mistakes, rows = np.zeros(2), 0, {}
        named = sorted((one for one in answers if not one.is_unknown), key=lambda one: -one.score)
        for count, one in enumerate(named, 1):
            # A burst's sums of errors, of expected errors and of answers.
            before = by_burst.get(one.burst, np.zeros(3))
            after = by_burst[one.burst] = before + np.array([not one.is_right, 1 - one.score, 1])
            totals += after[:2] / after[2] - before[:2] / max(1, before[2])
            mistakes += not one.is_right
            rows[round(one.score, SCORE_DIGITS)] = (
                len(by_burst),
                *totals.clip(min=0),
                count,
                mistakes,
            )
        return cls(np.array([*rows]), *np.array([*rows.values()]).reshape(-1, 5).T)

    def lowest_for(self, max_error: float) -> float | None:
        """Return the lowest score that keeps the error under `max_error` percent, if any does."""
        if not len(self.scores):
            return None
        start = int(_start(self.expected_wrong, self.bursts, max_error))
        fails = error_bound(self.wrong[start:], self.bursts[start:]) > max_error
        # One long burst of mistakes counts once above, but must not hide behind that.
        fails |= 100 * self.wrong_answers[start:] > max_error * self.answers[start:]
        passed = int(fails.argmax()) if fails.any() else len(fails)
        if not passed:
            return None
        # Scores are compared before they are rounded.
        return float(self.scores[start + passed - 1]) - 10**-SCORE_DIGITS / 2

    def least_error(self, above: float) -> float | None:
        return next((one for one in _LIMITS if one > above and self.lowest_for(one)), None)

    def growth_for(self, max_error: float) -> float | None:
        """Return how many times these photos it would take, if they went on as they are."""
        broad = np.flatnonzero(self.bursts >= _LEAST_SHARE * self.bursts.max(initial=0))
        if not len(some := broad[:: -1 - len(broad) // 100]):
            return None
        expected, wrong, bursts = (
            np.outer(_FACTORS, one[some]) for one in (self.expected_wrong, self.wrong, self.bursts)
        )
        starts = np.arange(len(_FACTORS)), _start(expected, bursts, max_error)
        passes = error_bound(wrong[starts], bursts[starts]) <= max_error
        return float(_FACTORS[passes.argmax()]) if passes.any() else None


def _start(expected_wrong: Floats, bursts: Floats, max_error: float) -> NDArray[np.intp]:
    """Return the test that is likeliest to pass. It must be chosen without the truth."""
    is_too_small = bursts < math.log(1 - _CONFIDENCE) / math.log(1 - max_error / 100)
    return (error_bound(expected_wrong, bursts) + 100 * is_too_small).argmin(-1)


def error_bound(wrong: Floats, trials: Floats) -> Floats:
    """Return the upper confidence bound of an error rate in percent (Clopper and Pearson 1934)."""
    return 100 * betaincinv(wrong + 1, np.maximum(trials - wrong, 1e-9), _CONFIDENCE)


def fit_promise(
    items: Sequence[Answer], photos: Sequence[Answer], max_error: float, doubt: str | None
) -> ErrorThreshold:
    """Fit both thresholds. The answers for `items` are for several views where there are any."""
    single, several = Thresholds.of(photos), Thresholds.of([one for one in items if one.views > 1])
    lowest = single.lowest_for(max_error)
    promise = ErrorThreshold(
        max_error=max_error,
        min_score=lowest,
        min_score_together=several.lowest_for(max_error) or lowest,
        photos=len(items),
        bursts=len({one.burst for one in items}),
        doubt=doubt,
    )
    promise.automated = outcome_of(items, promise).automated
    if not promise.is_kept:
        thresholds = Thresholds.of(items)
        promise.least_error = thresholds.least_error(above=max_error)
        if growth := thresholds.growth_for(max_error):
            promise.more_photos = int(float(f"{math.ceil((growth - 1) * len(items)):.2g}"))
    return promise


def fit_error_thresholds(
    items: Sequence[Answer], photos: Sequence[Answer], max_error: float | None, doubt: str | None
) -> list[ErrorThreshold]:
    """Return the promise for `max_error`, or else those for the usual targets."""
    targets = [max_error] if max_error else USUAL_TARGETS
    return [fit_promise(items, photos, target, doubt) for target in targets]


def outcome_of(answers: Sequence[Answer], promise: ErrorThreshold | None = None) -> Outcome:
    """Return what becomes of the answers under a promise's thresholds, or under none."""
    sure = (one for one in answers if not promise or promise.is_sure(one.score, one.views))
    hits = [one.is_right for one in sure if not one.is_unknown]
    return Outcome(
        automated=100 * len(hits) / len(answers), wrong=100 * hits.count(False) / max(1, len(hits))
    )


def why_not_certified(shares_sessions: bool, lacking_classes: Sequence[str]) -> str | None:
    if shares_sessions:
        return "some of them are from the training's sessions"
    if lacking_classes:
        return f"no photo from another session shows {name_some(lacking_classes, 3)}"
    return None
