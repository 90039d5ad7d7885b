"""Reads each class's superclass, weight and length from a CSV file that a spreadsheet saved.

Those three are the table's fields. Such a file may have a title above its header, rows of units and
totals, and a decimal comma.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple
from unicodedata import normalize

from recil.data.labels.delimited import Lines, split_cells
from recil.errors import InputError, list_some, reason_for

DecimalMark = Literal["point", "comma"]
CellsByLine = Mapping[int, str]  # one column's filled cells, by their line number

_MAX_HEADER_LINE = 30
# The headings of each field, in English and German.
_HEADING_PATTERNS = {
    "superclass": r"super ?(class|category)|ober(klasse|kategorie)",
    "weight": r"weight|mass|gewicht|masse",
    "length": r"length|länge|laenge",
}
_NUMERIC_FIELDS = ("weight", "length")
_UNIT_PATTERN = r"(in )?(m?g|kg|grams?|lbs?|oz|[mc]?m|in|inch|inches)"
_TOTAL_PATTERN = r"(grand |sub)?totals?:?|sum|summe|gesamt|mean|average"
_NUMBER_AND_UNIT = re.compile(r"(\+?[\d.,'’\s]*\d(?:[eE][+-]?\d+)?)\s*([^\W\d_]{0,5})")
_DASHES = ("-", "–", "—")
_NO_VALUE = {"", *_DASHES, "?", "na", "n/a", "#n/a", "#nv", "nan", "null", "none", "unknown"}
_DECIMAL_AND_THOUSANDS_SIGNS = {"point": (".", ","), "comma": (",", ".")}


@dataclass(frozen=True)
class Measure:
    """A numeric column of the metadata table: the classes' weights or their lengths."""

    heading: str  # with the unit, if the cells have one
    values: Sequence[float]


@dataclass(frozen=True)
class Metadata:
    """The contents of a metadata table.

    Attributes:
        rows: How many rows of data it has.
        superclasses: How many rows have each superclass.
        measures: The weights and the lengths, if the table has them.
        notes: Sentences about its missing columns and cells.
    """

    rows: int
    superclasses: Counter[str]
    measures: Sequence[Measure]
    notes: Sequence[str]


class _HeaderRating(NamedTuple):
    """How well a line would do as the header. The greater rating is the better."""

    heading_score: int
    filled_cells: int  # so that a title is not taken for the header
    negated_line: int  # so that the first of equals wins


def read_metadata(path: Path, decimal: DecimalMark | None = None) -> Metadata:
    """Read a metadata table. Without `decimal`, the decimal mark is inferred from the numbers."""
    delimiter, lines = _read_lines(path)
    header_line = _find_header_line(path, lines)
    header = lines[header_line]
    columns = _find_columns(path, header)
    rows = _data_rows(path, lines, header_line)
    cells_by_field = {field: _filled_cells(rows, column) for field, column in columns.items()}

    numbers_by_heading = {
        header[columns[field]]: cells_by_field[field]
        for field in _NUMERIC_FIELDS
        if field in columns
    }
    mark = decimal or _infer_decimal_mark(path, numbers_by_heading.values(), delimiter)
    measures = [
        _read_measure(path, heading, cells, mark)
        for heading, cells in numbers_by_heading.items()
        if cells
    ]

    return Metadata(
        rows=len(rows),
        superclasses=_count_names(cells_by_field.get("superclass", {}).values()),
        measures=measures,
        notes=_notes_on_gaps(path, len(rows), cells_by_field),
    )


def read_number(text: str, mark: DecimalMark) -> float | None:
    """Return the number, or None. pandas would read a stray `1,5` among decimal points as 15."""
    decimal_sign, thousands_sign = _DECIMAL_AND_THOUSANDS_SIGNS[mark]
    grouped_digits = rf"[1-9]\d{{0,2}}(?:[{thousands_sign}'’\s]\d{{3}})+"
    match = re.fullmatch(
        rf"\+?(?P<whole>\d*|{grouped_digits})"
        rf"(?:[{decimal_sign}](?P<fraction>\d+))?"
        r"(?P<exponent>[eE][+-]?\d{1,2})?",
        text,
    )
    if not match or not (match["whole"] or match["fraction"]):
        return None
    whole = re.sub(r"\D", "", match["whole"])
    fraction = match["fraction"] or "0"
    exponent = match["exponent"] or ""
    return float(f"{whole}.{fraction}{exponent}")


def _read_lines(path: Path) -> tuple[str, Lines]:
    """Return the file's delimiter, and its cells with their white space tidied."""
    try:
        text = normalize("NFKC", path.read_text(encoding="utf-8-sig"))
        delimiter, lines = split_cells(text, _best_header_rating)
    except (OSError, UnicodeError, csv.Error) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else reason_for(error)
        raise InputError(
            f"Cannot read {path}: {cause}.", "Give --metadata a table saved as 'CSV UTF-8'."
        ) from None
    tidied = {line: [" ".join(cell.split()) for cell in row] for line, row in lines.items()}
    return delimiter, tidied


def _find_header_line(path: Path, lines: Lines) -> int:
    rating = _best_header_rating(lines)
    if not rating.heading_score:
        raise InputError(
            f"{path} has no column called superclass, weight or length.",
            "Use those words as headings. A unit may follow, as in: Weight (g).",
        )
    return -rating.negated_line


def _best_header_rating(lines: Lines) -> _HeaderRating:
    first_lines = list(lines.items())[:_MAX_HEADER_LINE]
    ratings = [_rate_as_header(line, row) for line, row in first_lines]
    return max(ratings, default=_HeaderRating(0, 0, 0))


def _rate_as_header(line: int, row: Sequence[str]) -> _HeaderRating:
    heading_score = 0
    for cell in row:
        heading_score += max(_heading_score(cell, field) for field in _HEADING_PATTERNS)
    filled_cells = sum(1 for cell in row if cell)
    return _HeaderRating(heading_score, filled_cells, negated_line=-line)


def _heading_score(heading: str, field: str) -> int:
    """Score a heading for a field: 2 for `Weight (g)`, 1 for `net weight`, and else 0."""
    words = " ".join(re.findall(r"[^\W_]+", heading.casefold()))
    pattern = _HEADING_PATTERNS[field]
    if re.fullmatch(rf"({pattern})( {_UNIT_PATTERN})?", words):
        return 2
    if re.search(rf"\b({pattern})\b", words):
        return 1
    return 0


def _find_columns(path: Path, header: Sequence[str]) -> dict[str, int]:
    """Return the column of each field that the table has."""
    columns = {}
    for field in _HEADING_PATTERNS:
        scores = [_heading_score(heading, field) for heading in header]
        best_score = max(scores)
        if not best_score:
            continue
        best_columns = [column for column, score in enumerate(scores) if score == best_score]
        if len(best_columns) > 1:
            headings = [header[column] for column in best_columns]
            raise InputError(
                f"{path} has several columns for the {field}: {list_some(headings)}.",
                f"Call just one of them {field}.",
            )
        columns[field] = best_columns[0]
    return columns


def _data_rows(path: Path, lines: Lines, header_line: int) -> Lines:
    header = lines[header_line]
    rows = {}
    for line, row in lines.items():
        if line <= header_line or not _is_data_row(row, header):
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


def _is_data_row(row: Sequence[str], header: Sequence[str]) -> bool:
    """Return False for a repeated header, a note, a row of units and a total."""
    filled = [cell for cell in row if cell]
    is_note = len(row) == 1 and len(header) > 1
    is_units = all(_is_unit(cell) for cell in filled)
    is_total = re.fullmatch(_TOTAL_PATTERN, filled[0].lower())
    return not (row == header or is_note or is_units or is_total)


def _is_unit(cell: str) -> bool:
    """Return whether a cell is a unit, or a dash for a column that has none."""
    text = cell.strip("()[]").lower()
    return text in _DASHES or bool(re.fullmatch(_UNIT_PATTERN, text))


def _filled_cells(rows: Lines, column: int) -> CellsByLine:
    cells = {line: row[column] for line, row in rows.items() if len(row) > column}
    return {line: cell for line, cell in cells.items() if cell.lower() not in _NO_VALUE}


def _count_names(names: Iterable[str]) -> Counter[str]:
    """Count names, merging those that differ only in case or a final full stop into the first."""
    first_spellings: dict[str, str] = {}
    counts = Counter[str]()
    for name in names:
        spelling = first_spellings.setdefault(name.casefold().rstrip("."), name)
        counts[spelling] += 1
    return counts


def _notes_on_gaps(path: Path, rows: int, cells_by_field: Mapping[str, CellsByLine]) -> list[str]:
    notes = []
    for field in _HEADING_PATTERNS:
        if field not in cells_by_field:
            notes.append(f"{path.name} has no column for the {field}.")
    for field, cells in cells_by_field.items():
        if len(cells) < rows:
            notes.append(f"{rows - len(cells)} of its {rows} rows have no {field}.")
    return notes


def _infer_decimal_mark(path: Path, columns: Iterable[CellsByLine], delimiter: str) -> DecimalMark:
    """Return the mark with which more cells are numbers. Refuse a tie that changes a value."""
    numbers = []
    for cells in columns:
        for line, cell in cells.items():
            text, _ = _split_unit(cell)
            numbers.append((line, text))

    read_with_point = sum(read_number(text, "point") is not None for _, text in numbers)
    read_with_comma = sum(read_number(text, "comma") is not None for _, text in numbers)
    if read_with_point != read_with_comma:
        return "point" if read_with_point > read_with_comma else "comma"

    for line, text in numbers:
        if _is_ambiguous(text, delimiter):
            raise InputError(
                f"In line {line} of {path}, {text} could have a decimal or a thousands mark.",
                "Give --decimal point or --decimal comma.",
            )
    return "point"


def _is_ambiguous(text: str, delimiter: str) -> bool:
    if delimiter == "," and "," not in text:
        return False  # in a comma-separated file, a point is always the decimal mark
    with_point = read_number(text, "point")
    with_comma = read_number(text, "comma")
    return with_point is not None and with_comma is not None and with_point != with_comma


def _read_measure(path: Path, heading: str, cells: CellsByLine, mark: DecimalMark) -> Measure:
    values = []
    units = set()
    for line, cell in cells.items():
        text, unit = _split_unit(cell)
        value = read_number(text, mark)
        if value is None:
            raise InputError(
                f"In line {line} of {path}, '{cell}' under {heading} is no number of 0 or more "
                f"with a decimal {mark}.",
                "Correct it, or leave the cell empty.",
            )
        units.add(unit)
        if len(units) > 1:
            raise InputError(
                f"In line {line} of {path}, '{cell}' has another unit than the {heading} above it.",
                "Use one unit for the whole column.",
            )
        values.append(value)

    (unit,) = units
    return Measure(f"{heading} ({unit})" if unit else heading, values)


def _split_unit(cell: str) -> tuple[str, str]:
    """Split `1,5 kg` into `1,5` and `kg`. Return any other text whole, with an empty unit."""
    match = _NUMBER_AND_UNIT.fullmatch(cell)
    return (match[1], match[2]) if match else (cell, "")
