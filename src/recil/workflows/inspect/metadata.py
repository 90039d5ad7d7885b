"""Reads each class's superclass, weight and length from a CSV file that a spreadsheet saved."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from recil.support.errors import InputError, name_some, reason_for
from recil.workflows.inspect.numbers import Mark, possible_marks, read_number, split_unit

_DELIMITERS = ",;\t|"
_HEADINGS = {
    "superclass": r"super ?(class|category)|ober(klasse|kategorie)",
    "weight": r"weight|mass|gewicht|masse",
    "length": r"length|länge|laenge",
}
_UNIT = r"( (in )?(m?g|kg|grams?|lbs?|oz|[mc]?m|in|inch|inches))?"
_DASHES = ("-", "–", "—")
_NO_VALUE = {"", *_DASHES, "?", "na", "n/a", "#n/a", "#nv", "nan", "null", "none", "unknown"}
_TOTAL = r"(grand |sub)?totals?:?|sum|summe|gesamt|mean|average"

RowsByLine = Mapping[int, Sequence[str]]


@dataclass(frozen=True)
class Measure:
    """A numeric column of the metadata table: the classes' weights or their lengths."""

    heading: str
    values: Sequence[float]


@dataclass(frozen=True)
class Metadata:
    """The contents of a metadata table, with notes on its missing columns and cells."""

    rows: int
    superclasses: Counter[str]
    measures: Sequence[Measure]  # the weight and the length, if the table has them
    notes: Sequence[str]


def read_metadata(path: Path, decimal: Mark | None = None) -> Metadata:
    try:
        text = normalize("NFKC", path.read_text(encoding="utf-8-sig"))
        tables = {delimiter: _rows(text, delimiter) for delimiter in _DELIMITERS}
    except (OSError, UnicodeError, csv.Error) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else reason_for(error)
        raise InputError(
            f"Cannot read {path}: {cause}.", "Give --metadata a table saved as 'CSV UTF-8'."
        ) from None
    delimiter, header_line = _find_header(path, tables)
    header = tables[delimiter][header_line]
    columns = _columns(path, header)
    rows = _data_rows(path, tables[delimiter], header_line)

    def cells(kind: str) -> dict[int, str]:
        filled = {
            line: row[columns[kind]] for line, row in rows.items() if len(row) > columns[kind]
        }
        return {line: cell for line, cell in filled.items() if cell.lower() not in _NO_VALUE}

    numeric = {
        header[columns[kind]]: cells(kind) for kind in ("weight", "length") if kind in columns
    }
    mark = decimal or _decimal_mark(path, numeric, delimiter)
    notes = [
        f"{path.name} has no column for the {kind}." for kind in _HEADINGS if kind not in columns
    ]
    notes += [
        f"{len(rows) - len(cells(kind))} of its {len(rows)} rows have no {kind}."
        for kind in columns
        if len(cells(kind)) < len(rows)
    ]
    return Metadata(
        len(rows),
        _counted(cells("superclass").values() if "superclass" in columns else ()),
        [_measure(path, heading, column, mark) for heading, column in numeric.items() if column],
        notes,
    )


def _counted(names: Iterable[str]) -> Counter[str]:
    """Count names, merging those that differ only in case or a final full stop into the first."""
    spellings: dict[str, str] = {}
    return Counter(spellings.setdefault(name.casefold().rstrip("."), name) for name in names)


def _rows(text: str, delimiter: str) -> RowsByLine:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader)
    return {line: row for line, row in rows if any(row)}


def _fit(heading: str, kind: str) -> int:
    """Score a heading as a `kind` column: 2 for `Weight (g)`, 1 for `net weight`, else 0."""
    words = " ".join(re.findall(r"[^\W_]+", heading.casefold()))
    if re.fullmatch(rf"({_HEADINGS[kind]}){_UNIT}", words):
        return 2
    return int(bool(re.search(rf"\b({_HEADINGS[kind]})\b", words)))


def _find_header(path: Path, tables: Mapping[str, RowsByLine]) -> tuple[str, int]:
    """Return the delimiter and the number of the line with the most known headings.

    Ties go to the line with more filled cells, so that a title is not taken for the header.
    """

    def likelihood(place: tuple[str, int]) -> tuple[int, int, int]:
        row = tables[place[0]][place[1]]
        fits = [max(_fit(cell, kind) for kind in _HEADINGS) for cell in row]
        return sum(fits), sum(map(bool, row)) if any(fits) else 0, -place[1]

    places = [(delimiter, line) for delimiter, rows in tables.items() for line in list(rows)[:30]]
    if not places or not likelihood(best := max(places, key=likelihood))[0]:
        raise InputError(
            f"{path} has no column called superclass, weight or length.",
            "Use those words as headings. A unit may follow, as in: Weight (g).",
        )
    return best


def _columns(path: Path, header: Sequence[str]) -> dict[str, int]:
    columns = {}
    for kind in _HEADINGS:
        fits = [_fit(heading, kind) for heading in header]
        best = [index for index, fit in enumerate(fits) if fit == max(fits) > 0]
        if len(best) > 1:
            raise InputError(
                f"{path} has several columns for the {kind}: "
                f"{name_some([header[index] for index in best])}.",
                f"Call just one of them {kind}.",
            )
        if best:
            columns[kind] = best[0]
    return columns


def _data_rows(path: Path, table: RowsByLine, header_line: int) -> RowsByLine:
    """Return the rows below the header, without totals, units, repeated headers and notes.

    A note is a row with only one cell.
    """
    header, rows = table[header_line], {}
    for line, row in table.items():
        filled = [cell for cell in row if cell]
        is_note = len(row) == 1 < len(header) or all(map(_is_unit, filled))
        is_total = re.fullmatch(_TOTAL, filled[0].lower())
        if line <= header_line or row == header or is_note or is_total:
            continue
        if any(row[len(header) :]):
            raise InputError(
                f"Line {line} of {path} has more cells than the header has headings.",
                "A decimal comma needs quotes, or semicolons between the cells. Save it again.",
            )
        rows[line] = row
    if not rows:
        raise InputError(f"{path} has no row below its header.", "Add a row for each class.")
    return rows


def _is_unit(cell: str) -> bool:
    """Return whether a cell is a unit, or a dash for a column that has none."""
    return cell.strip("()[]") in _DASHES or bool(
        re.fullmatch(_UNIT, " " + cell.strip("()[]").lower())
    )


def _decimal_mark(path: Path, columns: Mapping[str, Mapping[int, str]], delimiter: str) -> Mark:
    cells = [(line, split_unit(cell)[0]) for one in columns.values() for line, cell in one.items()]
    marks = possible_marks(text for _, text in cells)
    if len(marks) == 1:
        return marks[0]
    for line, text in cells:
        readings = {read_number(text, mark) for mark in marks}
        # In a comma-separated file, a point is always the decimal mark.
        if len(readings - {None}) > 1 and (delimiter != "," or "," in text):
            raise InputError(
                f"In line {line} of {path}, {text} could have a decimal or a thousands mark.",
                "Give --decimal point or --decimal comma.",
            )
    return "point"


def _measure(path: Path, heading: str, cells: Mapping[int, str], mark: Mark) -> Measure:
    values, units = [], set()
    for line, cell in cells.items():
        text, unit = split_unit(cell)
        units.add(unit)
        if (value := read_number(text, mark)) is None:
            raise InputError(
                f"In line {line} of {path}, '{cell}' under {heading} is no number of 0 or more "
                f"with a decimal {mark}.",
                "Correct it, or leave the cell empty.",
            )
        if len(units) > 1:
            raise InputError(
                f"In line {line} of {path}, '{cell}' has another unit than the {heading} above it.",
                "Use one unit for the whole column.",
            )
        values.append(value)
    (unit,) = units
    return Measure(f"{heading} ({unit})" if unit else heading, values)
