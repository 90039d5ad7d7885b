"""Prints predictions: a table for people, or CSV or JSON for programs."""

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from recil.inference.predictor import Prediction
from recil.reports.tables import Table, write_rows
from recil.reports.terminal.console import print_table


def _print_table(predictions: Sequence[Prediction]) -> None:
    rows = []
    for prediction in predictions:
        scores = ", ".join(f"{guess.name} {guess.score:.2f}" for guess in prediction.top)
        rows.append([prediction.file, prediction.answer or "–", prediction.fault or scores])
    print_table(Table(["Photo", "Answer", "Scores"], rows), text_columns=3)


def _print_csv(predictions: Sequence[Prediction]) -> None:
    rows = [_flat_row(prediction) for prediction in predictions]
    write_rows(sys.stdout, rows, line_end="\n")


def _flat_row(prediction: Prediction) -> dict[str, Any]:
    """Return the JSON row, with `top` spread over the columns class_1, score_1, class_2, ..."""
    row = {}
    for column, value in prediction.as_row().items():
        if column == "top":
            for rank, guess in enumerate(value, 1):
                row[f"class_{rank}"] = guess["class"]
                row[f"score_{rank}"] = guess["score"]
        else:
            row[column] = value
    return row


def _print_json(predictions: Sequence[Prediction]) -> None:
    print(json.dumps([prediction.as_row() for prediction in predictions], indent=2))


PRINTERS: dict[str, Callable[[Sequence[Prediction]], None]] = {
    "table": _print_table,
    "csv": _print_csv,
    "json": _print_json,
}
