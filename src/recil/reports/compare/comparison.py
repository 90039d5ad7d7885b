"""Ranks groups of runs by accuracy and cost, and chooses the cheapest of the most accurate."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from statistics import fmean

import numpy as np

from recil import metric
from recil.config.carbon import CarbonSettings
from recil.config.comparison import CostSettings
from recil.errors import InputError, list_some
from recil.reports.compare.caveats import (
    cost_caveats,
    diagnosis_caveats,
    evidence_caveats,
    flag_caveats,
    tracked_caveats,
    training_photos_caveats,
    unfinished_caveats,
)
from recil.reports.compare.cost_choice import choose_cost
from recil.reports.compare.costs import ENERGY, FLOPS, Cost, energy_meaning
from recil.reports.compare.evidence import read_evidence
from recil.reports.compare.gaps import accuracy_gap, cost_gap, pareto_front
from recil.reports.compare.groups import RunGroup, Spread, differ_in_photos, group_runs
from recil.reports.compare.run_settings import differing_names
from recil.reports.wording import why_too_high
from recil.runs.folder import Run
from recil.runs.results import Results
from recil.units import counted

# Too few photos can leave any gap unproven. That is no reason to choose the far weaker setting.
WIDEST_TIE_POINTS = 10


@dataclass(frozen=True)
class Comparison:
    """Runs that are grouped by setting and ranked.

    Attributes:
        groups: The runs of each setting, the most accurate first.
        cost: The cost by which they are ranked: net energy, time or FLOPs.
        settings: The options of the comparison, such as prices.
        caveats: Sentences that give reasons to doubt the ranking.
    """

    groups: Sequence[RunGroup]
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
        """How the runs' energy was obtained, as words that can follow "Energy is"."""
        return energy_meaning(self.runs)

    @property
    def accuracy_key(self) -> str:
        """The metric by which the groups are ranked: the test or the validation accuracy."""
        return self.groups[0].accuracy_key

    def may_be_too_high(self, key: str) -> bool:
        """Return whether the accuracy `key` of any run may be too high."""
        return any(why_too_high(run.tasks[-1], key) for run in self.runs)

    @cached_property
    def leaders(self) -> list[RunGroup]:
        """The most accurate group, and those that tie with it."""
        return _leaders_among(self.groups)

    @cached_property
    def choices(self) -> list[RunGroup]:
        """The cheapest of the leaders and those that cost the same, the most accurate first.

        There is none if the groups learned different tasks.
        """
        if differing_tasks(self.groups):
            return []
        candidates = _without_needless_retraining(self.leaders)
        cheapest = min(candidates, key=lambda group: self.total(group).mean)
        return [group for group in candidates if not self.costs_more(group, cheapest)]

    @property
    def recommended(self) -> RunGroup | None:
        """The most accurate of the choices, or None if the groups learned different tasks."""
        return self.choices[0] if self.choices else None

    @cached_property
    def front(self) -> list[RunGroup]:
        """The groups on the Pareto front of cost and average accuracy, the cheapest first.

        The choices are always among them, since only chance or noise tells those apart.
        """

        def cost_of(group: RunGroup) -> float:
            return self.total(group).mean

        unbeaten = pareto_front(self.groups, cost_of, merit_of=lambda group: group.accuracy.mean)
        return sorted(dict.fromkeys([*unbeaten, *self.choices]), key=cost_of)

    def total(self, group: RunGroup) -> Spread:
        """Return a group's total of the cost that is ranked. Every compared run has one."""
        return Spread.of(group.values_by_seed(self.cost.total))

    def costs_more(self, group: RunGroup, other: RunGroup) -> bool:
        """Return whether `group` costs more than `other`, beyond the noise of measuring."""
        return cost_gap(group, other, self.cost).is_clear

    @property
    def tasks_bring(self) -> str:
        """The plural noun for what each task adds."""
        return "contexts" if all(run.is_domain_incremental for run in self.runs) else "classes"

    def area_against_joint(self, group: RunGroup, key: str) -> float | None:
        """Return the area under a metric's curve as a percentage of that of joint training.

        The curve runs over the number of classes learned. The result is None if no comparable
        group trained jointly, or if either lacks the metric.
        """
        joint = self._joint_training_for(group)
        if joint is None:
            return None
        if key == ENERGY.key and group.settings["energy_source"] != joint.settings["energy_source"]:
            return None

        area = _area_under_curve(group, key)
        joint_area = _area_under_curve(joint, key)
        if joint_area > 0 and np.isfinite(area):
            return 100 * area / joint_area
        return None

    def _joint_training_for(self, group: RunGroup) -> RunGroup | None:
        """Return the most similar group that trained jointly on each of the same tasks, if any."""
        candidates = [
            other
            for other in self.groups
            if _have_same_tasks(group, other) and _is_always_joint(other)
        ]

        def distance(other: RunGroup) -> tuple[bool, int]:
            differences = differing_names([group.settings, other.settings])
            return other.method != "joint", len(differences)

        return min(candidates, key=distance, default=None)


def compare_results(runs: Sequence[Run], settings: CostSettings) -> Comparison:
    """Group and rank the finished runs, and collect the caveats. This writes no file."""
    runs, left_out_caveats = rankable_runs(runs)
    evidence = read_evidence([run for run in runs if run.results.is_complete])
    finished = [run.results for run in evidence]
    settings = _with_carbon_of(finished, settings)
    groups = sorted(group_runs(evidence), key=_rank)
    task_differences = differing_tasks(groups)
    contenders = [] if task_differences else _leaders_among(groups)
    cost_choice = choose_cost(finished, contenders, settings)

    caveats = []
    if task_differences:
        caveats.append(tasks_differ_message(task_differences))
    caveats += cost_caveats(finished, cost_choice, settings)
    caveats += tracked_caveats(groups)
    caveats += evidence_caveats(evidence)
    if not task_differences:
        caveats += training_photos_caveats(groups)
    caveats += unfinished_caveats([run.results for run in runs])
    caveats += diagnosis_caveats(groups)
    caveats += left_out_caveats
    caveats += flag_caveats(finished)
    return Comparison(groups, cost_choice.cost, settings, caveats)


def _leaders_among(groups: Sequence[RunGroup]) -> list[RunGroup]:
    best, *others = groups
    leaders = [best]
    for group in others:
        gap = accuracy_gap(best, group)
        if gap.size <= min(gap.margin, WIDEST_TIE_POINTS):
            leaders.append(group)
    return leaders


def _with_carbon_of(runs: Sequence[Results], settings: CostSettings) -> CostSettings:
    """Return the settings with the carbon rate that all runs share, unless they have their own."""
    if settings.carbon or len({run.carbon for run in runs}) > 1:
        return settings
    stored = runs[0].settings
    return settings.model_copy(
        update={name: stored.get(name) for name in CarbonSettings.model_fields}
    )


def rankable_runs(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Return the runs that have an accuracy for every task, and a caveat naming any others.

    A run lacks one if it was updated after the validation photos of old classes were removed.

    Raises:
        InputError: No run is left, or none of those left has finished.
    """
    rankable = []
    names_by_cause = defaultdict(list)
    for run in runs:
        results = run.results
        has_accuracies = all(metric.ACCURACY_TOP1 in task.metrics for task in results.tasks)
        if results.is_tracked and not (has_accuracies and results.tasks):
            names_by_cause["a tracked task has no logged accuracy"].append(results.name)
        elif not has_accuracies:
            cause = "validation photos were gone, so a task has no accuracy on all classes"
            names_by_cause[cause].append(results.name)
        else:
            rankable.append(run)

    causes = [f"{cause}: {list_some(names)}." for cause, names in names_by_cause.items()]
    if causes and not rankable:
        raise InputError(f"No run can be ranked, as {causes[0]}", "Name other runs.")
    caveats = [f"Left out, as {cause}" for cause in causes]

    if not any(run.results.is_complete for run in rankable):
        names = [run.results.name for run in rankable]
        raise InputError(
            f"No run has finished all its tasks: {list_some(names)}.",
            "Wait for one to finish, or continue one with: recil resume RUN",
        )
    return rankable, caveats


def differing_tasks(groups: Sequence[RunGroup]) -> list[str]:
    """Return the names of the settings that give the groups different tasks or scored photos."""
    names = differing_names([group.task_settings for group in groups])
    if any(group.is_tracked for group in groups):
        names = _differing_as_stated(groups, names)
    scored_subset = groups[0].evidence[0].scored_subset
    if differ_in_photos(groups, scored_subset):
        return names or [f"{scored_subset} photos"]
    if all(run.split for group in groups for run in group.evidence):
        # They are known to score the same photos, whatever the folder and the way of splitting.
        return [name for name in names if name not in ("data", "split")]
    return names


def _differing_as_stated(groups: Sequence[RunGroup], names: Sequence[str]) -> list[str]:
    """Correct the differing `names` for tracked runs, which may say little about their tasks."""
    data_names = {
        PurePath(group.settings["data"]).name for group in groups if "data" in group.settings
    }
    differing = [name for name in names if name != "data" or len(data_names) > 1]
    if "increments" not in names and len({len(group.increments) for group in groups}) > 1:
        differing.append("their number of tasks")
    return differing


def tasks_differ_message(setting_names: Sequence[str]) -> str:
    return f"The runs differ in {', '.join(setting_names)}, so their tasks differ too."


def _rank(group: RunGroup) -> tuple[float, float]:
    """Order groups by falling accuracy, and equally accurate ones by FLOPs, which have no noise."""
    flops = fmean(FLOPS.total(run) or 0 for run in group.runs)
    return -round(group.accuracy.mean, 6), flops


def _without_needless_retraining(groups: Sequence[RunGroup]) -> list[RunGroup]:
    """Drop the groups that retrain needlessly, except where their method has no other group."""
    methods_with_alternative = {group.method for group in groups if not group.retrains_needlessly}
    return [
        group
        for group in groups
        if not (group.retrains_needlessly and group.method in methods_with_alternative)
    ]


def _have_same_tasks(group: RunGroup, other: RunGroup) -> bool:
    if group.is_tracked or other.is_tracked:
        return not differing_tasks([group, other])
    return group.task_settings == other.task_settings


def _is_always_joint(group: RunGroup) -> bool:
    return all(task.kind == "joint" for run in group.runs for task in run.tasks)


def _area_under_curve(group: RunGroup, key: str) -> float:
    means = [point.mean for point in group.series(key)]
    return float(np.trapezoid(means, group.learned_counts))
