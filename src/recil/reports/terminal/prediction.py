"""Prints predictions: a table for people, or CSV or JSON for programs."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from recil.inference.predictor import Prediction
from recil.reports.tables import Table, write_rows
from recil.reports.terminal.console import print_table


def _as_table(predictions: Sequence[Prediction]) -> None:
    rows = [
        [
            one.file,
            one.answer or "–",
            one.fault or ", ".join(f"{guess.name} {guess.score:.2f}" for guess in one.top),
        ]
        for one in predictions
    ]
    print_table(Table(["Photo", "Answer", "Scores"], rows), text_columns=3)


def _as_csv(predictions: Sequence[Prediction]) -> None:
    def flat(row: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for column, value in row.items():
            if column != "top":
                yield column, value
                continue
            for rank, guess in enumerate(value, 1):
                yield from ((f"{name}_{rank}", own) for name, own in guess.items())

    write_rows(sys.stdout, [dict(flat(one.as_row())) for one in predictions], line_end="\n")


def _as_json(predictions: Sequence[Prediction]) -> None:
    print(json.dumps([one.as_row() for one in predictions], indent=2))


PRINTERS: dict[str, Callable[[Sequence[Prediction]], None]] = {
    "table": _as_table,
    "csv": _as_csv,
    "json": _as_json,
}
