"""Prints the pairs of classes that a model confuses, and where `recil explain` put its files."""

from collections.abc import Sequence

from recil.reports.explain.explanation import (
    CONFUSIONS_FILE,
    MAPS_FILE,
    MISFILES_FILE,
    Confusion,
    Explanation,
)
from recil.reports.tables import Table
from recil.reports.terminal.console import print_table, say
from recil.units import counted

_MAX_PRINTED_PAIRS = 5


def print_explanation(explanation: Explanation) -> None:
    pairs = explanation.confusions
    folder = explanation.folder

    say(explanation.title)
    if explanation.validation_photos:
        wrong = sum(pair.mistakes for pair in pairs)
        say(f"{wrong:,} of {explanation.validation_photos:,} validation photos are misclassified.")
    if pairs:
        print_table(_confusion_table(pairs[:_MAX_PRINTED_PAIRS]), text_columns=2)
        say(f"All {counted(len(pairs), 'confused pair')}: {folder / CONFUSIONS_FILE}")
    say(f"The maps of {counted(len(explanation.photos), 'photo')}: {folder / MAPS_FILE}")
    if explanation.misfiled:
        say(f"Photos that may lie in the wrong class: {folder / MISFILES_FILE}")


def _confusion_table(pairs: Sequence[Confusion]) -> Table:
    headings = ["Class", "Mistaken for", "Photos", "The other way"]
    rows = [
        [
            pair.first,
            pair.second,
            f"{pair.first_as_second} of {pair.first_photos}",
            f"{pair.second_as_first} of {pair.second_photos}",
        ]
        for pair in pairs
    ]
    return Table(headings, rows)
