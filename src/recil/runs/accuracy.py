"""An accuracy with its evidence: the number of photos, and a 95% confidence interval."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Self

from pydantic import BaseModel

from recil import metric
from recil.units import counted, percent


class Accuracy(BaseModel):
    """An accuracy with its evidence.

    Attributes:
        accuracy: The percentage of the photos that were classified correctly.
        photos: The number of photos.
        interval: The lower and upper end of the 95% confidence interval, in percent.
    """

    accuracy: float
    photos: int
    interval: tuple[float, float]

    @property
    def right_photos(self) -> int:
        """How many of the photos were answered rightly."""
        return round(self.accuracy * self.photos / 100)

    @classmethod
    def in_metrics(cls, metrics: Mapping[str, float], key: str) -> Self | None:
        """Return the accuracy `key` of a task's metrics, or None if it has no evidence."""
        photos_key, low_key, high_key = metric.evidence_keys(key)
        if key not in metrics or photos_key not in metrics:
            return None
        return cls(
            accuracy=metrics[key],
            photos=round(metrics[photos_key]),
            interval=(metrics[low_key], metrics[high_key]),
        )

    def as_metrics(self, key: str) -> dict[str, float]:
        """Return the accuracy as the metric `key`, along with the metrics of its evidence."""
        photos_key, low_key, high_key = metric.evidence_keys(key)
        low, high = self.interval
        return {key: self.accuracy, photos_key: self.photos, low_key: low, high_key: high}

    @property
    def span(self) -> str:
        """The interval as text, such as "66.1–75.9%"."""
        low, high = self.interval
        return f"{low:.1f}–{percent(high)}"

    def brief(self) -> str:
        """Return a text such as "71.2% (66.1–75.9%, 320 photos)"."""
        return f"{percent(self.accuracy)} ({self.span}, {counted(self.photos, 'photo')})"

    def in_words(self, noun: str = "photo") -> str:
        """Return a text such as "71.2% of 320 photos (95% interval 66.1–75.9%)"."""
        photos = counted(self.photos, noun)
        return f"{percent(self.accuracy)} of {photos} (95% interval {self.span})"


def mean_accuracy(accuracies: Sequence[Accuracy | None]) -> Accuracy | None:
    """Return the mean of accuracies that share their photos, or None if any is unknown."""
    known = [accuracy for accuracy in accuracies if accuracy]
    if not known or len(known) < len(accuracies):
        return None
    low = fmean(accuracy.interval[0] for accuracy in known)
    high = fmean(accuracy.interval[1] for accuracy in known)
    return Accuracy(
        accuracy=fmean(accuracy.accuracy for accuracy in known),
        photos=max(accuracy.photos for accuracy in known),
        interval=(low, high),
    )
