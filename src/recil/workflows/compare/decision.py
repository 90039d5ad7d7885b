"""Gathers what a decision needs, for the top of a report: the choice, its cost and its risks."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from recil import metric
from recil.data.framing import framing_of
from recil.data.pictures import picture_of
from recil.data.sources import open_source
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer, worst_first
from recil.runs.headline import photo_noun
from recil.runs.results import Results
from recil.support.errors import InputError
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
from recil.workflows.compare.retraining import retraining_of
from recil.workflows.compare.yearly import YearlyCost, yearly_cost

_WEAKEST_CLASSES, _PHOTOS_A_CLASS = 3, 3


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
            source = open_source(str(recipe.test if is_test else recipe.data), recipe.zip_encoding)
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
        retraining_of(group, comparison.groups),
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
