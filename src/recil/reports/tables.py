"""Tables: as text for the terminal and pages, and as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from recil.files import replacing

Rows = Sequence[Mapping[str, object]]  # each row's values, keyed by column

# A formula could begin at the start of a cell, or after another locale's cell separator.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@])")


class Table(NamedTuple):
    """A table whose cells are formatted already."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def first_lines(self) -> "Table":
        """Return the table without what stands below a cell's figure, such as its interval."""
        rows = [[cell.partition("\n")[0] for cell in row] for row in self.rows]
        return Table(self.headings, rows)


def write_csv(path: Path, rows: Rows, columns: Sequence[str] = ()) -> None:
    """Write rows to a CSV file. `columns` defaults to all the rows' keys."""
    # Excel garbles umlauts unless the file has a byte-order mark.
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8-sig") as file:
        write_rows(file, rows, columns)


def write_rows(
    file: TextIO, rows: Rows, columns: Sequence[str] = (), line_end: str = "\r\n"
) -> None:
    """Write rows as CSV. `columns` defaults to all the rows' keys; missing values stay empty."""
    if not columns:
        columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = ([row.get(column) for column in columns] for row in rows)
    file.write(csv_lines([columns, *lines], line_end))


def csv_lines(lines: Iterable[Sequence[object]], line_end: str = "\r\n") -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator=line_end)
    writer.writerows(map(_escape_formula, cells) for cells in lines)
    return text.getvalue()


def _escape_formula(value: object) -> object:
    """Insert an apostrophe, so that a spreadsheet does not evaluate a name such as =1+1."""
    if isinstance(value, str):
        return _FORMULA_START.sub(r"\1'", value)
    return value
