"""One setting under one schedule, with what that is expected to give."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low
from typing import Self

import numpy as np
from numpy.typing import NDArray

from recil.config.joint_updates import JointUpdates
from recil.workflows.plan.segment_forecast import SegmentArray
from recil.workflows.plan.segments import Segments

_THRESHOLDS = [half_points / 2 for half_points in range(2, 201)]


@dataclass(frozen=True, eq=False)
class Retraining:
    segments: Segments
    rule: JointUpdates

    @classmethod
    def exact(cls, segments: Segments, starts: Sequence[int]) -> Self:
        return cls(segments, JointUpdates(tasks=tuple(starts[1:])))

    @property
    def label(self) -> str:
        return self.segments.group.label

    @cached_property
    def starts(self) -> list[int]:
        """Of each task."""
        starts = [0]
        for task in range(1, self.segments.task_count):
            previous = float(self.segments.accuracy[starts[-1], task - 1])
            starts.append(task if self.rule.is_due(task, previous) else starts[-1])
        return starts

    @property
    def updates(self) -> tuple[int, ...]:
        return tuple(sorted(set(self.starts) - {0}))

    def along(self, grid: SegmentArray) -> NDArray[np.float64]:
        """Its own tasks' figures, from one of its segments' arrays."""
        return grid[self.starts, range(len(self.starts))]

    @property
    def is_measured(self) -> list[bool]:
        return [bool(self.segments.is_measured[place[::-1]]) for place in enumerate(self.starts)]

    @property
    def accuracies(self) -> list[float]:
        return self.along(self.segments.accuracy).tolist()

    @property
    def is_known(self) -> bool:
        return not np.isnan(self.accuracies).any()

    @property
    def average_accuracy(self) -> float:
        return float(np.mean(self.accuracies))

    @property
    def cost(self) -> float:
        return float(self.along(self.segments.cost).sum())

    # Forecasts come from one fit, so their errors are taken to add up rather than to cancel.
    @property
    def average_accuracy_sd(self) -> float:
        return float(self.along(self.segments.accuracy_sd).mean())

    @property
    def cost_sd(self) -> float:
        return float(self.along(self.segments.cost_sd).sum())

    def assured_accuracy(self, margin: float) -> float:
        """What every task holds, with `margin` standard deviations taken off each forecast."""
        return float(self.along(self.segments.assured_accuracy(margin)).min())

    def assured_cost(self, margin: float) -> float:
        return self.cost + margin * self.cost_sd


def standing_rules(segments: Segments) -> list[Retraining]:
    """One rule for each schedule that a rule can give, the simplest first."""
    thresholds = defaultdict(list)
    for percent in _THRESHOLDS:
        thresholds[Retraining(segments, JointUpdates(below_percent=percent)).updates].append(
            percent
        )
    rules = [
        JointUpdates(),
        *(JointUpdates(every=period) for period in range(1, segments.task_count)),
        # The middle one is the least likely to fire elsewhere when the run is repeated.
        *(JointUpdates(below_percent=median_low(same)) for same in thresholds.values()),
    ]
    by_updates: dict[tuple[int, ...], Retraining] = {}
    for rule in rules:
        schedule = Retraining(segments, rule)
        by_updates.setdefault(schedule.updates, schedule)
    return [schedule for schedule in by_updates.values() if schedule.is_known]
