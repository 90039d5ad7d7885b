"""An accuracy with its evidence: the number of photos, and a 95% interval."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Self

from pydantic import BaseModel

from recil import metric
from recil.units import counted, percent


class Accuracy(BaseModel):
    """The percentage of `photos` that were named correctly, and its 95% `interval`."""

    accuracy: float
    photos: int
    interval: tuple[float, float]

    @classmethod
    def in_metrics(cls, metrics: Mapping[str, float], key: str) -> Self | None:
        """Return the accuracy `key` of a task's metrics, or None if it has no evidence."""
        photos, low, high = metric.evidence_keys(key)
        if key not in metrics or photos not in metrics:
            return None
        interval = metrics[low], metrics[high]
        return cls(accuracy=metrics[key], photos=round(metrics[photos]), interval=interval)

    def as_metrics(self, key: str) -> dict[str, float]:
        evidence = zip(metric.evidence_keys(key), (self.photos, *self.interval), strict=True)
        return {key: self.accuracy, **dict(evidence)}

    @property
    def span(self) -> str:
        """The interval as text, such as "66.1–75.9%"."""
        return f"{self.interval[0]:.1f}–{percent(self.interval[1])}"

    def brief(self) -> str:
        return f"{percent(self.accuracy)} ({self.span}, {counted(self.photos, 'photo')})"

    def in_words(self, noun: str = "photo") -> str:
        return (
            f"{percent(self.accuracy)} of {counted(self.photos, noun)} (95% interval {self.span})"
        )


def mean_accuracy(accuracies: Sequence[Accuracy | None]) -> Accuracy | None:
    """Return the mean of accuracies that share their photos, or None if one is unknown."""
    known = [one for one in accuracies if one]
    if not known or len(known) < len(accuracies):
        return None
    low, high = (fmean(one.interval[end] for one in known) for end in (0, 1))
    return Accuracy(
        accuracy=fmean(one.accuracy for one in known),
        photos=max(one.photos for one in known),
        interval=(low, high),
    )
