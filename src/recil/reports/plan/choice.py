"""Chooses the best setting and retraining schedule for a target accuracy or an energy budget."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from recil.config.comparison import PlanSettings
from recil.config.schedules import JointUpdates
from recil.errors import InputError, name_some
from recil.reports.compare.comparison import (
    differing_tasks,
    flag_caveats,
    other_training_photos,
    rankable,
)
from recil.reports.compare.costs import Cost, choose_cost
from recil.reports.compare.decision import HOW_TO_TRY
from recil.reports.compare.evidence import Evidence, evidence_of
from recil.reports.compare.gaps import pareto_front
from recil.reports.compare.groups import RunGroup, group_runs, seed_and_order
from recil.reports.plan.schedule import Retraining, best_routes, standing_rules
from recil.reports.plan.segments import Segments, segments_of
from recil.runs.folder import Run
from recil.runs.results import Results


@dataclass(frozen=True)
class RetrainingPlan:
    """The best retraining schedule for a target, the best standing rule, and the alternatives.

    `front` is the Pareto front of cost and the worst task's accuracy, cheapest first.
    """

    settings: PlanSettings
    cost: Cost
    segments: Sequence[Segments]  # one for each setting
    best: Retraining | None  # the best exact schedule; None if none meets the target
    best_rule: Retraining | None  # the best of none, every:N and below:A
    front: Sequence[Retraining]
    caveats: Sequence[str]

    @property
    def runs(self) -> list[Results]:
        return [run for segments in self.segments for run in segments.group.runs]

    def retraining_always(self, like: Retraining) -> Retraining | None:
        """Return the schedule that retrains at every task, or None if its results are unknown.

        It has the setting of `like` if possible, and otherwise the method `joint`.
        """
        joint = [one for one in self.segments if one.group.settings["method"] == "joint"]
        schedules = (Retraining(one, JointUpdates(every=1)) for one in (like.segments, *joint))
        return next((schedule for schedule in schedules if schedule.is_known), None)


def make_plan(runs: Sequence[Run], settings: PlanSettings) -> RetrainingPlan:
    asked = settings.model_copy(update={"cost": "energy"}) if settings.budget_kwh else settings
    runs, left_out = rankable(runs)
    evidence, limits = evidence_of(runs)
    cost, caveats = choose_cost([one.results for one in evidence if one.results.is_complete], asked)
    groups = _usable_groups(evidence, caveats)
    caveats += limits + other_training_photos(groups)
    segments = [segments_of(group, cost) for group in groups]
    margin = settings.margin
    fronts = [schedule for one in segments for schedule in _front(one, margin)]
    used = [run for group in groups for run in group.runs]
    return RetrainingPlan(
        settings,
        cost,
        segments,
        best=_choose((one for each in segments for one in _finalists(each, settings)), settings),
        best_rule=_choose((one for each in segments for one in standing_rules(each)), settings),
        front=pareto_front(fronts, lambda one: (one.cost, one.assured_accuracy(margin))),
        caveats=[*_limits(segments), *caveats, *left_out, *flag_caveats(used)],
    )


def _usable_groups(runs: Sequence[Evidence], caveats: list[str]) -> list[RunGroup]:
    groups = group_runs(runs, ignoring=("joint_update",))
    unfinished = [one for one in groups if not any(run.is_complete for run in one.runs)]
    if names := [run.name for group in unfinished for run in group.runs]:
        caveats.append(f"Left out, as no run of their setting has finished: {name_some(names)}.")
        others = [run for run in runs if run.results.name not in names]
        groups = group_runs(others, ignoring=("joint_update",))
    if names := differing_tasks(groups):
        raise InputError(
            f"The runs differ in {', '.join(names)}, so their tasks differ too.",
            "Name only runs with the same sequence of tasks on the same data set.",
        )
    return groups


def _choose(schedules: Iterable[Retraining], settings: PlanSettings) -> Retraining | None:
    """Return the best of the schedules that meet the target, or None if none does.

    With a target accuracy that is the cheapest, or another setting's that is more accurate and
    costs the same within the noise. With only a budget, it is the one whose worst task is the most
    accurate.
    """
    margin = settings.margin
    meeting = [
        one
        for one in schedules
        if one.assured_accuracy(margin) >= (settings.min_accuracy or -math.inf)
        and one.assured_cost(margin) <= (settings.budget_kwh or math.inf)
    ]

    def rank(one: Retraining) -> tuple[float, ...]:
        if settings.min_accuracy:
            return one.cost, -one.average_accuracy
        return -one.assured_accuracy(margin), -one.average_accuracy, one.cost

    first = min(meeting, key=rank, default=None)
    if not (first and settings.min_accuracy):
        return first
    # One setting's schedules share their measurements, so even a small gap between them is real.
    cheapest = {one.segments: one for one in sorted(meeting, key=rank)[::-1]}.values()
    as_cheap = [one for one in cheapest if not one.costs_more(first)]
    return max(as_cheap, key=lambda one: (one.average_accuracy, -one.cost))


def _front(segments: Segments, margin: float) -> list[Retraining]:
    routes = best_routes(segments.assured_accuracy(margin), segments.cost, "lowest_accuracy")
    return [route.schedule(segments) for route in routes]


def _finalists(segments: Segments, settings: PlanSettings) -> list[Retraining]:
    """Return a few schedules that include the setting's best one."""
    accuracy = segments.assured_accuracy(settings.margin)
    assured_cost = segments.assured_cost(settings.margin)
    if floor := settings.min_accuracy:
        # With its margin added, the cheapest may exceed a budget that a more certain one meets.
        routes = best_routes(accuracy, segments.cost, "summed_accuracy", floor, most=1)
        routes += best_routes(accuracy, assured_cost, "summed_accuracy", floor, most=1)
    else:
        front = best_routes(accuracy, assured_cost, "lowest_accuracy")
        if routes := [one for one in front if one.cost <= (settings.budget_kwh or math.inf)]:
            floor = routes[-1].lowest_accuracy
            routes = best_routes(accuracy, assured_cost, "summed_accuracy", floor)
    return [route.schedule(segments) for route in routes]


def _limits(all_segments: Sequence[Segments]) -> Iterator[str]:
    """Yield caveats about what the runs leave unknown or uncertain."""
    if one_start := [one.group.label for one in all_segments if one.lacks_retraining]:
        yield (
            f"No run of {name_some(one_start)} has a joint update, so the plan cannot include one. "
            + HOW_TO_TRY
        )
    finished = [[run for run in one.group.runs if run.is_complete] for one in all_segments]
    if any(task.by_update for runs in finished for run in runs for task in run.tasks):
        yield "The commands repeat a run's original tasks, without those that `recil update` added."
    if any(len({seed_and_order(run) for run in runs}) > 1 for runs in finished):
        yield "The figures are means over seeds or class orders, so a single run will differ."
