"""Groups of runs, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recil import metric
from recil.runs.results import Results
from recil.support.errors import InputError, name_some
from recil.support.units import counted
from recil.workflows.compare.costs import ENERGY, Cost, choose_cost, energy_meaning
from recil.workflows.compare.front import pareto_front
from recil.workflows.compare.groups import RunGroup, Spread, differing, group_runs
from recil.workflows.compare.settings import CostSettings

_MOST_FLAGS = 3


@dataclass(frozen=True)
class Comparison:
    groups: Sequence[RunGroup]  # the most accurate first
    cost: Cost
    settings: CostSettings
    caveats: Sequence[str]

    @property
    def runs(self) -> list[Results]:
        return [run for group in self.groups for run in group.runs]

    @property
    def title(self) -> str:
        synthetic = any(run.synthetic_data for run in self.runs)
        counts = f"{counted(len(self.groups), 'setting')} in {counted(len(self.runs), 'run')}"
        return counts + " (synthetic data)" * synthetic

    @property
    def energy_meaning(self) -> str:
        return energy_meaning(self.runs)

    @property
    def has_one_sequence(self) -> bool:
        return not differing_tasks(self.groups)

    @cached_property
    def front(self) -> list[RunGroup]:
        return pareto_front(self.groups, lambda one: (self.total(one).mean, accuracy(one).mean))

    def total(self, group: RunGroup) -> Spread:
        """Of the cost that is ranked, which every run has."""
        total = group.spread(self.cost.total)
        assert total
        return total

    def area_against_joint(self, group: RunGroup, key: str) -> float | None:
        """The area under a metric's curve over the classes seen, in percent of joint training's."""
        if (joint := self._joint_training_for(group)) is None:
            return None
        if key == ENERGY.key and group.settings["energy_source"] != joint.settings["energy_source"]:
            return None
        own, reference = _area(group, key), _area(joint, key)
        return 100 * own / reference if reference > 0 and np.isfinite(own) else None

    def _joint_training_for(self, group: RunGroup) -> RunGroup | None:
        """Of the same tasks, and otherwise as like the group as there is."""
        candidates = [
            other
            for other in self.groups
            if other.task_settings == group.task_settings
            and all(task.kind == "joint" for run in other.runs for task in run.tasks)
        ]

        def unlikeness(other: RunGroup) -> tuple[bool, int]:
            names = differing([group.settings, other.settings])
            return other.settings["method"] != "joint", len(names)

        return min(candidates, key=unlikeness, default=None)


def compare_results(runs: Sequence[Results], settings: CostSettings) -> Comparison:
    runs, left_out = with_known_accuracy(runs)
    finished = require_finished(runs)
    cost, caveats = choose_cost(finished, settings)
    groups = sorted(group_runs(finished), key=lambda group: -accuracy(group).mean)
    if names := differing_tasks(groups):
        caveats.insert(0, f"The runs differ in {', '.join(names)}, so they learned unlike tasks.")
    if unfinished := [run.name for run in runs if not run.is_complete]:
        caveats.append(f"Left out, as unfinished: {name_some(unfinished)}.")
    if poor := [group.label for group in groups if _is_diagnosed(group)]:
        caveats.append(
            f"Undertrained or biased in some tasks, so other settings may rank higher: "
            f"{name_some(poor)}. Each run's results.json has the diagnosis."
        )
    return Comparison(groups, cost, settings, caveats + left_out + flag_caveats(finished))


def with_known_accuracy(runs: Sequence[Results]) -> tuple[list[Results], list[str]]:
    """And a caveat that names the others, which were updated without old validation photos."""
    known = [run for run in runs if all(metric.ACCURACY_TOP1 in task.metrics for task in run.tasks)]
    if len(known) == len(runs):
        return known, []
    names = name_some([run.name for run in runs if run not in known])
    cause = f"validation photos were gone, so a task has no accuracy on all classes: {names}."
    if not known:
        raise InputError(f"No run can be ranked, as {cause}", "Name other runs.")
    return known, [f"Left out, as {cause}"]


def require_finished(runs: Sequence[Results]) -> list[Results]:
    if finished := [run for run in runs if run.is_complete]:
        return finished
    raise InputError(
        f"No run has finished all its tasks: {name_some([run.name for run in runs])}.",
        "Wait for one, or go on with it: recil resume RUN",
    )


def accuracy(group: RunGroup) -> Spread:
    """The average over tasks."""
    average = group.summary(metric.SUMMARY_ACCURACY_AVG)
    assert average
    return average


def differing_tasks(groups: Sequence[RunGroup]) -> list[str]:
    return differing([group.task_settings for group in groups])


def flag_caveats(runs: Sequence[Results]) -> list[str]:
    tasks = [task for run in runs for task in run.tasks]
    flags = dict.fromkeys(flag for task in tasks for flag in task.flags)
    return [
        f"Flagged in {sum(flag in task.flags for task in tasks)} of {len(tasks)} tasks: {flag}"
        + "." * (not flag.endswith("?"))
        for flag in list(flags)[:_MOST_FLAGS]
    ] + ["There are other flags too."] * (len(flags) > _MOST_FLAGS)


def _is_diagnosed(group: RunGroup) -> bool:
    return any(task.diagnosis for run in group.runs for task in run.tasks)


def _area(group: RunGroup, key: str) -> float:
    means = [point.mean for point in group.series(key)]
    return float(np.trapezoid(means, np.cumsum(group.increments)))
