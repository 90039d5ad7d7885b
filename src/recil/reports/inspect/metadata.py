"""Reads each class's superclass, weight and length from a CSV file that a spreadsheet saved."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from unicodedata import normalize

from recil.data.labels.delimited import Lines, split_cells
from recil.errors import InputError, name_some, reason_for

_LINES_UP_TO_HEADER = 30
_HEADINGS = {
    "superclass": r"super ?(class|category)|ober(klasse|kategorie)",
    "weight": r"weight|mass|gewicht|masse",
    "length": r"length|länge|laenge",
}
_UNIT = r"( (in )?(m?g|kg|grams?|lbs?|oz|[mc]?m|in|inch|inches))?"
_DASHES = ("-", "–", "—")
_NO_VALUE = {"", *_DASHES, "?", "na", "n/a", "#n/a", "#nv", "nan", "null", "none", "unknown"}
_TOTAL = r"(grand |sub)?totals?:?|sum|summe|gesamt|mean|average"
Mark = Literal["point", "comma"]

_SIGNS: dict[Mark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_NUMBER_AND_UNIT = re.compile(r"(\+?[\d.,'’\s]*\d(?:[eE][+-]?\d+)?)\s*([^\W\d_]{0,5})")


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
        delimiter, lines = split_cells(text, _likeliest_header)
    except (OSError, UnicodeError, csv.Error) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else reason_for(error)
        raise InputError(
            f"Cannot read {path}: {cause}.", "Give --metadata a table saved as 'CSV UTF-8'."
        ) from None
    lines = {line: [" ".join(cell.split()) for cell in row] for line, row in lines.items()}
    fit, _, place = _likeliest_header(lines)
    if not fit:
        raise InputError(
            f"{path} has no column called superclass, weight or length.",
            "Use those words as headings. A unit may follow, as in: Weight (g).",
        )
    header = lines[-place]
    columns, rows = _columns(path, header), _data_rows(path, lines, -place)
    cells = {kind: _filled(rows, column) for kind, column in columns.items()}
    numeric = {header[columns[kind]]: cells[kind] for kind in ("weight", "length") if kind in cells}
    mark = decimal or _decimal_mark(path, numeric, delimiter)
    notes = [
        f"{path.name} has no column for the {kind}." for kind in _HEADINGS if kind not in cells
    ]
    notes += [
        f"{len(rows) - len(own)} of its {len(rows)} rows have no {kind}."
        for kind, own in cells.items()
        if len(own) < len(rows)
    ]
    return Metadata(
        len(rows),
        _counted(cells.get("superclass", {}).values()),
        [_measure(path, heading, column, mark) for heading, column in numeric.items() if column],
        notes,
    )


def _counted(names: Iterable[str]) -> Counter[str]:
    """Count names, merging those that differ only in case or a final full stop into the first."""
    spellings: dict[str, str] = {}
    return Counter(spellings.setdefault(name.casefold().rstrip("."), name) for name in names)


def _filled(rows: Lines, column: int) -> dict[int, str]:
    cells = {line: row[column] for line, row in rows.items() if len(row) > column}
    return {line: cell for line, cell in cells.items() if cell.lower() not in _NO_VALUE}


def _fit(heading: str, kind: str) -> int:
    """Score a heading as a `kind` column: 2 for `Weight (g)`, 1 for `net weight`, else 0."""
    words = " ".join(re.findall(r"[^\W_]+", heading.casefold()))
    if re.fullmatch(rf"({_HEADINGS[kind]}){_UNIT}", words):
        return 2
    return int(bool(re.search(rf"\b({_HEADINGS[kind]})\b", words)))


def _likeliest_header(lines: Lines) -> tuple[int, int, int]:
    """Return the fit, the filled cells and the negated number of the line that fits best.

    Ties go to the line with more filled cells, so that a title is not taken for the header.
    """
    ratings = [
        (
            sum(max(_fit(cell, kind) for kind in _HEADINGS) for cell in row),
            sum(map(bool, row)),
            -line,
        )
        for line, row in list(lines.items())[:_LINES_UP_TO_HEADER]
    ]
    return max(ratings, default=(0, 0, 0))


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


def _data_rows(path: Path, table: Lines, header_line: int) -> Lines:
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
    text = cell.strip("()[]").lower()
    return text in _DASHES or bool(re.fullmatch(_UNIT, f" {text}"))


def _decimal_mark(path: Path, columns: Mapping[str, Mapping[int, str]], delimiter: str) -> Mark:
    """Return the mark with which more cells are numbers. Refuse a tie that changes a value."""
    cells = [(line, _split_unit(cell)[0]) for one in columns.values() for line, cell in one.items()]
    by_point, by_comma = ([read_number(text, mark) for _, text in cells] for mark in _SIGNS)
    if by_point.count(None) != by_comma.count(None):
        return "point" if by_point.count(None) < by_comma.count(None) else "comma"
    for (line, text), *readings in zip(cells, by_point, by_comma, strict=True):
        # In a comma-separated file, a point is always the decimal mark.
        if len({*readings} - {None}) > 1 and (delimiter != "," or "," in text):
            raise InputError(
                f"In line {line} of {path}, {text} could have a decimal or a thousands mark.",
                "Give --decimal point or --decimal comma.",
            )
    return "point"


def _measure(path: Path, heading: str, cells: Mapping[int, str], mark: Mark) -> Measure:
    values, units = [], set()
    for line, cell in cells.items():
        text, unit = _split_unit(cell)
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


def _split_unit(cell: str) -> tuple[str, str]:
    """Split `1,5 kg` into `1,5` and `kg`. Return any other text whole, with an empty unit."""
    match = _NUMBER_AND_UNIT.fullmatch(cell)
    return (match[1], match[2]) if match else (cell, "")


def read_number(text: str, mark: Mark) -> float | None:
    """Return the number, or None. pandas would read a stray `1,5` among decimal points as 15."""
    decimal, thousands = _SIGNS[mark]
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{thousands}'’\s]\d{{3}})+"
    match = re.fullmatch(rf"\+?({whole})(?:[{decimal}](\d+))?([eE][+-]?\d{{1,2}})?", text)
    if not match or not (match[1] or match[2]):
        return None
    digits = re.sub(r"\D", "", match[1])
    return float(f"{digits}.{match[2] or 0}{match[3] or ''}")
