"""Gathers what tops a report or a plan: the choice's yearly cost, its retraining and its risks."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from recil import metric
from recil.config.joint_updates import JointUpdates
from recil.config.presets import ORDER_FREE_METHODS
from recil.data.framing import framing_of
from recil.data.pictures import picture_of
from recil.data.sources import open_source
from recil.energy.window import JOULES_PER_KWH
from recil.runs import net_energy
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer, worst_first
from recil.runs.headline import photo_noun
from recil.runs.photos import source_of
from recil.runs.results import Results
from recil.support.errors import InputError
from recil.support.units import counted, mass, money, significant
from recil.workflows.compare.comparison import Comparison
from recil.workflows.compare.costs import ENERGY, energy_meaning
from recil.workflows.compare.evidence import Evidence
from recil.workflows.compare.finding import (
    SYNTHETIC,
    one_seed_warning,
    too_high_warning,
    untested_warning,
)
from recil.workflows.compare.groups import RunGroup
from recil.workflows.compare.settings import CostSettings

_WEAKEST_CLASSES, _PHOTOS_A_CLASS = 3, 3
_DAYS_A_YEAR = 365
_ASSUMED_PRICE_PER_KWH = 0.25
_EXAMPLE_PREDICTIONS_PER_DAY = 10_000
ORDER_FREE = "Learning class by class gives this method the same model as retraining would."
HOW_TO_TRY = "To try it, add a run with --joint-update every:N."


class YearlyCost(NamedTuple):
    kwh: float | None  # None if it is unknown
    figure: str
    details: list[str]

    def __str__(self) -> str:
        return f"Cost a year: {self.figure}. {' '.join(self.details)}"


class WeakClass(NamedTuple):
    name: str
    accuracy: Accuracy
    mistakes: list[tuple[Answer, str | None]]  # each with its picture, if the photo is here


@dataclass(frozen=True)
class Decision:
    """A chosen setting's yearly cost, retraining, weakest classes and main caveat."""

    yearly: YearlyCost
    retraining: tuple[str, list[str]]  # a few words, and sentences that explain them
    scored_run: Evidence  # the run whose classes are shown
    caveat: str

    @property
    def photo_noun(self) -> str:
        return photo_noun(self.scored_run.key)

    def weakest_classes(self) -> list[WeakClass]:
        run = self.scored_run
        last, recipe = run.results.tasks[-1], run.results.recipe
        is_test = run.key == metric.ACCURACY_TEST
        try:
            source = (
                open_source(str(recipe.test), recipe.zip_encoding)
                if is_test
                else source_of(run.run)
            )
        except InputError:
            source = None
        by_class = worst_first(last.test_accuracy_by_class if is_test else last.accuracy_by_class)
        weak = []
        for name, accuracy in list(by_class.items())[:_WEAKEST_CLASSES]:
            wrong = [one for one in run.last_answers if one.truth == name and not one.is_right]
            surest = sorted(wrong, key=lambda one: -one.score)[:_PHOTOS_A_CLASS]
            shown = [
                (one, picture_of(source, framing_of(recipe), one.file) if source else None)
                for one in surest
            ]
            if accuracy.accuracy < 100:
                weak.append(WeakClass(name, accuracy, shown))
        return weak


def decide(comparison: Comparison) -> Decision | None:
    """Return the decision for the recommended setting, or None if there is none."""
    if (group := comparison.recommended) is None:
        return None
    task_kwh = None
    if group.spread(ENERGY.total):
        by_task = zip(*(run.tasks for run in group.runs), strict=True)
        task_kwh = [fmean(task.metrics[ENERGY.key] for task in same) for same in by_task]
    return Decision(
        yearly_cost(group.runs, task_kwh, comparison.settings),
        _retraining_of(group, comparison.groups),
        group.evidence[0],
        main_caveat(group, one_seed_warning(comparison), comparison.caveats),
    )


def main_caveat(group: RunGroup, on_accuracy: Sequence[str], others: Sequence[str]) -> str:
    """Return the caveat that matters most. Doubts about accuracy come before those about cost."""
    if any(run.synthetic_data for run in group.runs):
        return SYNTHETIC
    caveats = [
        too_high_warning([group]),
        untested_warning(group),
        *on_accuracy,
        _unmeasured(group.runs),
        *others,
    ]
    return next(filter(None, caveats), None) or (
        f"These figures hold for photos like the {photo_noun(group.accuracy_key)}s. After a change "
        "of camera, light or background, check the model with `recil evaluate`."
    )


def _unmeasured(runs: Sequence[Results]) -> str | None:
    if not any(run.energy_source in ("estimate", "simulated") for run in runs):
        return None
    return f"Energy is {energy_meaning(runs)}. For a real bill, give --meter a plug's address."


def yearly_cost(
    runs: Sequence[Results], task_kwh: Sequence[float] | None, settings: CostSettings
) -> YearlyCost:
    """Return the net energy and the price of a year with a task every `days_per_task` days.

    `task_kwh` is each task's training energy. Task 0 is paid once, so the later ones set the rate.
    """
    if task_kwh is None:
        return YearlyCost(None, "Unknown", ["The runs have no energy total. Give them a --meter."])
    tasks_a_year = _DAYS_A_YEAR / settings.days_per_task
    learning_kwh = tasks_a_year * fmean(task_kwh[1:] or task_kwh)
    is_noise = all(map(ENERGY.is_too_small, runs))
    what = "an update" if len(task_kwh) > 1 else "learning everything anew"
    details = [
        f"Training, with {what} every {settings.days_per_task:g} days: "
        + (f"{net_energy.TOO_SMALL}." if is_noise else f"{_kwh(learning_kwh)}.")
    ]
    total_kwh = learning_kwh
    if overheads := [kwh for kwh in map(_overhead_kwh_a_task, runs) if kwh is not None]:
        total_kwh += (overhead_kwh := tasks_a_year * fmean(overheads))
        details.append(f"Start-up, evaluation and export: {_kwh(overhead_kwh)}.")
    use_kwh, use = _use(runs, settings)
    total_kwh += use_kwh
    details += [use, f"Net energy, {energy_meaning(runs)}."]
    if is_noise and total_kwh == learning_kwh:
        return YearlyCost(None, net_energy.TOO_SMALL.capitalize(), details)

    if (price := settings.price_per_kwh) is None:
        price = _ASSUMED_PRICE_PER_KWH
        details.append(
            f"The price is assumed: {price} {settings.currency} a kWh (--price-per-kwh)."
        )
    if settings.co2_g_per_kwh is not None:
        details.append(f"That is {mass(total_kwh * settings.co2_g_per_kwh)} of CO₂.")
    return YearlyCost(
        total_kwh, f"{_kwh(total_kwh)}, {money(total_kwh * price, settings.currency)}", details
    )


def _overhead_kwh_a_task(run: Results) -> float | None:
    """Return the energy of a run's jobs outside their windows, per task, or None if unknown."""
    jobs, windows = net_energy.of_jobs(run), net_energy.of_tasks(run.tasks)
    if not (jobs and windows):
        return None
    use_kwh = sum(max(0, window.net_j or 0) for window in run.use_windows) / JOULES_PER_KWH
    lost_kwh = run.summary.get(metric.SUMMARY_ENERGY_LOST_KWH, 0)
    return max(0, jobs.kwh - windows.kwh - use_kwh - lost_kwh) / len(run.tasks)


def _use(runs: Sequence[Results], settings: CostSettings) -> tuple[float, str]:
    """Return a year's energy of the predictions that were asked for, and a sentence about it."""
    metered = [run.inference for run in runs if metric.SUMMARY_INFERENCE_J in run.summary]
    stations = [run.station for run in runs if metric.SUMMARY_STATION_J in run.summary]
    at_rate = [one for one in map(net_energy.of_a_prediction, stations) if one]
    each = [one for one in at_rate if not one.is_too_small]
    each = each or [one for one in map(net_energy.of_a_prediction, metered) if one]
    if not each:
        return 0, "Predictions are left out, since they were not metered."
    if all(one.is_too_small for one in each):
        return 0, f"Predictions are left out, since they were {net_energy.TOO_SMALL}."
    per_day = settings.predictions_per_day or _EXAMPLE_PREDICTIONS_PER_DAY
    kwh = fmean(one.kwh for one in each) * per_day * _DAYS_A_YEAR
    if settings.predictions_per_day:
        return kwh, f"{per_day:,.10g} predictions a day: {_kwh(kwh)}."
    example = f"{per_day:,} a day would add {_kwh(kwh)}"
    return 0, f"Predictions are left out: {example} (--predictions-per-day)."


def _kwh(value: float) -> str:
    return f"{significant(value)} kWh"


def is_order_free(group: RunGroup) -> bool:
    is_tuned = group.settings.get("method_settings.tune") == "true"
    return group.settings["method"] in ORDER_FREE_METHODS and not is_tuned


def rule_in_words(rule: JointUpdates) -> str:
    if rule.below_percent:
        return f"retrained whenever accuracy has fallen below {rule.below_percent:g}%"
    if rule.every:
        return f"retrained every {counted(rule.every, 'task').removeprefix('1 ')}"
    if not rule.tasks:
        return "never retrained"
    return f"retrained at {'tasks' if len(rule.tasks) > 1 else 'task'} {ranges(rule.tasks)}"


def ranges(tasks: Sequence[int]) -> str:
    """Return task numbers as text, with runs of three or more shortened: "1, 4–7"."""
    stretches = np.split(np.array(tasks), np.flatnonzero(np.diff(tasks) > 1) + 1)
    parts = [
        f"{one[0]}–{one[-1]}" if len(one) > 2 else ", ".join(map(str, one)) for one in stretches
    ]
    return ", ".join(parts) or "none"


def _retraining_of(group: RunGroup, among: Sequence[RunGroup]) -> tuple[str, list[str]]:
    """Return a group's retraining in a few words, and what the groups `among` show about it."""
    to_plan = "`recil plan RUNS --min-accuracy A` finds the cheapest schedule for a target."
    if is_order_free(group):
        return "None needed", [ORDER_FREE]
    later = [task.kind for run in group.runs for task in run.tasks[1:]]
    if not later:
        return "Not tried", ["The runs have one task. Give --increments to learn in several."]
    if "incremental" not in later:
        return "Retrained every task", [to_plan]
    same_method = [one for one in among if one.settings["method"] == group.settings["method"]]
    runs = [run for one in same_method for run in one.runs]
    if not any(task.kind == "joint" for run in runs for task in run.tasks[1:]):
        return "Not tried", [f"No run of this method retrained on all photos. {HOW_TO_TRY}"]
    words = rule_in_words(JointUpdates.parse(group.settings["joint_update"]))
    return words.capitalize(), ["That is the best of the schedules that were run.", to_plan]
