"""Prints the pairs of classes that a model confuses."""

from recil.reports.explain.explanation import CONFUSIONS, MAPS, MISFILES, Explanation
from recil.reports.tables import Table
from recil.reports.terminal.console import print_table, say
from recil.units import counted

_MOST_PAIRS = 10


def print_explanation(explanation: Explanation) -> None:
    pairs = explanation.confusions
    say(explanation.title)
    if explanation.validation_photos:
        wrong = sum(pair.first_as_second + pair.second_as_first for pair in pairs)
        say(f"{wrong:,} of {explanation.validation_photos:,} validation photos are misclassified.")
    if pairs:
        rows = [
            [
                pair.first,
                pair.second,
                f"{pair.first_as_second} of {pair.first_photos}",
                f"{pair.second_as_first} of {pair.second_photos}",
            ]
            for pair in pairs[:_MOST_PAIRS]
        ]
        headings = ["Class", "Mistaken for", "Photos", "The other way"]
        print_table(Table(headings, rows), text_columns=2)
        say(f"All {counted(len(pairs), 'confused pair')}: {explanation.folder / CONFUSIONS}")
    say(f"The maps of {counted(len(explanation.photos), 'photo')}: {explanation.folder / MAPS}")
    if explanation.misfiled:
        say(f"Photos that may lie in the wrong class: {explanation.folder / MISFILES}")
