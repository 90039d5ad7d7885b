"""The best setting and schedule for a target."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from recil.config.joint_updates import JointUpdates
from recil.runs.results import Results
from recil.support.errors import InputError, name_some
from recil.workflows.compare.comparison import (
    differing_tasks,
    flag_caveats,
    require_finished,
    with_known_accuracy,
)
from recil.workflows.compare.costs import Cost, choose_cost
from recil.workflows.compare.front import pareto_front
from recil.workflows.compare.groups import RunGroup, group_runs, seed_and_order
from recil.workflows.plan import search
from recil.workflows.plan.schedule import Retraining, standing_rules
from recil.workflows.plan.segments import Segments, segments_of
from recil.workflows.plan.settings import PlanSettings


@dataclass(frozen=True)
class RetrainingPlan:
    settings: PlanSettings
    cost: Cost
    segments: Sequence[Segments]  # of each setting
    best: Retraining | None  # of all schedules; None if none meets the target
    best_rule: Retraining | None
    front: Sequence[Retraining]  # of cost and the accuracy that every task holds, cheapest first
    caveats: Sequence[str]

    @property
    def runs(self) -> list[Results]:
        return [run for segments in self.segments for run in segments.group.runs]

    def retraining_always(self, like: Retraining) -> Retraining | None:
        """With the same setting if that is known, else with joint training."""
        joint = [one for one in self.segments if one.group.settings["method"] == "joint"]
        schedules = (Retraining(one, JointUpdates(every=1)) for one in (like.segments, *joint))
        return next((schedule for schedule in schedules if schedule.is_known), None)


def make_plan(runs: Sequence[Results], settings: PlanSettings) -> RetrainingPlan:
    asked = settings.model_copy(update={"cost": "energy"}) if settings.budget_kwh else settings
    runs, left_out = with_known_accuracy(runs)
    cost, caveats = choose_cost(require_finished(runs), asked)
    groups = _usable_groups(runs, caveats)
    segments = [segments_of(group, cost) for group in groups]
    margin = settings.margin
    fronts = [schedule for one in segments for schedule in _front(one, settings)]
    used = [run for group in groups for run in group.runs]
    return RetrainingPlan(
        settings,
        cost,
        segments,
        best=_choose((one for each in segments for one in _finalists(each, settings)), settings),
        best_rule=_choose((one for each in segments for one in standing_rules(each)), settings),
        front=pareto_front(fronts, lambda one: (one.cost, one.assured_accuracy(margin))),
        caveats=[*caveats, *left_out, *_limits(segments), *flag_caveats(used)],
    )


def _usable_groups(runs: Sequence[Results], caveats: list[str]) -> list[RunGroup]:
    if names := [run.name for run in runs if 0 in run.increments]:
        raise InputError(
            f"A task of {name_some(names)} brought no class, so it fits into no schedule.",
            "Plan from runs that `recil update --joint-update now` has not retrained.",
        )
    groups = group_runs(runs, ignoring=("joint_update",))
    idle = [one for one in groups if not any(run.is_complete for run in one.runs)]
    if names := [run.name for group in idle for run in group.runs]:
        caveats.append(f"Left out, as no run of their setting has finished: {name_some(names)}.")
        groups = group_runs([run for run in runs if run.name not in names], ("joint_update",))
    if names := differing_tasks(groups):
        raise InputError(
            f"The runs differ in {', '.join(names)}, so they learned unlike tasks.",
            "Name runs of one sequence on one data set.",
        )
    return groups


def _choose(schedules: Iterable[Retraining], settings: PlanSettings) -> Retraining | None:
    """For an accuracy the cheapest. For a budget alone, the one whose worst task is best."""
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

    return min(meeting, key=rank, default=None)


def _front(segments: Segments, settings: PlanSettings) -> list[Retraining]:
    routes = search.by_lowest_accuracy(segments.assured_accuracy(settings.margin), segments.cost)
    return [Retraining.exact(segments, route.starts) for route in routes]


def _finalists(segments: Segments, settings: PlanSettings) -> list[Retraining]:
    """Schedules among which a setting's best is."""
    accuracy = segments.assured_accuracy(settings.margin)
    guarded = segments.assured_cost(settings.margin)
    if floor := settings.min_accuracy:
        # The cheapest may be too uncertain for a budget that the next keeps.
        routes = search.cheapest(accuracy, segments.cost, floor)
        routes += search.cheapest(accuracy, guarded, floor)
    else:
        budget = settings.budget_kwh or math.inf
        routes = [one for one in search.by_lowest_accuracy(accuracy, guarded) if one.cost <= budget]
        if routes:
            routes = search.by_average_accuracy(accuracy, guarded, routes[-1].lowest_accuracy)
    return [Retraining.exact(segments, route.starts) for route in routes]


def _limits(all_segments: Sequence[Segments]) -> Iterator[str]:
    if one_start := [one.group.label for one in all_segments if _has_one_start(one)]:
        yield (
            f"No run of {name_some(one_start)} has a joint update, so none is planned for it. "
            "Add a run with --joint-update every:N."
        )
    finished = [[run for run in one.group.runs if run.is_complete] for one in all_segments]
    if any(task.by_update for runs in finished for run in runs for task in run.tasks):
        yield "The commands repeat a run's own tasks, without those that updates have added."
    if any(len({seed_and_order(run) for run in runs}) > 1 for runs in finished):
        yield "Segments are means over seeds or class orders. One run will be off by their spread."


def _has_one_start(segments: Segments) -> bool:
    return segments.task_count > 1 and segments.is_measured.diagonal().sum() == 1
