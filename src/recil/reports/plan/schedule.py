"""Works out what to expect of one setting under a retraining schedule, and lists schedules."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import product, starmap
from operator import attrgetter
from statistics import median_low
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.config.schedules import JointUpdates
from recil.reports.compare.commands import command_for
from recil.reports.compare.gaps import pareto_front
from recil.reports.compare.networks import do_same_work, have_same_network
from recil.reports.plan.segments import SegmentArray, Segments
from recil.runs.accuracy import Accuracy

_THRESHOLDS = [half_points / 2 for half_points in range(2, 201)]


@dataclass(frozen=True, eq=False)
class Retraining:
    """One setting under one retraining schedule, with its expected accuracy and cost."""

    segments: Segments
    rule: JointUpdates

    @property
    def label(self) -> str:
        return self.segments.group.label

    @property
    def command(self) -> str:
        return command_for(self.segments.group, joint_update=str(self.rule))

    @cached_property
    def starts(self) -> list[int]:
        """For each task, the latest jointly trained task, which may be the task itself."""
        starts = [0]
        for task in range(1, self.segments.task_count):
            previous = float(self.segments.validation_accuracy[starts[-1], task - 1])
            starts.append(task if self.rule.is_due(task, previous) else starts[-1])
        return starts

    @property
    def updates(self) -> tuple[int, ...]:
        """The tasks after task 0 at which the model is retrained on all data."""
        return tuple(sorted(set(self.starts) - {0}))

    def along(self, values: SegmentArray) -> NDArray[np.float64]:
        """Return each task's value under this schedule, from an array indexed by [start, task]."""
        return values[self.starts, range(len(self.starts))]

    @property
    def is_measured(self) -> list[bool]:
        """For each task, whether a run has measured it. If not, it is forecast or unknown."""
        return [bool(self.segments.is_measured[place[::-1]]) for place in enumerate(self.starts)]

    @property
    def accuracies(self) -> list[float]:
        return self.along(self.segments.accuracy).tolist()

    @property
    def is_known(self) -> bool:
        """Whether every task has a measured or a forecast accuracy."""
        return not np.isnan(self.accuracies).any()

    @property
    def worst_task(self) -> int:
        return int(np.argmin(self.accuracies))

    @property
    def average_accuracy(self) -> float:
        return float(np.mean(self.accuracies))

    @property
    def cost(self) -> float:
        return float(self.along(self.segments.cost).sum())

    # The forecasts share one fit, so their errors are assumed to add up rather than cancel.
    @property
    def average_accuracy_sd(self) -> float:
        return float(self.along(self.segments.accuracy_sd).mean())

    @property
    def cost_sd(self) -> float:
        return float(self.along(self.segments.cost_sd).sum())

    @property
    def cost_noise(self) -> float:
        return self.cost * self.segments.noise_share

    def costs_more(self, other: "Retraining") -> bool:
        """Return whether it costs more than `other`, beyond the noise of measuring."""
        runs = self.segments.group.runs, other.segments.group.runs
        is_same_work = self.starts == other.starts and any(starmap(do_same_work, product(*runs)))
        if is_same_work and self.segments.training_noise_share:  # FLOPs have no noise
            return False
        noises = [self.cost_noise, other.cost_noise]
        if have_same_network(runs[0][0], runs[1][0]):
            noises = [one.cost * one.segments.training_noise_share for one in (self, other)]
        return self.cost - other.cost > math.hypot(*noises)

    @property
    def lowest_evidence(self) -> Accuracy | None:
        """The evidence for the worst task's accuracy, or None if that is a forecast."""
        return self.segments.evidence.get((self.starts[self.worst_task], self.worst_task))

    def assured_accuracy(self, margin: float) -> float:
        """Return the worst task's accuracy, with each forecast lowered by `margin` deviations."""
        return float(self.along(self.segments.assured_accuracy(margin)).min())

    def assured_cost(self, margin: float) -> float:
        """Return the total cost, raised by `margin` standard deviations."""
        return self.cost + margin * self.cost_sd


class Route(NamedTuple):
    """A partial schedule, from one joint update to the last task."""

    starts: tuple[int, ...]
    cost: float
    lowest_accuracy: float
    summed_accuracy: float

    def schedule(self, segments: Segments) -> Retraining:
        return Retraining(segments, JointUpdates(tasks=self.starts[1:]))


def best_routes(
    accuracy: SegmentArray,
    cost: SegmentArray,
    merit: Literal["lowest_accuracy", "summed_accuracy"],
    floor: float = -math.inf,
    most: int | None = None,
) -> list[Route]:
    """Return the `most` cheapest routes on the Pareto front of cost and `merit`, above `floor`.

    The tasks after a joint update do not depend on those before it. So the search goes from the
    last task backwards, and keeps only the best routes from each start.
    """
    best_from = {len(accuracy): [Route((), 0, math.inf, 0)]}
    for start in reversed(range(len(accuracy))):
        routes, spent, lowest, summed = [], 0.0, math.inf, 0.0
        for task in range(start, len(accuracy)):
            if math.isnan(value := float(accuracy[start, task])) or value < floor:
                break
            spent += float(cost[start, task])
            lowest, summed = min(lowest, value), summed + value
            routes += [
                Route(
                    (start, *rest.starts),
                    spent + rest.cost,
                    min(lowest, rest.lowest_accuracy),
                    summed + rest.summed_accuracy,
                )
                for rest in best_from[task + 1]
            ]
        best_from[start] = pareto_front(routes, attrgetter("cost", merit))[:most]
    return best_from[0]


def standing_rules(segments: Segments) -> list[Retraining]:
    """Return the schedules that `none`, `every:N` and `below:A` give, the simplest rule first.

    Of rules that retrain at the same tasks, only the first is kept.
    """
    thresholds = defaultdict(list)
    for percent in _THRESHOLDS:
        updates = Retraining(segments, JointUpdates(below_percent=percent)).updates
        thresholds[updates].append(percent)
    rules = [
        JointUpdates(),
        *(JointUpdates(every=period) for period in range(1, segments.task_count)),
        # The median threshold is the least likely to fire at other tasks in a repeated run.
        *(JointUpdates(below_percent=median_low(same)) for same in thresholds.values()),
    ]
    by_updates: dict[tuple[int, ...], Retraining] = {}
    for rule in rules:
        schedule = Retraining(segments, rule)
        by_updates.setdefault(schedule.updates, schedule)
    return [schedule for schedule in by_updates.values() if schedule.is_known]
