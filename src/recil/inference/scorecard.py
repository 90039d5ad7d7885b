"""Holds the findings of `recil evaluate`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import mannwhitneyu

from recil.inference.risk_control import fit_error_thresholds, outcome_of
from recil.inference.scoring import Scored
from recil.models.novelty import fit_threshold
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer, accuracy_by_class, accuracy_of, accuracy_of_hits, worst_first
from recil.runs.error_threshold import ErrorThreshold, Outcome, describe_error_thresholds

PAGE = "evaluation.html"
_TOP = 5
_REFUSED_PERCENTS = (0, 5, 10, 20, 30, 50)


class Refusal(NamedTuple):
    """What refusing the photos that score below `min_score` does. Shares are in percent."""

    min_score: float
    refused: float  # of the photos of learned classes
    accuracy: Accuracy  # on the rest of those
    unknown_refused: float | None  # of the photos of unlearned classes, if there are any


@dataclass(frozen=True)
class Scorecard:
    """A model's results on labelled photos, and the folder that holds their page and tables."""

    title: str
    folder: Path
    scored: Sequence[Scored]
    min_score: float
    threshold: float | None  # of the novelty score, if the model has one
    untested_classes: Sequence[str]  # learned, but without a photo here
    seen: Mapping[str, str]  # file -> the same photo in training, or in its session
    warnings: Sequence[str]
    promised_error: float | None = None  # the model's own limit on wrong answers, in percent
    max_error: float | None = None  # the limit to fit a threshold for
    doubt: str | None = None  # why these photos cannot certify one

    @property
    def page(self) -> Path:
        """The path of the HTML page."""
        return self.folder / PAGE

    @cached_property
    def answers(self) -> list[Answer]:
        """The answer for each photo of a learned class."""
        return [one.answer for one in self.scored if one.rank]

    @cached_property
    def unknown_answers(self) -> list[Answer]:
        """The answer for each photo of a class that the model has not learned."""
        return [one.answer for one in self.scored if not one.rank]

    @cached_property
    def top1(self) -> Accuracy:
        """The accuracy on the learned classes, before any refusal."""
        return accuracy_of(self.answers)

    @property
    def accuracy(self) -> float:
        return self.top1.accuracy

    @property
    def photos(self) -> int:
        return self.top1.photos

    @property
    def interval(self) -> tuple[float, float]:
        return self.top1.interval

    @cached_property
    def top5(self) -> Accuracy:
        """How often the true class is among the five best."""
        hits = [one.rank <= _TOP for one in self.scored if one.rank]
        return accuracy_of_hits(hits, [one.burst for one in self.answers])

    @cached_property
    def classes(self) -> dict[str, Accuracy]:
        """The accuracy on each learned class that has photos here, the worst first."""
        return worst_first(accuracy_by_class(self.answers))

    @cached_property
    def confusions(self) -> Counter[tuple[str, str]]:
        """How often each class was given each wrong answer."""
        return Counter((one.truth, one.answer) for one in self.answers if not one.is_right)

    @property
    def unknown_refused(self) -> float | None:
        """The percentage of the unlearned classes' photos that is refused, if there are any."""
        return self._percent_refused([one for one in self.scored if not one.rank])

    @property
    def known_refused(self) -> float:
        return self._percent_refused([one for one in self.scored if one.rank]) or 0

    @cached_property
    def auroc(self) -> float | None:
        """How often an unlearned class's photo is more novel than a learned one's, in percent."""
        if self.threshold is None or not self.unknown_answers:
            return None
        unknown = [one.novelty for one in self.scored if not one.rank]
        wins = mannwhitneyu(unknown, [one.novelty for one in self.scored if one.rank]).statistic
        return 100 * float(wins) / len(unknown) / len(self.answers)

    def threshold_for(self, refused_percent: float) -> float:
        """Return the threshold that refuses this share of the learned classes' photos."""
        return fit_threshold([one.novelty or 0 for one in self._new if one.rank], refused_percent)

    @property
    def is_mostly_new(self) -> bool:
        return 2 * len(self.seen) <= len(self.answers)

    @cached_property
    def _new(self) -> Sequence[Scored]:
        """The photos to fit a threshold on: those that the model has not seen, if there are any."""
        new = [one for one in self.scored if one.answer.file not in self.seen]
        return new if any(one.rank for one in new) else self.scored

    def _refusing(self, one: Scored) -> Answer:
        """Return the answer under this scorecard's threshold for unknown parts."""
        is_unknown = self.threshold is not None and np.float32(one.novelty) > np.float32(
            self.threshold
        )
        return one.answer._replace(is_unknown=bool(is_unknown))

    def refuses(self, one: Scored) -> bool:
        return self._refusing(one).is_unknown or one.answer.score < self.min_score

    @cached_property
    def all_answers(self) -> list[Answer]:
        """The answer for each photo. One for an unlearned class is wrong unless it is unknown."""
        return [*map(self._refusing, self._new)]

    @cached_property
    def promises(self) -> list[ErrorThreshold]:
        """What these photos allow for `max_error`, or else for the usual targets."""
        views = [self._refusing(view) for one in self._new for view in one.views or [one]]
        return fit_error_thresholds(self.all_answers, views, self.max_error, self.doubt)

    @cached_property
    def outcome(self) -> Outcome:
        """What the model does with these photos under the thresholds that it has now."""
        answers = [
            one.answer._replace(
                is_unknown=one.answer.is_unknown
                or one.is_unsure
                or one.answer.score < self.min_score
            )
            for one in self.scored
        ]
        return outcome_of(answers)

    @property
    def automation(self) -> list[str]:
        """The sentences on the share of photos that needs no person."""
        outcome = self.outcome.in_words(self.promised_error or 100)
        now = f"As the model was before this command, {outcome}."
        return [now, *describe_error_thresholds(self.promises)] if self.is_mostly_new else [now]

    def _percent_refused(self, scored: Sequence[Scored]) -> float | None:
        return 100 * sum(map(self.refuses, scored)) / len(scored) if scored else None

    @cached_property
    def refusals(self) -> list[Refusal]:
        """The effect of a few thresholds, which refuse a rising share of the photos."""
        scores = [one.score for one in self.answers]
        # Rounded down as they are shown, so that `predict --min-score` does what a row says.
        thresholds = np.floor(1000 * np.percentile(scores, _REFUSED_PERCENTS[1:])) / 1000
        return [
            Refusal(
                threshold,
                _percent_below(self.answers, threshold) or 0,
                accuracy_of([one for one in self.answers if one.score >= threshold]),
                _percent_below(self.unknown_answers, threshold),
            )
            for threshold in sorted({0.0, *thresholds.tolist()})
        ]

    @property
    def headline(self) -> str:
        text = f"The model is right on {self.top1.in_words()}"
        if self.seen:
            return f"{text}. That is too high: it has seen {len(self.seen):,} of them before."
        return f"{text}."

    def as_record(self) -> dict[str, Any]:
        """Return what `--format json` prints."""
        return {
            **self.top1.model_dump(mode="json"),
            "top5": self.top5.model_dump(mode="json"),
            "classes": {name: one.model_dump(mode="json") for name, one in self.classes.items()},
            "refused": self.known_refused,
            "unknown": {
                "photos": len(self.unknown_answers),
                "refused": self.unknown_refused,
                "auroc": self.auroc,
            },
            "threshold": self.threshold,
            **self.outcome.model_dump(),
            "promises": [
                one.model_dump(exclude={"tested"}) | {"certified": one.is_certified}
                for one in self.promises
            ],
            "untested_classes": list(self.untested_classes),
            "seen": dict(self.seen),
            "page": str(self.page),
        }


def _percent_below(answers: Sequence[Answer], min_score: float) -> float | None:
    return 100 * sum(one.score < min_score for one in answers) / len(answers) if answers else None
