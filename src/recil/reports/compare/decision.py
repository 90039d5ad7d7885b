"""Gathers what tops a report or a plan: the choice's yearly cost, its retraining and its risks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recil import metric
from recil.config.schedules import JointUpdates
from recil.data.framing import framing_of
from recil.data.sources import open_source
from recil.errors import InputError
from recil.reports.compare.bill import YearlyCost, yearly_cost_of
from recil.reports.compare.comparison import Comparison
from recil.reports.compare.costs import energy_meaning
from recil.reports.compare.evidence import Evidence
from recil.reports.compare.finding import (
    SYNTHETIC,
    one_seed_warning,
    too_high_warning,
    untested_warning,
)
from recil.reports.compare.groups import RunGroup
from recil.reports.page import picture_of
from recil.reports.wording import photo_noun
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer, worst_first
from recil.runs.results import Results
from recil.runs.split_file import source_of
from recil.units import counted

_WEAKEST_CLASSES, _PHOTOS_A_CLASS = 3, 3
ORDER_FREE = "Learning class by class gives this method the same model as retraining would."
HOW_TO_TRY = "To try it, add a run with --joint-update every:N."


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
        last, recipe = run.results.tasks[-1], run.results.typed_settings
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
    return Decision(
        yearly_cost_of(group, comparison.settings),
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
    if group.is_order_free:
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
