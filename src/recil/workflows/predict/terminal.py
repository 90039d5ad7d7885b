"""Prints predictions: a table for people, or CSV or JSON for programs."""

import json
import sys
from collections.abc import Callable, Sequence

from recil.runs.predictor import Prediction
from recil.support.console import print_table
from recil.support.tables import Table, write_rows

_SCORE_DIGITS = 4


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
    rows = [_record(one) for one in predictions]
    for row, one in zip(rows, predictions, strict=True):
        for rank, (name, score) in enumerate(one.top, 1):
            row |= {f"class_{rank}": name, f"score_{rank}": round(score, _SCORE_DIGITS)}
        row |= _of_unknown(one)
    write_rows(sys.stdout, rows, line_end="\n")


def _as_json(predictions: Sequence[Prediction]) -> None:
    records = []
    for one in predictions:
        top = [{"class": name, "score": round(score, _SCORE_DIGITS)} for name, score in one.top]
        records.append(_record(one) | {"top": top} | _of_unknown(one))
    print(json.dumps(records, indent=2))


def _record(one: Prediction) -> dict[str, object]:
    return {"file": one.file, "answer": one.answer, "unsure": one.is_unsure, "error": one.fault}


def _of_unknown(one: Prediction) -> dict[str, object]:
    if one.novelty is None:
        return {}
    return {"unknown": one.is_unknown, "novelty": round(one.novelty, _SCORE_DIGITS)}


PRINTERS: dict[str, Callable[[Sequence[Prediction]], None]] = {
    "table": _as_table,
    "csv": _as_csv,
    "json": _as_json,
}
