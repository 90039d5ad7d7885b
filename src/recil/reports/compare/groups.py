"""Groups runs by setting, so that the runs of a group differ only in seed and class order."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, stdev
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from recil.config.presets import BUILT_IN_METHODS
from recil.reports.compare.costs import task_metric
from recil.reports.compare.evidence import RunEvidence
from recil.reports.compare.run_settings import (
    SEED_AND_ORDER_SETTINGS,
    TASK_SETTINGS,
    effective_settings,
    labels_for,
)
from recil.runs.accuracy import Accuracy, mean_accuracy
from recil.runs.results import Results

RunValue = Callable[[Results], float | None]  # reads a number from a run, or None if it lacks it

_DIGEST_LENGTH_IN_LABELS = 6


@dataclass(frozen=True)
class Spread:
    """A mean over seeds and class orders, with its standard deviation."""

    mean: float
    sd: float | None = None  # the sample's standard deviation, unknown for a single value

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        sd = stdev(values) if len(values) > 1 else None
        return cls(fmean(values), sd)

    def as_text(self, format_number: Callable[[float], str]) -> str:
        """Return "mean ± deviation".

        A deviation under 0.01% of the mean, such as a byte of a model, is left out.
        """
        if self.sd and self.sd >= 1e-4 * abs(self.mean):
            return f"{format_number(self.mean)} ± {format_number(self.sd)}"
        return format_number(self.mean)


@dataclass(frozen=True, eq=False)
class RunGroup:
    """The runs of one setting, which differ only in seed and class order."""

    label: str  # the method, and what tells the group from others: "der, joint_update=13"
    settings: Mapping[str, str]  # the settings that its runs share, keyed by dotted name
    evidence: Sequence[RunEvidence]  # one for each run

    @property
    def name(self) -> str:
        """The label as it reads inside a sentence: "der (joint_update=13)"."""
        method, _, rest = self.label.partition(", ")
        return f"{method} ({rest})" if rest else method

    @property
    def method(self) -> str:
        return self.settings["method"]

    @property
    def runs(self) -> list[Results]:
        return [run.results for run in self.evidence]

    @property
    def increments(self) -> list[int]:
        """The number of new classes in each task."""
        return self.runs[0].increments

    @property
    def learned_counts(self) -> NDArray[np.int64]:
        """The number of classes after each task. Each context of a class counts as one."""
        classes = np.cumsum(self.increments)
        return np.cumsum(classes) if self.runs[0].is_domain_incremental else classes

    @property
    def task_settings(self) -> dict[str, str]:
        """The settings that decide which classes and photos the tasks have."""
        return {
            name: value
            for name, value in self.settings.items()
            if name.split(".")[0] in TASK_SETTINGS
        }

    @property
    def is_tracked(self) -> bool:
        """Whether the user's own code has trained its runs."""
        return self.runs[0].is_tracked

    @property
    def is_order_free(self) -> bool:
        """Whether learning task by task gives its method the same model as joint training."""
        return not self.is_tracked and self.runs[0].typed_settings.is_order_free

    @property
    def retrains(self) -> bool:
        """Whether any task after the first was a joint one."""
        return any(task.kind == "joint" for run in self.runs for task in run.tasks[1:])

    @property
    def retrains_needlessly(self) -> bool:
        return self.is_order_free and self.retrains

    @property
    def symptoms(self) -> set[str]:
        """The names of the training problems that were diagnosed in any of its tasks."""
        tasks = [task for run in self.runs for task in run.tasks]
        return {symptom for task in tasks for symptom in task.diagnosis}

    @property
    def is_undertrained(self) -> bool:
        return bool(self.symptoms - {"bias"})

    @property
    def accuracy_key(self) -> str:
        """The metric that it is judged by: the test or the validation accuracy."""
        return self.evidence[0].accuracy_key

    @property
    def accuracy_by_seed(self) -> list[float]:
        """The accuracy in percent, averaged over the tasks, for each seed and class order."""
        key = self.accuracy_key
        return self.values_by_seed(lambda run: fmean(task.metrics[key] for task in run.tasks))

    @property
    def accuracy(self) -> Spread:
        """The accuracy in percent, averaged over the tasks. Groups are ranked by its mean."""
        return Spread.of(self.accuracy_by_seed)

    def values_by_seed(self, value_of: RunValue) -> list[float]:
        """Return a value for each seed and class order, or an empty list if any run lacks it.

        Runs that repeat both are averaged, since they say nothing about the spread.
        """
        repeated_values = defaultdict(list)
        for run in self.runs:
            value = value_of(run)
            if value is None:
                return []
            repeated_values[seed_and_order(run)].append(value)
        return [fmean(values) for values in repeated_values.values()]

    def spread(self, value_of: RunValue) -> Spread | None:
        """Return a value's mean and deviation over the runs, or None if any run lacks it."""
        values = self.values_by_seed(value_of)
        return Spread.of(values) if values else None

    def summary(self, key: str) -> Spread | None:
        """Return the mean and deviation of a summary metric, or None if any run lacks it."""
        return self.spread(lambda run: run.summary.get(key))

    def task_metric(self, task: int, key: str) -> Spread | None:
        """Return the mean and deviation of one task's metric, or None if any run lacks it."""
        return self.spread(lambda run: task_metric(run.tasks[task], key))

    def series(self, key: str) -> list[Spread]:
        """Return a metric's mean and deviation for each task. An unknown mean is NaN."""
        tasks = range(len(self.increments))
        return [self.task_metric(task, key) or Spread(math.nan) for task in tasks]

    def last_accuracy(self, key: str) -> Accuracy | None:
        """Return an accuracy after the last task with its interval, as a mean over the runs."""
        return mean_accuracy([run.tasks[-1].accuracy(key) for run in self.runs])

    def average_accuracy(self, key: str) -> Accuracy | None:
        """Return an accuracy with its interval, as a mean over the tasks and the runs."""
        return mean_accuracy([task.accuracy(key) for run in self.runs for task in run.tasks])


def seed_and_order(run: Results, task_count: int | None = None) -> tuple[object, tuple[str, ...]]:
    """Return a run's seed, and the class order of its first `task_count` tasks (by default all)."""
    class_order = tuple(name for task in run.tasks[:task_count] for name in task.classes)
    return run.settings["seed"], class_order


class _UnlabelledGroup(NamedTuple):
    settings: dict[str, str]
    runs: list[RunEvidence]


def group_runs(runs: Sequence[RunEvidence], ignoring: Collection[str] = ()) -> list[RunGroup]:
    """Group runs by their settings, method code and photos, in order of first appearance.

    The energy source counts as a setting, so energy from two sources is never averaged.

    Args:
        runs: The runs to group.
        ignoring: Names of further settings in which the runs of one group may differ.
    """
    groups = _group_by_settings(runs, ignoring)
    groups = _split_groups(groups, "code", differ=_has_other_code, digest_of=_code_digest)
    groups = _split_groups(
        groups, "photos", differ=_has_other_photos, digest_of=lambda run: run.photos_digest
    )
    labels = labels_for([group.settings for group in groups])
    return [
        RunGroup(label, group.settings, group.runs)
        for label, group in zip(labels, groups, strict=True)
    ]


def _group_by_settings(
    runs: Sequence[RunEvidence], ignoring: Collection[str]
) -> list[_UnlabelledGroup]:
    runs_by_settings = defaultdict(list)
    for run in runs:
        settings = effective_settings(run.results)
        if settings.get("split") == "session" and not run.was_split_by_session:
            settings["split"] = "group"  # the split that it fell back on
        for name in (*SEED_AND_ORDER_SETTINGS, *ignoring):
            settings.pop(name, None)
        runs_by_settings[tuple(sorted(settings.items()))].append(run)
    return [_UnlabelledGroup(dict(items), members) for items, members in runs_by_settings.items()]


def _split_groups(
    groups: Sequence[_UnlabelledGroup],
    setting_name: str,
    differ: Callable[[RunEvidence, RunEvidence], bool],
    digest_of: Callable[[RunEvidence], str],
) -> list[_UnlabelledGroup]:
    """Split each group whose runs `differ`, and give its parts a digest as a further setting."""
    split_groups = []
    for group in groups:
        parts = _partition(group.runs, differ)
        if len(parts) == 1:
            split_groups.append(group)
            continue
        for part in parts:
            digest = digest_of(part[0])[:_DIGEST_LENGTH_IN_LABELS]
            split_groups.append(_UnlabelledGroup(group.settings | {setting_name: digest}, part))
    return split_groups


def _partition(
    runs: Sequence[RunEvidence], differ: Callable[[RunEvidence, RunEvidence], bool]
) -> list[list[RunEvidence]]:
    """Put each run into the first part in which it differs from no member."""
    parts: list[list[RunEvidence]] = []
    for run in runs:
        for part in parts:
            if not any(differ(run, member) for member in part):
                part.append(run)
                break
        else:
            parts.append([run])
    return parts


def _code_digest(run: RunEvidence) -> str:
    return str(run.results.environment.get("method_sha256"))


def _has_other_code(run: RunEvidence, other: RunEvidence) -> bool:
    """Return whether the file of the two runs' method was edited between them."""
    is_built_in = run.results.settings["method"] in BUILT_IN_METHODS
    version = run.results.environment.get("version")
    other_version = other.results.environment.get("version")
    if is_built_in and version != other_version:
        return False  # a built-in method gives the same results in every release
    return _code_digest(run) != _code_digest(other)


def _has_other_photos(run: RunEvidence, other: RunEvidence) -> bool:
    return any(run.has_other_photos(other, subset) for subset in run.digests)


def differ_in_photos(groups: Sequence[RunGroup], subset: str) -> bool:
    """Return whether any two of the groups' runs are known to differ in a subset of the photos."""
    runs = [run for group in groups for run in group.evidence]
    return any(run.has_other_photos(other, subset) for run, other in combinations(runs, 2))
