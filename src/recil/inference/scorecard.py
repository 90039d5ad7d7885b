"""The result of `recil evaluate`: a model's answers on labelled photos, and their statistics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import mannwhitneyu

from recil.inference.risk_control import automation_of, fit_error_threshold
from recil.inference.scoring import ScoredAnswer
from recil.models.novelty import fit_threshold
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer, accuracy_by_class, accuracy_of, accuracy_of_hits, worst_first
from recil.runs.error_threshold import (
    USUAL_ERROR_LIMITS,
    Automation,
    ErrorThreshold,
    describe_error_thresholds,
)

PAGE = "evaluation.html"

_REFUSED_PERCENTILES = (5, 10, 20, 30, 50)


class MinScoreEffect(NamedTuple):
    """What refusing the photos that score below `min_score` does.

    Attributes:
        min_score: The threshold, from 0 to 1.
        refused: The percentage of the learned classes' photos that is refused.
        accuracy: The accuracy on the rest of those.
        unknown_refused: The percentage of the unlearned classes' photos that is refused, if there
            are any.
    """

    min_score: float
    refused: float
    accuracy: Accuracy
    unknown_refused: float | None


@dataclass(frozen=True)
class Scorecard:
    """A model's results on labelled photos. All shares and accuracies are in percent.

    The main figures are `accuracy` with its `interval`, `classes` and `confusions`. They cover the
    classes that the model has learned. Several views of one item count as one photo.

    Attributes:
        title: The names of the model and of the photos.
        folder: The folder that holds the page and the CSV tables.
        scored: The answer for each photo, with the rank of its true class.
        min_score: The score below which a photo is refused, from 0 to 1.
        threshold: The novelty score above which a photo is `unknown`, if the model has one.
        untested_classes: The learned classes that have no photo here.
        seen: For each file that the model has seen before, the same photo in the run's data.
        warnings: Reasons to doubt the figures.
        promised_error: The model's own limit on wrong answers, if it has one.
        max_error: The limit on wrong answers that `promises` has a threshold for, if there is one.
        doubt: Why these photos cannot certify that threshold, or None if they can.
        manual_classes: The classes that stay `unsure` under that threshold.
    """

    title: str
    folder: Path
    scored: Sequence[ScoredAnswer]
    min_score: float
    threshold: float | None
    untested_classes: Sequence[str]
    seen: Mapping[str, str]
    warnings: Sequence[str]
    promised_error: float | None = None
    max_error: float | None = None
    doubt: str | None = None
    manual_classes: Sequence[str] = ()

    @property
    def page(self) -> Path:
        """The path of the HTML page."""
        return self.folder / PAGE

    @cached_property
    def _of_learned_classes(self) -> list[ScoredAnswer]:
        return [item for item in self.scored if item.rank]

    @cached_property
    def _of_unlearned_classes(self) -> list[ScoredAnswer]:
        return [item for item in self.scored if not item.rank]

    @cached_property
    def _fitting_photos(self) -> Sequence[ScoredAnswer]:
        """The photos to fit a threshold on: those that the model has not seen, if there are any."""
        unseen = [item for item in self.scored if item.answer.file not in self.seen]
        return unseen if any(item.rank for item in unseen) else self.scored

    # Accuracy

    @cached_property
    def answers(self) -> list[Answer]:
        """The answer for each photo of a learned class."""
        return [item.answer for item in self._of_learned_classes]

    @cached_property
    def top1(self) -> Accuracy:
        """The accuracy on the learned classes before any refusal, with its evidence."""
        return accuracy_of(self.answers)

    @property
    def accuracy(self) -> float:
        """The top-1 accuracy on the learned classes, before any refusal."""
        return self.top1.accuracy

    @property
    def photos(self) -> int:
        """The number of photos that `accuracy` covers."""
        return self.top1.photos

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `accuracy`, which allows for near-duplicate photos."""
        return self.top1.interval

    @cached_property
    def top5(self) -> Accuracy:
        """How often the true class is among the five best."""
        hits = [item.rank <= 5 for item in self.scored if item.rank]
        return accuracy_of_hits(hits, [answer.burst for answer in self.answers])

    @cached_property
    def classes(self) -> dict[str, Accuracy]:
        """The accuracy on each learned class that has photos here, the worst first."""
        return worst_first(accuracy_by_class(self.answers))

    @cached_property
    def confusions(self) -> Counter[tuple[str, str]]:
        """The number of photos for each pair of a true class and a wrong answer."""
        mistakes = [answer for answer in self.answers if not answer.is_right]
        return Counter((mistake.truth, mistake.answer) for mistake in mistakes)

    # Refusals

    @cached_property
    def unknown_answers(self) -> list[Answer]:
        """The answer for each photo of a class that the model has not learned."""
        return [item.answer for item in self._of_unlearned_classes]

    @property
    def unknown_refused(self) -> float | None:
        """The share of the unlearned classes' photos that is refused, if there are any."""
        return self._percent_refused(self._of_unlearned_classes)

    @property
    def known_refused(self) -> float:
        """The share of the learned classes' photos that is refused."""
        return self._percent_refused(self._of_learned_classes) or 0

    @cached_property
    def auroc(self) -> float | None:
        """How often an unlearned class's photo has a higher novelty than a learned class's.

        It is None without a novelty score, or without such photos.
        """
        if self.threshold is None or not self.unknown_answers:
            return None
        unlearned = [item.novelty for item in self._of_unlearned_classes]
        learned = [item.novelty for item in self._of_learned_classes]
        higher_pairs = mannwhitneyu(unlearned, learned).statistic
        return 100 * float(higher_pairs) / len(unlearned) / len(learned)

    @cached_property
    def refusals(self) -> list[MinScoreEffect]:
        """The effect of a few values of `min_score`, which refuse a rising share of the photos."""
        scores = [answer.score for answer in self.answers]
        # Rounded down as they are shown, so that `predict --min-score` does what a row says.
        min_scores = np.floor(1000 * np.percentile(scores, _REFUSED_PERCENTILES)) / 1000
        return [self._effect_of(min_score) for min_score in sorted({0.0, *min_scores.tolist()})]

    def threshold_for(self, refused_percent: float) -> float:
        """Return the novelty threshold that refuses this share of the learned classes' photos."""
        novelty = [item.novelty or 0 for item in self._fitting_photos if item.rank]
        return fit_threshold(novelty, refused_percent)

    def refuses(self, item: ScoredAnswer) -> bool:
        """Return whether an entry of `scored` is above `threshold` or below `min_score`."""
        return self._is_unknown(item) or item.answer.score < self.min_score

    def _is_unknown(self, item: ScoredAnswer) -> bool:
        if self.threshold is None:
            return False
        return bool(np.float32(item.novelty) > np.float32(self.threshold))  # as the model compares

    def _under_threshold(self, item: ScoredAnswer) -> Answer:
        """Return the answer under this scorecard's novelty threshold, in place of the model's."""
        return item.answer._replace(is_unknown=self._is_unknown(item))

    def _percent_refused(self, items: Sequence[ScoredAnswer]) -> float | None:
        if not items:
            return None
        return 100 * sum(self.refuses(item) for item in items) / len(items)

    def _effect_of(self, min_score: float) -> MinScoreEffect:
        accepted = [answer for answer in self.answers if answer.score >= min_score]
        return MinScoreEffect(
            min_score=min_score,
            refused=_percent_below(self.answers, min_score) or 0,
            accuracy=accuracy_of(accepted),
            unknown_refused=_percent_below(self.unknown_answers, min_score),
        )

    # The limit on wrong answers

    @property
    def is_mostly_new(self) -> bool:
        """Whether the model has seen at most half of the photos before."""
        return 2 * len(self.seen) <= len(self.answers)

    @cached_property
    def all_answers(self) -> list[Answer]:
        """The answers that `promises` is fitted on. A name for an unlearned class is a mistake."""
        return [self._under_threshold(item) for item in self._fitting_photos]

    @cached_property
    def promises(self) -> list[ErrorThreshold]:
        """The error threshold that these photos give for `max_error`, or for the usual limits."""
        single_photos = [view for item in self._fitting_photos for view in item.views or [item]]
        photo_answers = [self._under_threshold(photo) for photo in single_photos]
        limits = [self.max_error] if self.max_error else USUAL_ERROR_LIMITS
        return [
            fit_error_threshold(
                self.all_answers, photo_answers, limit, self.doubt, self.manual_classes
            )
            for limit in limits
        ]

    @cached_property
    def outcome(self) -> Automation:
        """The shares that are `automated` and `wrong` under the model's present thresholds."""
        answers = []
        for item in self.scored:
            is_unsure = item.is_unsure or item.answer.score < self.min_score
            answers.append(item.answer._replace(is_unknown=item.answer.is_unknown or is_unsure))
        return automation_of(answers)

    # As text and as JSON

    @property
    def headline(self) -> str:
        """A sentence on the accuracy, with a warning if the model has seen some of the photos."""
        text = f"The model is right on {self.top1.in_words()}."
        if self.seen:
            text += f" That is too high: it has seen {len(self.seen):,} of them before."
        return text

    @property
    def automation(self) -> list[str]:
        """Sentences on the share of photos that needs no person."""
        outcome = self.outcome.in_words(self.promised_error or 100)
        sentences = [f"As the model was before this command, {outcome}."]
        if self.is_mostly_new:
            sentences += describe_error_thresholds(self.promises)
        return sentences

    def as_record(self) -> dict[str, Any]:
        """Return what `recil evaluate --format json` prints."""
        classes = {
            name: accuracy.model_dump(mode="json") for name, accuracy in self.classes.items()
        }
        error_thresholds = [
            threshold.model_dump(exclude={"tested"}) | {"certified": threshold.is_certified}
            for threshold in self.promises
        ]
        return {
            **self.top1.model_dump(mode="json"),
            "top5": self.top5.model_dump(mode="json"),
            "classes": classes,
            "refused": self.known_refused,
            "unknown": {
                "photos": len(self.unknown_answers),
                "refused": self.unknown_refused,
                "auroc": self.auroc,
            },
            "threshold": self.threshold,
            **self.outcome.model_dump(),
            "promises": error_thresholds,
            "untested_classes": list(self.untested_classes),
            "seen": dict(self.seen),
            "page": str(self.page),
        }


def _percent_below(answers: Sequence[Answer], min_score: float) -> float | None:
    if not answers:
        return None
    return 100 * sum(answer.score < min_score for answer in answers) / len(answers)
