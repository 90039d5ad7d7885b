"""A limit on the wrong share of a model's automatic answers, with what that limit rests on."""

from collections.abc import Sequence

from pydantic import BaseModel

from recil import metric
from recil.units import counted, percent

USUAL_TARGETS = (1, 5)


class Outcome(BaseModel):
    """What a model does with some photos. An answer is automatic unless it is unknown or unsure."""

    automated: float  # the percentage of the photos
    wrong: float  # the percentage of the automatic answers

    def in_words(self, max_error: float) -> str:
        text = f"it answers {percent(self.automated)} by itself"
        if not self.automated:
            return text
        verdict = f"which is over the limit of {max_error:g}%" if self.wrong > max_error else ""
        return ", ".join(
            filter(None, [text, f"and {percent(self.wrong)} of those wrongly", verdict])
        )


class ErrorThreshold(BaseModel):
    """The threshold under which at most `max_error` percent of the automatic answers are wrong."""

    max_error: float
    min_score: float | None  # None if no threshold can promise that, so that all is unsure
    min_score_together: float | None  # for several views of one part
    automated: float = 0  # the percentage of the photos
    photos: int
    bursts: int
    doubt: str | None = None  # a clause on why it is only estimated; None if it is certified
    more_photos: int | None = None  # if there is no threshold, about so many more may give one
    least_error: float | None = None  # and this is the next round limit that these photos allow
    tested: Outcome | None = None  # on the test photos

    @property
    def is_kept(self) -> bool:
        """Whether the photos allow the model to answer anything by itself."""
        return self.automated > 0

    def is_sure(self, score: float, views: int) -> bool:
        least = self.min_score_together if views > 1 else self.min_score
        return least is not None and score >= least

    @property
    def is_certified(self) -> bool:
        return self.is_kept and not self.doubt

    @property
    def share(self) -> str:
        """A sentence on the share that is automated, or on what keeps that at none."""
        limit = f"With at most {self.max_error:g}% wrong"
        if self.is_kept:
            kind = "certified" if self.is_certified else "estimated"
            if self.min_score is None:
                kind += "; that takes several views, and a single photo is always unsure"
            return (
                f"{limit}, it answers {percent(self.automated)} of the photos by itself ({kind})."
            )
        cause = (
            f"it takes about {counted(self.more_photos, 'more photo')} to show that"
            if self.more_photos
            else "too few of its surest answers are right"
        )
        least = f" These photos allow {self.least_error:g}%." if self.least_error else ""
        return f"{limit}, it can answer no photo by itself: {cause}.{least}"

    @property
    def basis(self) -> str:
        """A sentence on the photos that the promise rests on."""
        photos = f"{counted(self.photos, 'photo')} in {counted(self.bursts, 'burst')}"
        if self.doubt:
            return f"That rests on {photos}. It is not certified, since {self.doubt}."
        return (
            f"That holds at 95% confidence, counting a burst once, for photos like these "
            f"({photos}). They must be from other sessions than the training's, which recil can "
            "check only by their names and capture times."
        )


def error_threshold_metrics(
    promises: Sequence[ErrorThreshold], is_in_the_model: bool
) -> dict[str, float]:
    if not is_in_the_model:
        return {
            f"{metric.PROMISE_AUTOMATED_AT}{one.max_error:g}": one.automated for one in promises
        }
    (promise,) = promises
    metrics = {
        metric.PROMISE_MAX_ERROR: promise.max_error,
        metric.PROMISE_AUTOMATED: promise.automated,
        metric.PROMISE_CERTIFIED: float(promise.is_certified),
    }
    if tested := promise.tested:
        metrics[metric.PROMISE_TEST_AUTOMATED] = tested.automated
        metrics[metric.PROMISE_TEST_WRONG] = tested.wrong
    return metrics


def describe_error_thresholds(promises: Sequence[ErrorThreshold]) -> list[str]:
    """Return a line for each promise, and one on what they all rest on."""
    lines = [
        f"{one.share} Of the test photos, {one.tested.in_words(one.max_error)}."
        if one.tested and one.is_kept
        else one.share
        for one in promises
    ]
    return [*lines, promises[0].basis] if any(one.is_kept for one in promises) else lines
