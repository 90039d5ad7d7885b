"""Compares groups of runs by accuracy and cost, and collects the caveats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import fmean

import numpy as np

from recil import metric
from recil.config.comparison import CostSettings
from recil.errors import InputError, name_some
from recil.reports.compare.costs import ENERGY, FLOPS, Cost, choose_cost, energy_meaning
from recil.reports.compare.evidence import TRAINING, Evidence, evidence_of
from recil.reports.compare.gaps import accuracy_gap, average_of, cost_gap, pareto_front
from recil.reports.compare.groups import RunGroup, Spread, differing, group_runs
from recil.reports.wording import why_too_high
from recil.runs.folder import Run
from recil.runs.results import Results
from recil.units import counted

_MOST_FLAGS = 3
# Too few photos can leave any gap unproven. That is no reason to choose the far weaker setting.
WIDEST_TIE_POINTS = 10


@dataclass(frozen=True)
class Comparison:
    """Groups of runs, one for each setting, with the cost that ranks them and any caveats."""

    groups: Sequence[RunGroup]  # the most accurate first
    cost: Cost
    settings: CostSettings
    caveats: Sequence[str]

    @property
    def runs(self) -> list[Results]:
        return [run for group in self.groups for run in group.runs]

    @property
    def is_synthetic(self) -> bool:
        return any(run.synthetic_data for run in self.runs)

    @property
    def title(self) -> str:
        counts = f"{counted(len(self.groups), 'setting')} in {counted(len(self.runs), 'run')}"
        return f"{counts} (synthetic data)" if self.is_synthetic else counts

    @property
    def energy_meaning(self) -> str:
        return energy_meaning(self.runs)

    @property
    def accuracy_key(self) -> str:
        return self.groups[0].accuracy_key

    def may_be_too_high(self, key: str) -> bool:
        """Return whether the accuracy `key` of any run may be too high."""
        return any(why_too_high(run.tasks[-1], key) for run in self.runs)

    @cached_property
    def leaders(self) -> list[RunGroup]:
        """The most accurate group, and those that tie with it."""
        best, *others = self.groups
        gaps = ((one, accuracy_gap(best, one)) for one in others)
        tied = [one for one, gap in gaps if gap.size <= min(gap.margin, WIDEST_TIE_POINTS)]
        return [best, *tied]

    @cached_property
    def choices(self) -> list[RunGroup]:
        """The cheapest of the leaders and those that cost the same, the most accurate first.

        There is none if the groups learned different tasks.
        """
        if differing_tasks(self.groups):
            return []
        useful = [one for one in self.leaders if not (one.is_order_free and one.retrains)]
        methods = {one.settings["method"] for one in useful}
        useful = [
            one for one in self.leaders if one in useful or one.settings["method"] not in methods
        ]
        cheapest = min(useful, key=lambda group: self.total(group).mean)
        return [one for one in useful if not self.costs_more(one, cheapest)]

    @property
    def recommended(self) -> RunGroup | None:
        """The most accurate of the choices, or None if the groups learned different tasks."""
        return next(iter(self.choices), None)

    def costs_more(self, group: RunGroup, other: RunGroup) -> bool:
        """Return whether `group` costs more than `other`, beyond the noise of measuring."""
        return cost_gap(group, other, self.cost).is_clear

    @cached_property
    def front(self) -> list[RunGroup]:
        """The groups on the Pareto front of cost and average accuracy, cheapest first."""
        return pareto_front(self.groups, lambda one: (self.total(one).mean, accuracy(one).mean))

    def total(self, group: RunGroup) -> Spread:
        """Return a group's total of the cost that is ranked. Every compared run has one."""
        total = group.spread(self.cost.total)
        assert total
        return total

    def area_against_joint(self, group: RunGroup, key: str) -> float | None:
        """Return the area under a metric's curve as a percentage of that of joint training.

        The curve runs over the number of classes learned.
        """
        if (joint := self._joint_training_for(group)) is None:
            return None
        if key == ENERGY.key and group.settings["energy_source"] != joint.settings["energy_source"]:
            return None
        own, reference = _area(group, key), _area(joint, key)
        return 100 * own / reference if reference > 0 and np.isfinite(own) else None

    def _joint_training_for(self, group: RunGroup) -> RunGroup | None:
        """Return the most similar group that trained jointly on each of the same tasks, if any."""
        candidates = [
            other
            for other in self.groups
            if other.task_settings == group.task_settings
            and all(task.kind == "joint" for run in other.runs for task in run.tasks)
        ]

        def distance(other: RunGroup) -> tuple[bool, int]:
            names = differing([group.settings, other.settings])
            return other.settings["method"] != "joint", len(names)

        return min(candidates, key=distance, default=None)


def compare_results(runs: Sequence[Run], settings: CostSettings) -> Comparison:
    runs, left_out = rankable(runs)
    evidence, limits = evidence_of([run for run in runs if run.results.is_complete])
    finished = [one.results for one in evidence]
    cost, caveats = choose_cost(finished, settings)
    groups = sorted(group_runs(evidence), key=_rank)
    caveats += limits + other_training_photos(groups)
    if names := differing_tasks(groups):
        caveats.insert(0, f"The runs differ in {', '.join(names)}, so their tasks differ too.")
    if unfinished := [run.results.name for run in runs if not run.results.is_complete]:
        caveats.append(f"Left out, as unfinished: {name_some(unfinished)}.")
    if poor := [group.label for group in groups if _is_diagnosed(group)]:
        caveats.append(
            f"Undertrained or biased in some tasks, so other settings may rank higher: "
            f"{name_some(poor)}. Each run's results.json has the diagnosis."
        )
    return Comparison(groups, cost, settings, caveats + left_out + flag_caveats(finished))


def rankable(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Return the runs that have an accuracy for every task, and a caveat naming any others.

    A run lacks one if it was updated after the validation photos of old classes were removed.
    At least one of the runs that are left must have finished.
    """
    known = [
        run
        for run in runs
        if all(metric.ACCURACY_TOP1 in task.metrics for task in run.results.tasks)
    ]
    names = name_some([run.results.name for run in runs if run not in known])
    cause = f"validation photos were gone, so a task has no accuracy on all classes: {names}."
    if names and not known:
        raise InputError(f"No run can be ranked, as {cause}", "Name other runs.")
    if not any(run.results.is_complete for run in known):
        raise InputError(
            f"No run has finished all its tasks: {name_some([run.results.name for run in known])}.",
            "Wait for one to finish, or continue one with: recil resume RUN",
        )
    return known, [f"Left out, as {cause}"] if names else []


def accuracy(group: RunGroup) -> Spread:
    """Return a group's accuracy, averaged over its tasks."""
    average = group.spread(average_of(group.accuracy_key))
    assert average
    return average


def differing_tasks(groups: Sequence[RunGroup]) -> list[str]:
    """Return the names of the settings that give the groups different tasks or scored photos."""
    names = differing([group.task_settings for group in groups])
    runs = [run for group in groups for run in group.evidence]
    if _differ_in(runs, runs[0].scored):
        return names or [f"{runs[0].scored} photos"]
    if all(run.split for run in runs):  # the same photos are scored, wherever they lie
        return [name for name in names if name not in ("data", "split")]
    return names


def other_training_photos(groups: Sequence[RunGroup]) -> list[str]:
    """Return a caveat if the groups are scored on the same photos, but trained on others."""
    runs = [run for group in groups for run in group.evidence]
    if differing_tasks(groups) or not _differ_in(runs, TRAINING):
        return []
    return ["The runs were trained on different photos, so a gap may be due to the photos."]


def _differ_in(runs: Sequence[Evidence], kind: str) -> bool:
    return any(one.has_other_photos(other, [kind]) for one, other in combinations(runs, 2))


def flag_caveats(runs: Sequence[Results]) -> list[str]:
    """Return a caveat for each of the first few flags, with the number of tasks that have it."""
    tasks = [task for run in runs for task in run.tasks]
    flags = dict.fromkeys(flag for task in tasks for flag in task.flags)
    caveats = [
        f"Flagged in {sum(flag in task.flags for task in tasks)} of {len(tasks)} tasks: {flag}"
        + ("" if flag.endswith("?") else ".")
        for flag in list(flags)[:_MOST_FLAGS]
    ]
    return [*caveats, "There are other flags too."] if len(flags) > _MOST_FLAGS else caveats


def _rank(group: RunGroup) -> tuple[float, float]:
    """Order groups by falling accuracy, and equals by FLOPs, which have no noise."""
    return -round(accuracy(group).mean, 6), fmean(FLOPS.total(run) or 0 for run in group.runs)


def _is_diagnosed(group: RunGroup) -> bool:
    return any(task.diagnosis for run in group.runs for task in run.tasks)


def _area(group: RunGroup, key: str) -> float:
    means = [point.mean for point in group.series(key)]
    return float(np.trapezoid(means, np.cumsum(group.increments)))
