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

from recil.config.declared import Trait
from recil.config.presets import BUILT_IN_METHODS, LEARN
from recil.config.resolve import stands_for_learn
from recil.config.settings import RunRequest
from recil.config.validation import flatten
from recil.reports.compare.evidence import Evidence
from recil.runs.accuracy import Accuracy, mean_accuracy
from recil.runs.migration import IMPLIED_METHOD_SETTINGS
from recil.runs.results import Results

SEED_AND_ORDER_SETTINGS = RunRequest.names_with(Trait.SHUFFLES)
TASK_SETTINGS = RunRequest.names_with(Trait.TASKS)
_BOOKKEEPING = RunRequest.names_with(Trait.BOOKKEEPING)
_NAMED_FIRST = ("data", "experiment", "profile", "backbone", "engine", "joint_update")
_OWN = "method_settings."  # the prefix of a method's own settings
_TUNING_SCHEDULES = (f"{_OWN}adapter_tuning.", f"{_OWN}full_tuning.")

Figure = Callable[[Results], float | None]
_Grouped = tuple[dict[str, str], list[Evidence]]  # shared settings, and the runs that have them


@dataclass(frozen=True)
class Spread:
    """A mean over seeds and class orders, with its standard deviation."""

    mean: float
    sd: float | None = None  # the sample's standard deviation, unknown for a single value

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def spelled(self, spell: Callable[[float], str]) -> str:
        """Return "mean ± deviation", with each number formatted by `spell`.

        A deviation under 0.01% of the mean, such as a byte of a model, is left out.
        """
        if self.sd and self.sd >= 1e-4 * abs(self.mean):
            return f"{spell(self.mean)} ± {spell(self.sd)}"
        return spell(self.mean)


@dataclass(frozen=True, eq=False)
class RunGroup:
    """The runs of one setting, which differ only in seed and class order."""

    label: str
    settings: Mapping[str, str]  # the settings that its runs share, keyed by dotted name
    evidence: Sequence[Evidence]  # one for each run

    @property
    def name(self) -> str:
        """The label as it reads inside a sentence: "der (joint_update=13)"."""
        method, _, rest = self.label.partition(", ")
        return f"{method} ({rest})" if rest else method

    @property
    def runs(self) -> list[Results]:
        return [one.results for one in self.evidence]

    @property
    def is_order_free(self) -> bool:
        return self.runs[0].typed_settings.is_order_free

    @property
    def retrains(self) -> bool:
        """Whether any task after the first was a joint one."""
        return any(task.kind == "joint" for run in self.runs for task in run.tasks[1:])

    @property
    def is_undertrained(self) -> bool:
        return any(task.diagnosis.keys() - {"bias"} for run in self.runs for task in run.tasks)

    @property
    def accuracy_key(self) -> str:
        """The accuracy that it is judged by: that on the test or on the validation photos."""
        return self.evidence[0].key

    @property
    def increments(self) -> list[int]:
        return self.runs[0].increments

    @property
    def task_settings(self) -> dict[str, str]:
        """The settings that decide which classes and photos the tasks have."""
        named = self.settings.items()
        return {name: value for name, value in named if name.split(".")[0] in TASK_SETTINGS}

    def spread(self, figure: Figure) -> Spread | None:
        """Return a figure's mean and deviation over the runs, or None if any run lacks it."""
        return Spread.of(values) if (values := self.repeats(figure)) else None

    def repeats(self, figure: Figure) -> list[float]:
        """Return a figure for each seed and class order, or nothing if any run lacks it."""
        by_repetition = defaultdict(list)
        for run in self.runs:
            if (value := figure(run)) is None:
                return []
            by_repetition[seed_and_order(run)].append(value)
        return [fmean(values) for values in by_repetition.values()]

    def summary(self, key: str) -> Spread | None:
        """Return the mean and deviation of a summary metric, or None if any run lacks it."""
        return self.spread(lambda run: run.summary.get(key))

    def at(self, task: int, key: str) -> Spread | None:
        """Return the mean and deviation of one task's metric, or None if any run lacks it."""
        return self.spread(lambda run: run.tasks[task].metrics.get(key))

    def last_accuracy(self, key: str) -> Accuracy | None:
        """Return an accuracy after the last task with its evidence, as a mean over the runs."""
        return mean_accuracy([run.tasks[-1].accuracy(key) for run in self.runs])

    def average_accuracy(self, key: str) -> Accuracy | None:
        """Return an accuracy with its evidence, as a mean over the tasks and the runs."""
        return mean_accuracy([task.accuracy(key) for run in self.runs for task in run.tasks])

    def series(self, key: str) -> list[Spread]:
        """Return a metric's mean and deviation for each task. An unknown mean is NaN."""
        return [self.at(task, key) or Spread(math.nan) for task in range(len(self.increments))]


def group_runs(runs: Sequence[Evidence], ignoring: Collection[str] = ()) -> list[RunGroup]:
    """Group runs by their settings, method code and photos, in order of first appearance.

    The energy source counts as a setting, so energy from two sources is never averaged.
    """
    grouped: dict[tuple[tuple[str, str], ...], list[Evidence]] = defaultdict(list)
    for run in runs:
        own = settings_of(run.results)
        if own.get("split") == "session" and not run.held_out_sessions:
            own["split"] = "group"  # which it amounted to
        names = sorted(own.keys() - {*SEED_AND_ORDER_SETTINGS, *ignoring})
        grouped[tuple((name, own[name]) for name in names)].append(run)
    groups = [(dict(key), members) for key, members in grouped.items()]
    groups = _divided(groups, "code", _has_other_code, lambda one: _code(one)[:6])
    groups = _divided(groups, "photos", _has_other_photos, lambda one: one.photos_digest)
    settings = [shared for shared, _ in groups]
    return list(map(RunGroup, _labels(settings), settings, (members for _, members in groups)))


def _divided(
    groups: Sequence[_Grouped],
    name: str,
    differ: Callable[[Evidence, Evidence], bool],
    digest: Callable[[Evidence], str],
) -> list[_Grouped]:
    """Divide each group whose runs `differ`. Its parts get a `digest` as the setting `name`."""
    divided: list[_Grouped] = []
    for shared, runs in groups:
        parts: list[list[Evidence]] = []
        for run in runs:
            if alike := [part for part in parts if not any(differ(run, one) for one in part)]:
                alike[0].append(run)
            else:
                parts.append([run])
        if len(parts) == 1:
            divided.append((shared, runs))
        else:
            divided += [(shared | {name: digest(part[0])}, part) for part in parts]
    return divided


def _code(run: Evidence) -> str:
    return str(run.results.environment.get("method_sha256"))


def _has_other_code(run: Evidence, other: Evidence) -> bool:
    """Return whether the method's file differs. Built-in ones compute alike in all releases."""
    versions = {one.results.environment.get("version") for one in (run, other)}
    is_new_release = run.results.typed_settings.method in BUILT_IN_METHODS and len(versions) > 1
    return _code(run) != _code(other) and not is_new_release


def _has_other_photos(run: Evidence, other: Evidence) -> bool:
    return run.has_other_photos(other, run.digests)


def settings_of(run: Results) -> dict[str, str]:
    """Return the settings that affect a run's results, as text keyed by dotted name."""
    names = type(run.typed_settings).model_fields.keys() - _BOOKKEEPING
    settings = {name: value for name, value in run.settings.items() if name in names}
    settings.setdefault("effort", None)  # it tells a searched layer-lda from a plain one
    settings["increments"] = run.increments
    settings["device"] = run.environment.get("device")
    settings["energy_source"] = run.energy_source
    if stands_for_learn(run.typed_settings):
        settings["method"] = LEARN
    texts = {name: _text(value) for name, value in flatten(settings)}
    if texts.get("precision") != "bf16":  # it has no effect then
        texts.pop(f"{_OWN}mixed_precision", None)
    is_tuned = texts.get(f"{_OWN}tune") == "true"
    return {
        name: text
        for name, text in texts.items()
        if text != _implied(name) and (is_tuned or not name.startswith(_TUNING_SCHEDULES))
    }


def _implied(name: str) -> str | None:
    return IMPLIED_METHOD_SETTINGS.get(name.rpartition(".")[2])


def seed_and_order(run: Results, tasks: int | None = None) -> tuple[int, tuple[str, ...]]:
    """Return a run's seed, and the class order of its first `tasks` tasks (by default all)."""
    return run.typed_settings.seed, tuple(
        name for task in run.tasks[:tasks] for name in task.classes
    )


def differing(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the names of the settings whose values differ.

    A method's own settings are compared only among the runs of that method.
    """

    def differs(name: str) -> bool:
        if not name.startswith(_OWN):
            return len({one[name] for one in settings if name in one}) > 1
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
