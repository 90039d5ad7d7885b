"""Groups runs by setting, so that the runs of a group differ only in seed and class order."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from statistics import fmean
from typing import Any, Self

from recil.runs.results import Results
from recil.support.nesting import flatten

SEED_AND_ORDER_SETTINGS = ("seed", "class_order", "order_seed")
# Runs that differ in one of these learn different tasks, so their accuracies are not comparable.
TASK_SETTINGS = ("data", "increments", "context", "train_context", "context_map", "split")
_BOOKKEEPING = (
    "out",
    "dry_run",
    "meter",
    "device",
    "truncate",
    "baseline_seconds",
    "baseline_watts",
    "inference_seconds",
)
_NAMED_FIRST = ("data", "experiment", "profile", "backbone", "engine", "joint_update")
_OWN = "method_settings."  # the prefix of a method's own settings
# Older runs did not record these settings, and behaved as these values do.
_IMPLIED = {
    "resnet18_weights": "a1_in1k",
    "optimiser": "sgd",
    "warm_up": "0.0",
    "frozen_statistics": "false",
    "imprint": "false",
    "initial_scale": "1.0",
    "balanced": "false",
    "tune": "false",
}
_TUNING_SCHEDULES = (f"{_OWN}adapter_tuning.", f"{_OWN}full_tuning.")

Figure = Callable[[Results], float | None]


@dataclass(frozen=True)
class Spread:
    """A mean over seeds and class orders, with its standard deviation."""

    mean: float
    sd: float | None = None  # the sample's standard deviation, unknown for a single value

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def clearly_exceeds(self, other: "Spread") -> bool:
        """Return whether the mean exceeds `other`'s by more than the sum of both deviations.

        The answer is False if either deviation is unknown.
        """
        if self.sd is None or other.sd is None:
            return False
        return self.mean - other.mean > self.sd + other.sd

    def spelled(self, spell: Callable[[float], str]) -> str:
        """Return "mean ± deviation", with each number formatted by `spell`."""
        return f"{spell(self.mean)} ± {spell(self.sd)}" if self.sd else spell(self.mean)


@dataclass(frozen=True, eq=False)
class RunGroup:
    """The runs of one setting, which differ only in seed and class order."""

    label: str
    settings: Mapping[str, str]  # the settings that its runs share, keyed by dotted name
    runs: Sequence[Results]

    @property
    def increments(self) -> list[int]:
        return self.runs[0].increments

    @property
    def task_settings(self) -> dict[str, str]:
        """The settings that decide which classes and photos the tasks have."""
        named = self.settings.items()
        return {name: value for name, value in named if name.split(".")[0] in TASK_SETTINGS}

    def spread(self, figure: Figure) -> Spread | None:
        """Return a figure's mean and deviation over the runs, or None if any run lacks it.

        Runs that repeat the same seed and class order count as one value.
        """
        by_repetition = defaultdict(list)
        for run in self.runs:
            if (value := figure(run)) is None:
                return None
            by_repetition[seed_and_order(run)].append(value)
        return Spread.of([fmean(values) for values in by_repetition.values()])

    def summary(self, key: str) -> Spread | None:
        """Return the mean and deviation of a summary metric, or None if any run lacks it."""
        return self.spread(lambda run: run.summary.get(key))

    def at(self, task: int, key: str) -> Spread | None:
        """Return the mean and deviation of one task's metric, or None if any run lacks it."""
        return self.spread(lambda run: run.tasks[task].metrics.get(key))

    def series(self, key: str) -> list[Spread]:
        """Return a metric's mean and deviation for each task. An unknown mean is NaN."""
        return [self.at(task, key) or Spread(math.nan) for task in range(len(self.increments))]


def group_runs(runs: Sequence[Results], ignoring: Collection[str] = ()) -> list[RunGroup]:
    """Group runs by their settings, in order of first appearance.

    The energy source counts as a setting, so energy from two sources is never averaged.
    """
    grouped: dict[tuple[tuple[str, str], ...], list[Results]] = defaultdict(list)
    for run in runs:
        shared = {
            name: value
            for name, value in settings_of(run).items()
            if name not in (*SEED_AND_ORDER_SETTINGS, *ignoring)
        }
        grouped[tuple(sorted(shared.items()))].append(run)
    settings = [dict(key) for key in grouped]
    return list(map(RunGroup, _labels(settings), settings, grouped.values()))


def settings_of(run: Results) -> dict[str, str]:
    """Return the settings that affect a run's results, as text keyed by dotted name."""
    settings = {name: value for name, value in run.settings.items() if name not in _BOOKKEEPING}
    settings["increments"] = run.increments
    settings["device"] = run.environment.get("device")
    settings["energy_source"] = run.energy_source
    texts = {name: _text(value) for name, value in flatten(settings)}
    is_tuned = texts.get(f"{_OWN}tune") == "true"
    return {
        name: text
        for name, text in texts.items()
        if text != _implied(name) and (is_tuned or not name.startswith(_TUNING_SCHEDULES))
    }


def _implied(name: str) -> str | None:
    return _IMPLIED.get(name.rpartition(".")[2])


def seed_and_order(run: Results, tasks: int | None = None) -> tuple[int, tuple[str, ...]]:
    """Return a run's seed, and the class order of its first `tasks` tasks (by default all)."""
    return run.recipe.seed, tuple(name for task in run.tasks[:tasks] for name in task.classes)


def differing(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the names of the settings whose values differ.

    A method's own settings are compared only among the runs of that method.
    """

    def differs(name: str) -> bool:
        if not name.startswith(_OWN):
            return len({one.get(name) for one in settings}) > 1
        values = {(one["method"], one.get(name)) for one in settings}
        return len(values) > len({method for method, _ in values})

    names = {name for one in settings for name in one}
    return list(filter(differs, sorted(names, key=_naming_order)))


def _labels(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Label each group with its method, and only the settings needed to tell it from the rest."""
    short = _shortener([value for one in settings for value in one.values()])
    labels = []
    for own in settings:
        rivals = [one for one in settings if one["method"] == own["method"]]
        parts, alike = [short(own["method"])], rivals
        for name in differing(rivals):
            if name in differing(alike):
                value = own.get(name, _implied(name) or "none")
                parts.append(f"{name.removeprefix(_OWN)}={short(value)}")
                alike = [one for one in alike if one.get(name) == own.get(name)]
        labels.append(", ".join(parts))
    return labels


def _shortener(values: Sequence[str]) -> Callable[[str], str]:
    """Return a function that cuts a path to its last part, unless that would be ambiguous."""
    paths = {value: PurePath(value).name for value in values if value.startswith("/")}
    names = list(paths.values())
    return lambda value: paths[value] if names.count(paths.get(value, "/")) == 1 else value


def _naming_order(name: str) -> tuple[int, str]:
    order = ("method", *_NAMED_FIRST)
    is_tuning_detail = name.startswith(_TUNING_SCHEDULES)  # after `tune`, which is a better label
    return order.index(name) if name in order else len(order) + is_tuning_detail, name


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "none" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
