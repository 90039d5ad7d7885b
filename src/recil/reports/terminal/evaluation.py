"""Prints a scorecard: a table for people, or JSON for programs."""

import json
from collections.abc import Callable

from recil.inference.scorecard import Scorecard
from recil.reports.evaluation import commonest_mistakes
from recil.reports.tables import Table
from recil.reports.terminal.console import print_table, say
from recil.units import counted, percent

_MOST_ROWS = 20


def _as_table(scorecard: Scorecard) -> None:
    taken_for, classes = commonest_mistakes(scorecard), list(scorecard.classes.items())
    rows = [
        [name, taken_for.get(name, ""), f"{one.photos:,}", percent(one.accuracy), one.span]
        for name, one in classes[:_MOST_ROWS]
    ]
    which = (
        f"the {len(rows)} weakest of {len(classes):,} classes"
        if len(classes) > len(rows)
        else "each class"
    )
    say(f"{scorecard.title}: {which}")
    headings = ["Class", "Most often taken for", "Photos", "Right", "95% interval"]
    print_table(Table(headings, rows), text_columns=2)
    say("\n".join([*scorecard.automation, scorecard.headline]))
    say(f"Top-5: {scorecard.top5.brief()}")
    if (refused := scorecard.unknown_refused) is not None:
        photos = counted(len(scorecard.unknown_answers), "photo")
        say(f"Of {photos} of unlearned classes, it refuses {percent(refused)}.")
    if scorecard.auroc is not None:
        say(f"Against the learned ones, the novelty score's AUROC is {scorecard.auroc:.1f}.")
    if scorecard.known_refused or scorecard.threshold is not None:
        say(
            f"It calls {percent(scorecard.known_refused)} of the photos of learned classes unknown."
        )
    say(f"The page (its CSV tables are in the same folder): {scorecard.page}")


def _as_json(scorecard: Scorecard) -> None:
    print(json.dumps(scorecard.as_record(), indent=2))


PRINTERS: dict[str, Callable[[Scorecard], None]] = {"table": _as_table, "json": _as_json}
