"""Decides which settings really beat others: by a gap beyond chance, or on the Pareto front."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from fractions import Fraction
from statistics import fmean
from typing import NamedTuple, TypeVar

from recil import metric
from recil.reports.compare.costs import Cost
from recil.reports.compare.evidence import Share
from recil.reports.compare.groups import RunGroup
from recil.reports.compare.networks import do_same_work, have_same_network
from recil.runs.accuracy import Accuracy
from recil.runs.answers import accuracy_of_count
from recil.runs.results import Results, TaskRecord
from recil.runs.uncertainty import paired_margin, repeats_margin

Choice = TypeVar("Choice")


class Gap(NamedTuple):
    """How far one figure lies above another, and how much of that chance or noise can explain."""

    size: float
    margin: float

    @property
    def is_clear(self) -> bool:
        """Whether the first figure is really the higher one."""
        return self.size > self.margin


def average_of(key: str) -> Callable[[Results], float]:
    return lambda run: fmean(task.metrics[key] for task in run.tasks)


def accuracy_gap(first: RunGroup, second: RunGroup) -> Gap:
    """Return the gap in average accuracy, with a 95% margin for the choice of photos and seeds."""
    own, other = (one.repeats(average_of(one.accuracy_key)) for one in (first, second))
    by_seeds = repeats_margin(own, other)
    return Gap(fmean(own) - fmean(other), math.hypot(_by_photos(first, second), by_seeds))


def cost_gap(first: RunGroup, second: RunGroup, cost: Cost) -> Gap:
    if have_same_network(first.runs[0], second.runs[0]):  # so the noise of their use is shared
        cost = cost.without_use
    own, other = (one.repeats(cost.total) for one in (first, second))
    if cost.name != "flops" and do_same_work(first.runs[0], second.runs[0]):
        return Gap(fmean(own) - fmean(other), math.inf)  # a busy machine can double a window
    noises = (fmean(map(cost.noise, one.runs)) for one in (first, second))
    return Gap(fmean(own) - fmean(other), math.hypot(*noises, repeats_margin(own, other)))


def _by_photos(first: RunGroup, second: RunGroup) -> float:
    own, other = _mean_shares(first), _mean_shares(second)
    if own is None or other is None:
        return math.hypot(_reach(first, end=0), _reach(second, end=1))
    either, absent = other | own, Share(0, 0)
    differences = [own.get(file, absent).points - other.get(file, absent).points for file in either]
    return paired_margin(differences, [share.burst for share in either.values()])


def _mean_shares(group: RunGroup) -> dict[str, Share] | None:
    """Return each photo's share of the group's average accuracy, or None if a run lacks them."""
    points, bursts, numbers = defaultdict[str, float](float), dict[str, int](), dict[object, int]()
    for place, run in enumerate(group.evidence):
        if run.shares is None:
            return None
        for file, share in run.shares.items():
            points[file] += share.points / len(group.evidence)
            # Each run numbers the bursts anew, so the first run that has a photo decides.
            bursts.setdefault(file, numbers.setdefault((place, share.burst), len(numbers)))
    return {file: Share(points[file], bursts[file]) for file in points}


def _reach(group: RunGroup, end: int) -> float:
    """Return the mean distance of the tasks' accuracies from one end of their intervals."""
    key = group.accuracy_key
    tasks = [task for run in group.runs for task in run.tasks]
    accuracies = [task.accuracy(key) or _on_the_fewest_photos(task, key) for task in tasks]
    return fmean(abs(one.interval[end] - one.accuracy) for one in accuracies)


def _on_the_fewest_photos(task: TaskRecord, key: str) -> Accuracy:
    """Return the evidence of the fewest photos that could have given the task's accuracy."""
    share = Fraction(task.metrics[key] / 100).limit_denominator(10**5)
    photos = max(share.denominator, int(task.metrics[metric.DATA_CLASSES]))
    return accuracy_of_count(task.metrics[key], photos)


def pareto_front(
    options: Iterable[Choice], cost_and_merit: Callable[[Choice], tuple[float, float]]
) -> list[Choice]:
    """Return the options on the Pareto front, cheapest first. Of equal options, keep the first."""
    scored = [(*cost_and_merit(option), option) for option in options]
    front, best = [], -math.inf
    for _, merit, option in sorted(scored, key=lambda one: (one[0], -one[1])):
        if merit > best:
            front.append(option)
            best = merit
    return front
