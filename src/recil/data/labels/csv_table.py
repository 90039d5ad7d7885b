"""Reads a CSV file of labels: a person's own, Label Studio's, or Roboflow's `_classes.csv`."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from recil.data.labels.columns import file_column, is_known_heading, read_columns
from recil.data.labels.matching import PhotoFinder
from recil.data.labels.row import LabelTable, Row
from recil.support.errors import InputError

_DELIMITERS = ",;\t|"
_SAMPLED_LINES = 200

_Line = tuple[int, list[str]]  # its number, and its cells


def read_csv(name: str, text: str, finder: PhotoFinder) -> LabelTable:
    """Return the table, which has no rows if no column names photos."""
    delimiter = max(_DELIMITERS, key=lambda one: _likelihood(text, one, finder))
    lines = list(_lines(text, delimiter))
    rows = [line for line in lines[:_SAMPLED_LINES] if _names_a_photo(line[1], finder)]
    if not rows:
        return LabelTable(name, [])
    above = [cells for number, cells in lines if number < rows[0][0]]
    header = _header(above, width=len(rows[0][1]))
    body = [line for line in lines if line[0] >= rows[0][0] and line[1] != header]
    file = file_column(name, header, [cells for _, cells in rows], finder)
    # What has no file is a total or a note.
    body = [line for line in body if len(line[1]) > 1 or finder.looks_like_a_photo(line[1][0])]
    body = [line for line in body if line[1][file:] and line[1][file]]
    _require_width(name, body, len(header))
    body = [(number, cells + [""] * (len(header) - len(cells))) for number, cells in body]
    columns = read_columns(name, header, [cells for _, cells in body], file)
    labelled = [
        Row(f"line {number} of {name}", one[file], columns.classes_in(one), *columns.others_in(one))
        for number, one in body
    ]
    return LabelTable(name, labelled, columns.heading, columns.is_guess)


def _lines(text: str, delimiter: str) -> Iterator[_Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _names_a_photo(cells: Sequence[str], finder: PhotoFinder) -> bool:
    return len(cells) > 1 and any(map(finder.looks_like_a_photo, cells))


def _likelihood(text: str, delimiter: str, finder: PhotoFinder) -> tuple[int, int]:
    """Rate a delimiter by how many cells it turns into the names of photos that are there."""
    with suppress(csv.Error):
        sample = [cells for _, cells in islice(_lines(text, delimiter), _SAMPLED_LINES)]
        found = sum(any(map(finder.find, cells)) for cells in sample if len(cells) > 1)
        return found, sum(_names_a_photo(cells, finder) for cells in sample)
    return 0, 0


def _header(above: Sequence[list[str]], width: int) -> list[str]:
    """Return the header among the lines above the first photo, or an empty one if there is none."""

    def likelihood(cells: list[str]) -> tuple[int, int]:
        return sum(map(is_known_heading, cells)), sum(map(bool, cells))

    best = max(reversed(above), key=likelihood, default=[])
    return best if any(likelihood(best)) and len(best) > 1 else [""] * width


def _require_width(name: str, body: Sequence[_Line], width: int) -> None:
    for number, cells in body:
        if any(cells[width:]):
            raise InputError(
                f"Line {number} of {name} has more cells than the table has columns.",
                "Put quotes around a name that holds a comma, and give each photo one class.",
            )
