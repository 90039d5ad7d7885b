"""Prints a scorecard: a table for people, or JSON for programs."""

import json
from collections.abc import Callable

from recil.inference.scorecard import Scorecard
from recil.reports.evaluation import commonest_mistakes
from recil.reports.tables import Table
from recil.reports.terminal.console import print_table, say
from recil.units import counted, percent

_MOST_ROWS = 5


def _print_summary(scorecard: Scorecard) -> None:
    _print_weakest_classes(scorecard)
    say("\n".join([*scorecard.automation, scorecard.headline]))
    _print_refusals(scorecard)
    say(f"The page (its CSV tables are in the same folder): {scorecard.page}")


def _print_weakest_classes(scorecard: Scorecard) -> None:
    class_count = len(scorecard.classes)
    if class_count > _MOST_ROWS:
        say(f"{scorecard.title}: the {_MOST_ROWS} weakest of {class_count:,} classes")
    else:
        say(f"{scorecard.title}: each class")

    mistakes = commonest_mistakes(scorecard)
    rows = []
    for name, accuracy in list(scorecard.classes.items())[:_MOST_ROWS]:
        figures = [f"{accuracy.photos:,}", percent(accuracy.accuracy), accuracy.span]
        rows.append([name, mistakes.get(name, ""), *figures])
    headings = ["Class", "Most often taken for", "Photos", "Right", "95% interval"]
    print_table(Table(headings, rows), text_columns=2)


def _print_refusals(scorecard: Scorecard) -> None:
    if scorecard.unknown_refused is not None:
        photos = counted(len(scorecard.unknown_answers), "photo")
        say(f"Of {photos} of unlearned classes, it refuses {percent(scorecard.unknown_refused)}.")
    if scorecard.auroc is not None:
        say(f"Against the learned ones, the novelty score's AUROC is {scorecard.auroc:.1f}.")
    if scorecard.known_refused or scorecard.threshold is not None:
        refused = percent(scorecard.known_refused)
        say(f"It calls {refused} of the photos of learned classes unknown.")


def _print_json(scorecard: Scorecard) -> None:
    print(json.dumps(scorecard.as_record(), indent=2))


PRINTERS: dict[str, Callable[[Scorecard], None]] = {"table": _print_summary, "json": _print_json}
