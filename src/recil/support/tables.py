"""Tables: as text for the terminal and pages, and as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from recil.support.files import replacing

# Where a formula could start: in a cell, or after what another locale takes for a cell's end.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@])")


Rows = Sequence[Mapping[str, object]]


def write_csv(path: Path, rows: Rows, columns: Sequence[str] = ()) -> None:
    # With a byte-order mark, without which Excel garbles umlauts.
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8-sig") as file:
        write_rows(file, rows, columns)


def write_rows(
    file: TextIO, rows: Rows, columns: Sequence[str] = (), line_end: str = "\r\n"
) -> None:
    """The columns are all the rows' keys, unless given. What a row lacks stays empty."""
    columns = columns or list(dict.fromkeys(column for row in rows for column in row))
    writer = csv.writer(file, lineterminator=line_end)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)


def _inert(value: object) -> object:
    """An apostrophe keeps a name such as =1+1 from being computed."""
    return _FORMULA_START.sub(r"\1'", value) if isinstance(value, str) else value


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
