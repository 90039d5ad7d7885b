"""Finds the threshold that automates the most answers while few enough of them are wrong.

It tests thresholds in a fixed order, each with an exact binomial bound, and stops at the first that
fails (Angelopoulos et al. 2021, "Learn then Test").

Every photo is an answer, but the near-duplicates of a burst are right or wrong together. So the
trials are Kish's effective sample size, which is less than the bursts if those differ in length.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from recil.errors import list_some
from recil.runs.answers import SCORE_DIGITS, Answer
from recil.runs.error_threshold import Automation, ErrorThreshold

Floats = NDArray[np.float64]

_CONFIDENCE = 0.95
_ROUND_LIMITS_PERCENT = (0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 30, 50)
# A forecast of the photos that a limit needs tries these multiples of the present ones.
_GROWTH_FACTORS = np.geomspace(1.05, 1e4, 190)
_MOST_FORECAST_THRESHOLDS = 100
_LEAST_FORECAST_SHARE = 0.2  # of the trials, since a few sure answers may be right by luck


class RiskCurve(NamedTuple):
    """Each score as a threshold, the highest first, with counts of the answers that reach it."""

    scores: Floats
    trials: Floats
    wrong_trials: Floats
    expected_wrong_trials: Floats  # as the scores alone predict it
    answers: Floats
    wrong_answers: Floats

    @classmethod
    def of(cls, answers: Sequence[Answer]) -> Self:
        """Return the curve of all the answers that are not `unknown`."""
        named = [answer for answer in answers if not answer.is_unknown]
        named.sort(key=lambda answer: -answer.score)

        lengths: Counter[int] = Counter()  # of each burst, so far
        mistakes: Counter[int] = Counter()
        squared_lengths = 0
        wrong_answers = 0
        wrong_bursts = 0.0  # the sum of each burst's wrong share
        expected_wrong = 0.0
        counts_by_score = {}  # of the answers with one score, the last has the full counts
        for answer_count, answer in enumerate(named, 1):
            burst = answer.burst
            wrong_bursts -= mistakes[burst] / max(1, lengths[burst])
            squared_lengths += 2 * lengths[burst] + 1
            lengths[burst] += 1
            mistakes[burst] += not answer.is_right
            wrong_bursts += mistakes[burst] / lengths[burst]
            wrong_answers += not answer.is_right
            expected_wrong += 1 - answer.score

            trials = answer_count**2 / squared_lengths
            # Long bursts that happen to be right must not hide the short ones that are wrong.
            error = max(wrong_answers / answer_count, wrong_bursts / len(lengths))
            expected_error = expected_wrong / answer_count
            score = round(answer.score, SCORE_DIGITS)
            counts_by_score[score] = (
                trials,
                trials * error,
                trials * expected_error,
                answer_count,
                wrong_answers,
            )

        scores = np.array(list(counts_by_score))
        columns = np.array(list(counts_by_score.values())).reshape(-1, 5).T
        return cls(scores, *columns)

    def lowest_score_for(self, max_error: float) -> float | None:
        """Return the lowest threshold that keeps the error within `max_error` percent, if any."""
        if not len(self.scores):
            return None
        first = int(_likeliest_to_pass(self.expected_wrong_trials, self.trials, max_error))
        fails = error_bound(self.wrong_trials[first:], self.trials[first:]) > max_error
        passed = int(fails.argmax()) if fails.any() else len(fails)
        if not passed:
            return None
        # The model compares unrounded scores, which may lie just below the rounded one.
        return float(self.scores[first + passed - 1]) - 10**-SCORE_DIGITS / 2

    def next_possible_limit(self, above: float) -> float | None:
        """Return the lowest round limit, in percent, for which there is a threshold."""
        for limit in _ROUND_LIMITS_PERCENT:
            if limit > above and self.lowest_score_for(limit):
                return limit
        return None

    def growth_for(self, max_error: float) -> float | None:
        """Return how many times as many photos like these would give a threshold, if any would."""
        has_enough_trials = self.trials >= _LEAST_FORECAST_SHARE * self.trials.max(initial=0)
        candidates = np.flatnonzero(has_enough_trials)
        if not len(candidates):
            return None
        step = 1 + len(candidates) // _MOST_FORECAST_THRESHOLDS
        candidates = candidates[::-step]

        # These have a row for each factor, and a column for each candidate.
        trials = np.outer(_GROWTH_FACTORS, self.trials[candidates])
        wrong = np.outer(_GROWTH_FACTORS, self.wrong_trials[candidates])
        expected_wrong = np.outer(_GROWTH_FACTORS, self.expected_wrong_trials[candidates])

        rows = np.arange(len(_GROWTH_FACTORS))
        columns = _likeliest_to_pass(expected_wrong, trials, max_error)
        passes = error_bound(wrong[rows, columns], trials[rows, columns]) <= max_error
        return float(_GROWTH_FACTORS[passes.argmax()]) if passes.any() else None


def _likeliest_to_pass(
    expected_wrong: Floats, trials: Floats, max_error: float
) -> NDArray[np.intp]:
    """Return the index of the threshold to test first, which must be chosen without the labels."""
    # With fewer trials than this, a test fails even if there is no mistake.
    fewest_trials = math.log(1 - _CONFIDENCE) / math.log(1 - max_error / 100)
    penalty = np.where(trials < fewest_trials, 100, 0)
    return (error_bound(expected_wrong, trials) + penalty).argmin(-1)


def error_bound(wrong: Floats, trials: Floats) -> Floats:
    """Return the upper confidence bound of an error rate in percent (Clopper and Pearson 1934)."""
    return 100 * betaincinv(wrong + 1, np.maximum(trials - wrong, 1e-9), _CONFIDENCE)


def fit_error_threshold(
    items: Sequence[Answer],
    photos: Sequence[Answer],
    max_error: float,
    doubt: str | None,
    manual_classes: Collection[str] = (),
    earlier: ErrorThreshold | None = None,
) -> ErrorThreshold:
    """Fit the threshold for single photos, and the one for several views of a part.

    Neither stands in for the other. A mean over views can be sure of what no single photo is.

    Args:
        items: One answer for each item, from all its views together.
        photos: One answer for each photo of those items.
        max_error: The limit on wrong answers, in percent of the automatic ones.
        doubt: Why these photos cannot certify a threshold, or None if they can.
        manual_classes: Those that are never answered automatically.
        earlier: An earlier model's threshold for this limit. It carries over as an estimate if the
            test fails, or if it was certified and these photos cannot certify another. Classes
            that would break it on these photos become manual.
    """
    with_several_views = [item for item in items if item.views > 1]
    min_score = RiskCurve.of(_refusing(manual_classes, photos)).lowest_score_for(max_error)
    together = RiskCurve.of(_refusing(manual_classes, with_several_views))
    min_score_together = together.lowest_score_for(max_error)

    manual = list(manual_classes)
    has_failed = min_score is None and min_score_together is None
    if earlier and (has_failed or (doubt and earlier.is_certified)):
        min_score = earlier.min_score
        min_score_together = earlier.min_score_together
        for answers in (photos, with_several_views):
            manual += _classes_over_the_limit(_refusing(manual, answers), earlier)
        doubt = doubt or "too few of their automatic answers are right to prove it"

    threshold = ErrorThreshold(
        max_error=max_error,
        min_score=min_score,
        min_score_together=min_score_together,
        manual_classes=manual,
        photos=len(items),
        bursts=len({item.burst for item in items}),
        longest_burst=max(Counter(photo.burst for photo in photos).values(), default=1),
        doubt=doubt,
    )
    threshold.automated = automation_of(items, threshold).automated

    if not threshold.meets_target:
        curve = RiskCurve.of(items)
        threshold.least_error = curve.next_possible_limit(above=max_error)
        if growth := curve.growth_for(max_error):
            missing_photos = math.ceil((growth - 1) * len(items))
            threshold.more_photos = int(float(f"{missing_photos:.2g}"))  # two significant digits
    return threshold


def _classes_over_the_limit(answers: Sequence[Answer], threshold: ErrorThreshold) -> list[str]:
    """Return the fewest classes, the worst first, without which the answers keep the limit."""
    excess: dict[str, float] = defaultdict(float)  # of wrong answers over the allowed ones
    for answer in answers:
        if not answer.is_unknown and threshold.is_sure(answer.score, answer.views):
            excess[answer.answer] += 100 * (not answer.is_right) - threshold.max_error

    classes = []
    while sum(excess.values()) > 0:
        classes.append(max(excess, key=lambda name: excess[name]))
        del excess[classes[-1]]
    return classes


def _refusing(classes: Collection[str], answers: Sequence[Answer]) -> list[Answer]:
    """Return the answers, with those that name one of `classes` marked as refused."""
    refused = set(classes)
    return [
        answer._replace(is_unknown=True) if answer.answer in refused else answer
        for answer in answers
    ]


def automation_of(answers: Sequence[Answer], threshold: ErrorThreshold | None = None) -> Automation:
    """Return how many of the answers are automatic under a threshold, or under none."""
    automatic = [answer for answer in answers if not answer.is_unknown]
    if threshold:
        manual = set(threshold.manual_classes)
        automatic = [
            answer
            for answer in automatic
            if answer.answer not in manual and threshold.is_sure(answer.score, answer.views)
        ]
    mistakes = sum(not answer.is_right for answer in automatic)
    return Automation(
        automated=100 * len(automatic) / len(answers), wrong=100 * mistakes / max(1, len(automatic))
    )


def why_not_certified(shares_sessions: bool, lacking_classes: Sequence[str]) -> str | None:
    """Return a clause on why some photos cannot certify a threshold, or None if they can."""
    if shares_sessions:
        return "some of them are from the training's sessions"
    if lacking_classes:
        return f"no photo from another session shows {list_some(lacking_classes, 3)}"
    return None
