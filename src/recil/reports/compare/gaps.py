"""Decides which settings really beat others: by a gap beyond chance, or on the Pareto front."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from fractions import Fraction
from statistics import fmean
from typing import NamedTuple, TypeVar

from recil import metric
from recil.reports.compare.costs import Cost
from recil.reports.compare.evidence import PhotoContribution
from recil.reports.compare.groups import RunGroup
from recil.reports.compare.networks import do_same_work, have_same_network
from recil.runs.accuracy import Accuracy
from recil.runs.answers import accuracy_of_count
from recil.runs.results import TaskRecord
from recil.runs.uncertainty import paired_margin, repeats_margin

Candidate = TypeVar("Candidate")


class Gap(NamedTuple):
    """How far one value lies above another, and how much of that chance or noise can explain."""

    size: float
    margin: float

    @property
    def is_clear(self) -> bool:
        """Whether the first value is really the higher one."""
        return self.size > self.margin


def accuracy_gap(first: RunGroup, second: RunGroup) -> Gap:
    """Return the gap in average accuracy, with a 95% margin for the choice of photos and seeds."""
    first_accuracies = first.accuracy_by_seed
    second_accuracies = second.accuracy_by_seed
    size = fmean(first_accuracies) - fmean(second_accuracies)
    seeds_margin = repeats_margin(first_accuracies, second_accuracies)
    return Gap(size, margin=math.hypot(_photos_margin(first, second), seeds_margin))


def cost_gap(first: RunGroup, second: RunGroup, cost: Cost) -> Gap:
    """Return the gap in total cost, with a margin for the noise of measuring and for the seeds."""
    if have_same_network(first.runs[0], second.runs[0]):
        cost = cost.without_use  # their predictions cost the same, and have the same noise
    first_totals = first.values_by_seed(cost.total)
    second_totals = second.values_by_seed(cost.total)
    size = fmean(first_totals) - fmean(second_totals)

    if cost.name != "flops" and do_same_work(first.runs[0], second.runs[0]):
        return Gap(size, margin=math.inf)  # a busy machine can double the same work's cost

    first_noise = fmean(cost.noise(run) for run in first.runs)
    second_noise = fmean(cost.noise(run) for run in second.runs)
    seeds_margin = repeats_margin(first_totals, second_totals)
    return Gap(size, margin=math.hypot(first_noise, second_noise, seeds_margin))


def pareto_front(
    candidates: Iterable[Candidate],
    cost_of: Callable[[Candidate], float],
    merit_of: Callable[[Candidate], float],
) -> list[Candidate]:
    """Return the candidates that none beats in both cost and merit, the cheapest first.

    Of equal candidates, only the first is kept.
    """
    front = []
    best_merit = -math.inf
    ordered = sorted(candidates, key=lambda candidate: (cost_of(candidate), -merit_of(candidate)))
    for candidate in ordered:
        merit = merit_of(candidate)
        if merit > best_merit:
            front.append(candidate)
            best_merit = merit
    return front


def _photos_margin(first: RunGroup, second: RunGroup) -> float:
    """Return the gap in points that the choice of photos can explain, by a paired test."""
    first_photos = _mean_contributions(first)
    second_photos = _mean_contributions(second)
    if first_photos is None or second_photos is None:
        return _unpaired_margin(first, second)

    absent = PhotoContribution(points=0, burst=0)
    differences = []
    bursts = []
    for file, contribution in (second_photos | first_photos).items():
        first_points = first_photos.get(file, absent).points
        second_points = second_photos.get(file, absent).points
        differences.append(first_points - second_points)
        bursts.append(contribution.burst)
    return paired_margin(differences, bursts)


def _mean_contributions(group: RunGroup) -> dict[str, PhotoContribution] | None:
    """Return each file's part of the group's average accuracy, or None if a run lacks answers."""
    points: dict[str, float] = defaultdict(float)
    bursts: dict[str, int] = {}
    # Each run numbers its bursts anew, so they are renumbered by run and number.
    burst_numbers: dict[tuple[int, int], int] = {}
    for index, run in enumerate(group.evidence):
        if run.contributions is None:
            return None
        for file, contribution in run.contributions.items():
            points[file] += contribution.points / len(group.evidence)
            burst = burst_numbers.setdefault((index, contribution.burst), len(burst_numbers))
            bursts.setdefault(file, burst)  # the first run that has a photo decides
    return {file: PhotoContribution(points[file], bursts[file]) for file in points}


def _unpaired_margin(first: RunGroup, second: RunGroup) -> float:
    """Combine how far the first's intervals reach down with how far the second's reach up."""
    down = [abs(task.interval[0] - task.accuracy) for task in _task_accuracies(first)]
    up = [abs(task.interval[1] - task.accuracy) for task in _task_accuracies(second)]
    if not (down or up):
        return 0
    # A tracked run that has no interval was presumably scored on the other's photos.
    return math.hypot(fmean(down or up), fmean(up or down))


def _task_accuracies(group: RunGroup) -> list[Accuracy]:
    key = group.accuracy_key
    tasks = [task for run in group.runs for task in run.tasks]
    if group.is_tracked:  # its accuracies may be rounded, and then say nothing of the photos
        return [accuracy for task in tasks if (accuracy := task.accuracy(key))]
    return [task.accuracy(key) or _with_widest_interval(task, key) for task in tasks]


def _with_widest_interval(task: TaskRecord, key: str) -> Accuracy:
    """Return an accuracy with the interval of the fewest photos that could have given it."""
    fraction_right = Fraction(task.metrics[key] / 100).limit_denominator(10**5)
    class_count = int(task.metrics[metric.DATA_CLASSES])
    return accuracy_of_count(task.metrics[key], max(fraction_right.denominator, class_count))
