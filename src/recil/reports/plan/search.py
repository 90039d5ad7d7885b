"""Lists the schedules of one setting that are worth considering: exact ones, and standing rules."""

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from statistics import median_low
from typing import Literal, NamedTuple

from recil.config.comparison import PlanSettings
from recil.config.schedules import JointUpdates
from recil.reports.compare.gaps import pareto_front
from recil.reports.plan.forecast import SegmentArray
from recil.reports.plan.schedule import Retraining
from recil.reports.plan.segments import Segments

# The values of A that are tried for `below:A`: 1, 1.5, ... 100.
_THRESHOLDS_PERCENT = [half_points / 2 for half_points in range(2, 201)]


class _Route(NamedTuple):
    """A partial schedule, from one joint update to the last task."""

    starts: tuple[int, ...]
    cost: float
    lowest_accuracy: float
    summed_accuracy: float

    def followed_by(self, rest: "_Route") -> "_Route":
        return _Route(
            starts=self.starts + rest.starts,
            cost=self.cost + rest.cost,
            lowest_accuracy=min(self.lowest_accuracy, rest.lowest_accuracy),
            summed_accuracy=self.summed_accuracy + rest.summed_accuracy,
        )


_EMPTY_ROUTE = _Route(starts=(), cost=0, lowest_accuracy=math.inf, summed_accuracy=0)


def pareto_schedules(segments: Segments, margin: float) -> list[Retraining]:
    """Return the schedules on the Pareto front of cost and the worst task's assured accuracy."""
    routes = _best_routes(segments.assured_accuracy(margin), segments.cost, "lowest_accuracy")
    return _as_schedules(routes, segments)


def exact_candidates(segments: Segments, settings: PlanSettings) -> list[Retraining]:
    """Return a few exact schedules, among which is the setting's best one for the target."""
    accuracy = segments.assured_accuracy(settings.margin)
    assured_cost = segments.assured_cost(settings.margin)

    if settings.min_accuracy:
        # With its margin added, the cheapest may exceed a budget that a more certain one meets.
        routes = []
        for cost in (segments.cost, assured_cost):
            routes += _best_routes(
                accuracy, cost, "summed_accuracy", min_accuracy=settings.min_accuracy, max_routes=1
            )
        return _as_schedules(routes, segments)

    # Find how good the worst task can be within the budget, then the best averages that keep that.
    budget_kwh = settings.budget_kwh or math.inf
    front = _best_routes(accuracy, assured_cost, "lowest_accuracy")
    affordable = [route for route in front if route.cost <= budget_kwh]
    if not affordable:
        return []
    routes = _best_routes(
        accuracy, assured_cost, "summed_accuracy", min_accuracy=affordable[-1].lowest_accuracy
    )
    return _as_schedules(routes, segments)


def _best_routes(
    accuracy: SegmentArray,
    cost: SegmentArray,
    merit: Literal["lowest_accuracy", "summed_accuracy"],
    min_accuracy: float = -math.inf,
    max_routes: int | None = None,
) -> list[_Route]:
    """Return the routes through all tasks on the Pareto front of cost and `merit`, cheapest first.

    This is dynamic programming. The tasks after a joint update do not depend on those before it,
    so the search goes from the last task backwards, and keeps only the best routes from each start.

    Args:
        accuracy: Each task's accuracy after each start.
        cost: Each task's cost after each start.
        merit: What a route should have much of.
        min_accuracy: The accuracy that every task of a route must reach.
        max_routes: How many of the cheapest routes to keep, by default all.
    """
    task_count = len(accuracy)
    best_from = {task_count: [_EMPTY_ROUTE]}
    for start in reversed(range(task_count)):
        routes = []
        segment = _EMPTY_ROUTE._replace(starts=(start,))
        for task in range(start, task_count):
            task_accuracy = float(accuracy[start, task])
            if math.isnan(task_accuracy) or task_accuracy < min_accuracy:
                break
            step = _Route(
                starts=(),
                cost=float(cost[start, task]),
                lowest_accuracy=task_accuracy,
                summed_accuracy=task_accuracy,
            )
            segment = segment.followed_by(step)
            routes += [segment.followed_by(rest) for rest in best_from[task + 1]]

        front = pareto_front(routes, cost_of=attrgetter("cost"), merit_of=attrgetter(merit))
        best_from[start] = front[:max_routes]
    return best_from[0]


def _as_schedules(routes: Sequence[_Route], segments: Segments) -> list[Retraining]:
    return [Retraining(segments, JointUpdates(tasks=route.starts[1:])) for route in routes]


def standing_rules(segments: Segments) -> list[Retraining]:
    """Return the schedules that `none`, `every:N` and `below:A` give, the simplest rule first.

    Of rules that retrain at the same tasks, only the first is kept.
    """
    rules = [JointUpdates()]
    rules += [JointUpdates(every=period) for period in range(1, segments.task_count)]
    rules += _threshold_rules(segments)

    by_updates: dict[tuple[int, ...], Retraining] = {}
    for rule in rules:
        schedule = Retraining(segments, rule)
        by_updates.setdefault(schedule.updates, schedule)
    return [schedule for schedule in by_updates.values() if schedule.is_known]


def _threshold_rules(segments: Segments) -> list[JointUpdates]:
    """Return one `below:A` rule for each set of tasks at which such a rule can retrain."""
    thresholds_by_updates = defaultdict(list)
    for percent in _THRESHOLDS_PERCENT:
        schedule = Retraining(segments, JointUpdates(below_percent=percent))
        thresholds_by_updates[schedule.updates].append(percent)
    # The median threshold is the least likely to fire at other tasks in a repeated run.
    return [
        JointUpdates(below_percent=median_low(thresholds))
        for thresholds in thresholds_by_updates.values()
    ]
