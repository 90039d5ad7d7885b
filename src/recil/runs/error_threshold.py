"""The error threshold: the score that keeps a model's automatic answers within `--max-error`.

An answer is automatic unless it is `unknown` or `unsure`. A threshold is certified if it was fitted
on photos from other sessions than the training's, and only estimated otherwise.
"""

from collections.abc import Sequence

from pydantic import BaseModel

from recil import metric
from recil.units import counted, percent

USUAL_ERROR_LIMITS = (1, 5)  # the limits to report on if none is given, in percent


class Automation(BaseModel):
    """How many of some photos a model answers automatically, and how well.

    Attributes:
        automated: The percentage of the photos that get an automatic answer.
        wrong: The percentage of the automatic answers that are wrong.
    """

    automated: float
    wrong: float

    def in_words(self, max_error: float) -> str:
        """Return a clause with both figures, which also says if `max_error` is exceeded."""
        text = f"it answers {percent(self.automated)} by itself"
        if not self.automated:
            return text
        text += f", and {percent(self.wrong)} of those wrongly"
        if self.wrong > max_error:
            text += f", which is over the limit of {max_error:g}%"
        return text


class ErrorThreshold(BaseModel):
    """The scores from which at most `max_error` percent of the automatic answers are wrong.

    Attributes:
        max_error: The limit on wrong answers, in percent of the automatic ones.
        min_score: The threshold for a single photo. If none keeps the limit, it is None, and
            every single photo is `unsure`.
        min_score_together: The same for several views of one part. It is None as well if the
            photos include no such views.
        manual_classes: The classes that are `unsure` at any score.
        automated: The percentage of the photos that get an automatic answer.
        photos: The number of photos that it was fitted on.
        bursts: The number of bursts that those photos form.
        longest_burst: The most photos in one of those bursts, if that is known.
        doubt: A clause on why it is only estimated, or None if it is certified.
        more_photos: If there is no threshold, about how many more photos may give one.
        least_error: If there is no threshold, the next round limit that these photos allow.
        tested: The result on the test photos, if there are any.
    """

    max_error: float
    min_score: float | None
    min_score_together: float | None
    manual_classes: list[str] = []
    automated: float = 0
    photos: int
    bursts: int
    longest_burst: int | None = None
    doubt: str | None = None
    more_photos: int | None = None
    least_error: float | None = None
    tested: Automation | None = None

    @property
    def meets_target(self) -> bool:
        """Whether the model can give any automatic answer within the limit."""
        return self.automated > 0

    @property
    def is_certified(self) -> bool:
        """Whether the limit holds at 95% confidence for photos from other sessions."""
        return self.meets_target and not self.doubt

    def is_sure(self, score: float, views: int) -> bool:
        """Return whether an answer for so many `views` of a part reaches its threshold."""
        min_score = self.min_score_together if views > 1 else self.min_score
        return min_score is not None and score >= min_score

    @property
    def share(self) -> str:
        """A sentence on the share of photos that is automated, or on why none is."""
        limit = f"With at most {self.max_error:g}% wrong"
        if not self.meets_target:
            return f"{limit}, it can answer no photo by itself: {self._why_nothing_is_automated()}"
        status = "certified" if self.is_certified else "estimated"
        if self.min_score is None:
            status += "; that takes several views, and a single photo is always unsure"
        return f"{limit}, it answers {percent(self.automated)} of the photos by itself ({status})."

    def _why_nothing_is_automated(self) -> str:
        if self.more_photos:
            text = f"it takes about {counted(self.more_photos, 'more photo')} to show that."
        else:
            text = "too few of its surest answers are right."
        if self.least_error:
            text += f" These photos allow {self.least_error:g}%."
        return text

    @property
    def basis(self) -> str:
        """Sentences on the photos that the threshold was fitted on."""
        photos = f"{counted(self.photos, 'photo')} in {counted(self.bursts, 'burst')}"
        if self.doubt:
            return f"That rests on {photos}. It is not certified, since {self.doubt}."
        if self.longest_burst:
            photos += f", and no more than {counted(self.longest_burst, 'photo')} of one scene"
        else:
            photos += ", each of which counts as one answer"
        text = (
            f"That holds at 95% confidence for photos like these ({photos}). They must be from "
            "other sessions than the training's, which recil can check only by their names and "
            "capture times."
        )
        if self.min_score_together is None:
            text += " Several views together are always unsure, until such items pass the test too."
        return text


def error_threshold_metrics(
    thresholds: Sequence[ErrorThreshold], is_in_the_model: bool
) -> dict[str, float]:
    """Return the metrics of the threshold in a model, or of those that were only tried."""
    if not is_in_the_model:
        return {
            f"{metric.PROMISE_AUTOMATED_AT}{threshold.max_error:g}": threshold.automated
            for threshold in thresholds
        }
    (threshold,) = thresholds
    metrics = {
        metric.PROMISE_MAX_ERROR: threshold.max_error,
        metric.PROMISE_AUTOMATED: threshold.automated,
        metric.PROMISE_CERTIFIED: float(threshold.is_certified),
    }
    if threshold.tested:
        metrics[metric.PROMISE_TEST_AUTOMATED] = threshold.tested.automated
        metrics[metric.PROMISE_TEST_WRONG] = threshold.tested.wrong
    return metrics


def describe_error_thresholds(thresholds: Sequence[ErrorThreshold]) -> list[str]:
    """Return a line for each threshold, and one on the photos that they were all fitted on."""
    lines = []
    for threshold in thresholds:
        line = threshold.share
        if threshold.tested and threshold.meets_target:
            line += f" Of the test photos, {threshold.tested.in_words(threshold.max_error)}."
        lines.append(line)
    if any(threshold.meets_target for threshold in thresholds):
        lines.append(thresholds[0].basis)
    return lines
