"""CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from recil.config.files import replacing

# Where a formula could start: in a cell, or after what another locale takes for a cell's end.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@])")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """The columns are all the rows' keys. What a row lacks, or has as `None`, stays empty."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    # With a byte-order mark, without which Excel garbles umlauts.
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, columns))
        writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)


def _inert(value: object) -> object:
    """An apostrophe keeps a name such as =1+1 from being computed."""
    return _FORMULA_START.sub(r"\1'", value) if isinstance(value, str) else value
