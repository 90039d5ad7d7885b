"""A figure over seeds and class orders."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Spread:
    mean: float
    sd: float | None = None  # the sample's standard deviation, unknown for a single value

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def clearly_exceeds(self, other: "Spread") -> bool:
        """By more than both spreads together. With an unknown spread nothing is clear."""
        if self.sd is None or other.sd is None:
            return False
        return self.mean - other.mean > self.sd + other.sd

    def spelled(self, spell: Callable[[float], str]) -> str:
        return f"{spell(self.mean)} ± {spell(self.sd)}" if self.sd else spell(self.mean)
