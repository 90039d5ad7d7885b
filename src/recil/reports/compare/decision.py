"""Gathers what a report or a plan says of its choice: its yearly bill, retraining and risks."""

from dataclasses import dataclass
from typing import NamedTuple

from recil import metric
from recil.data.framing import framing_of
from recil.data.source import Source
from recil.data.source_lookup import open_source
from recil.errors import InputError
from recil.reports.compare.bill import YearlyBill, bill_of_group
from recil.reports.compare.caveats import main_caveat
from recil.reports.compare.comparison import Comparison
from recil.reports.compare.evidence import RunEvidence
from recil.reports.compare.wording import Tile, describe_bill, describe_retraining, one_seed_warning
from recil.reports.page import embedded_thumbnail
from recil.reports.wording import photo_noun
from recil.runs.accuracy import Accuracy
from recil.runs.answers import Answer, worst_first
from recil.runs.split_file import source_of

_CLASSES_SHOWN = 3
_MISTAKES_SHOWN_PER_CLASS = 3


class WeakClass(NamedTuple):
    """A class that the last model often gets wrong, with its most confident mistakes."""

    name: str
    accuracy: Accuracy
    mistakes: list[tuple[Answer, str | None]]  # each with its thumbnail, if the photo is readable


@dataclass(frozen=True)
class Decision:
    """What the template `decision.html` shows of the chosen setting."""

    bill: YearlyBill
    retraining: Tile
    example_run: RunEvidence  # the run whose weakest classes are shown
    caveat: str  # the one that matters most

    @property
    def yearly_cost(self) -> Tile:
        return describe_bill(self.bill)

    @property
    def photo_noun(self) -> str:
        return photo_noun(self.example_run.accuracy_key)

    def weakest_classes(self) -> list[WeakClass]:
        """Return the least accurate classes, the worst first. This reads photos from the disk."""
        run = self.example_run
        last_task = run.results.tasks[-1]
        if run.accuracy_key == metric.ACCURACY_TEST:
            accuracy_by_class = last_task.test_accuracy_by_class
        else:
            accuracy_by_class = last_task.accuracy_by_class

        source = _open_scored_photos(run) if accuracy_by_class else None
        weakest = list(worst_first(accuracy_by_class).items())[:_CLASSES_SHOWN]
        return [
            WeakClass(name, accuracy, _most_confident_mistakes(run, name, source))
            for name, accuracy in weakest
            if accuracy.accuracy < 100
        ]


def decision_for(comparison: Comparison) -> Decision | None:
    """Return the decision for the recommended setting, or None if there is none."""
    group = comparison.recommended
    if group is None:
        return None
    return Decision(
        bill=bill_of_group(group, comparison.settings),
        retraining=describe_retraining(group, comparison.groups),
        example_run=group.evidence[0],
        caveat=main_caveat(group, one_seed_warning(comparison), comparison.caveats),
    )


def _open_scored_photos(run: RunEvidence) -> Source | None:
    """Return the source of the photos that a run was scored on, or None if it is not there."""
    settings = run.results.typed_settings
    try:
        if run.accuracy_key == metric.ACCURACY_TEST:
            return open_source(str(settings.test), settings.zip_encoding)
        return source_of(run.run)
    except InputError:
        return None


def _most_confident_mistakes(
    run: RunEvidence, class_name: str, source: Source | None
) -> list[tuple[Answer, str | None]]:
    wrong = [
        answer for answer in run.last_answers if answer.truth == class_name and not answer.is_right
    ]
    wrong.sort(key=lambda answer: -answer.score)
    framing = framing_of(run.results.typed_settings)

    mistakes = []
    for answer in wrong[:_MISTAKES_SHOWN_PER_CLASS]:
        thumbnail = embedded_thumbnail(source, framing, answer.file) if source else None
        mistakes.append((answer, thumbnail))
    return mistakes
