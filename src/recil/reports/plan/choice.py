"""Chooses the best setting and retraining schedule for a target accuracy or an energy budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from recil.config.comparison import PlanSettings
from recil.config.schedules import JointUpdates
from recil.reports.compare.costs import Cost
from recil.reports.compare.gaps import pareto_front
from recil.reports.plan.schedule import Retraining
from recil.reports.plan.search import exact_candidates, pareto_schedules, standing_rules
from recil.reports.plan.segments import Segments
from recil.runs.results import Results


@dataclass(frozen=True)
class RetrainingPlan:
    """The best retraining schedule for a target, the best standing rule, and the alternatives.

    Attributes:
        settings: The target, and the other options of the plan.
        cost: The cost that is minimised: net energy in kWh, time in seconds, or FLOPs.
        segments: What was measured or forecast, for each setting.
        best: The best exact schedule, or None if none meets the target.
        best_rule: The best of `none`, `every:N` and `below:A`, or None if none meets the target.
        front: The Pareto front of cost and the worst task's accuracy, the cheapest first.
        caveats: Sentences that give reasons to doubt the plan.
    """

    settings: PlanSettings
    cost: Cost
    segments: Sequence[Segments]
    best: Retraining | None
    best_rule: Retraining | None
    front: Sequence[Retraining]
    caveats: Sequence[str]

    @property
    def runs(self) -> list[Results]:
        return [run for segments in self.segments for run in segments.group.runs]

    @property
    def recommended(self) -> Retraining:
        """The best rule, or else the best exact schedule, or else the one nearest the target."""
        if best := self.best_rule or self.best:
            return best
        for schedule in self.front:
            if _is_accurate_enough(schedule, self.settings):
                return schedule
        return self.front[-1]

    def retraining_always(self, like: Retraining) -> Retraining | None:
        """Return the schedule that retrains at every task, or None if its results are unknown.

        It has the setting of `like` if possible, and otherwise the method `joint`.
        """
        of_joint = [segments for segments in self.segments if segments.group.method == "joint"]
        for segments in (like.segments, *of_joint):
            schedule = Retraining(segments, JointUpdates(every=1))
            if schedule.is_known:
                return schedule
        return None


def choose_plan(
    all_segments: Sequence[Segments], cost: Cost, settings: PlanSettings, caveats: Sequence[str]
) -> RetrainingPlan:
    """Search the schedules of every setting, and return the best ones for the target."""
    exact_schedules = []
    rules = []
    front_candidates = []
    for segments in all_segments:
        exact_schedules += exact_candidates(segments, settings)
        rules += standing_rules(segments)
        front_candidates += pareto_schedules(segments, settings.margin)

    front = pareto_front(
        front_candidates,
        cost_of=lambda schedule: schedule.cost,
        merit_of=lambda schedule: schedule.assured_accuracy(settings.margin),
    )
    return RetrainingPlan(
        settings=settings,
        cost=cost,
        segments=all_segments,
        best=_best_of(exact_schedules, settings),
        best_rule=_best_of(rules, settings),
        front=front,
        caveats=caveats,
    )


def _best_of(schedules: Sequence[Retraining], settings: PlanSettings) -> Retraining | None:
    """Return the best of the schedules that meet the target, or None if none does."""
    meeting_target = [
        schedule
        for schedule in schedules
        if _is_accurate_enough(schedule, settings) and _is_within_budget(schedule, settings)
    ]
    if not meeting_target:
        return None
    if settings.min_accuracy:
        return _cheapest(meeting_target)
    return _most_accurate(meeting_target, settings.margin)


def _is_accurate_enough(schedule: Retraining, settings: PlanSettings) -> bool:
    if not settings.min_accuracy:
        return True
    return schedule.assured_accuracy(settings.margin) >= settings.min_accuracy


def _is_within_budget(schedule: Retraining, settings: PlanSettings) -> bool:
    if not settings.budget_kwh:
        return True
    return schedule.assured_cost(settings.margin) <= settings.budget_kwh


def _cheapest(schedules: Sequence[Retraining]) -> Retraining:
    """Return the cheapest, or another setting's that is more accurate and costs the same."""
    by_cost = sorted(schedules, key=lambda schedule: (schedule.cost, -schedule.average_accuracy))
    cheapest = by_cost[0]
    # One setting's schedules share their measurements, so even a small gap between them is real.
    # Later entries overwrite earlier ones, which leaves each setting's cheapest.
    cheapest_by_setting = {schedule.segments: schedule for schedule in reversed(by_cost)}
    as_cheap = [
        schedule for schedule in cheapest_by_setting.values() if not schedule.costs_more(cheapest)
    ]
    return max(as_cheap, key=lambda schedule: (schedule.average_accuracy, -schedule.cost))


def _most_accurate(schedules: Sequence[Retraining], margin: float) -> Retraining:
    """Return the schedule whose worst task is best. The average, then the cost, break ties."""

    def merit(schedule: Retraining) -> tuple[float, float, float]:
        return schedule.assured_accuracy(margin), schedule.average_accuracy, -schedule.cost

    return max(schedules, key=merit)
