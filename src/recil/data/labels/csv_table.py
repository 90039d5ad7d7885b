"""Reads labels in rows and columns: a CSV file, flat JSON records, or a list of photos."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from recil.data.labels.delimited import SAMPLED_LINES, Cells, Lines, split_cells
from recil.data.labels.exports import choices_in
from recil.data.labels.matching import PhotoFinder, path_in
from recil.data.labels.row import (
    LabelTable,
    Row,
    missing_column_error,
    shapes_error,
    undecided_error,
)
from recil.data.layout import TRAINING_NAMES, VALIDATION_NAMES, is_photo
from recil.errors import InputError, name_some

# Each kind of column, with its headings from the most telling on. Spaces and signs are dropped.
_HEADINGS = {
    "file": (
        r"(image|img|photo|bild)?(file|datei)(name|path|pfad)?|image|img|photo|bild|path",
        r".*id",
        r".*",
    ),
    "class": (
        r"(class|label|klasse)(name)?|choices?",
        r"classes|labels|category|kategorie|tags?|part|teil|target",
        r"(class|label|category)(id|index)",
    ),
    "split": (r"split|subset|set|partition|isvalid",),
    "context": (r"context|kontext",),
    "session": (r"session(id)?|sitzung",),
    "item": (r"item(id)?",),
}
_BOOKKEEPING = (
    r"(annotation|task)?id|annotator|(created|updated)at|leadtime|agreement|index|unnamed0|"
)
_SHAPES = r"[xy](min|max|center|1)|bbox.*|region(shapeattributes)?|segmentation|mask(path|file)?"
_BOXES = ({"x", "y", "width", "height"}, {"x", "y", "w", "h"})
_NO_VALUE = r"[-–—?]?|n/?a|nan|null|#n/?[av]|#[a-z/0]+[!?]"  # with a spreadsheet's errors
_TRUTH = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}

_Classes = Callable[[Cells], tuple[str, ...]]  # reads the classes in a line


def read_csv(name: str, text: str, finder: PhotoFinder, column: str | None) -> LabelTable:
    """Return the table, which has no rows if no column names photos."""
    _, lines = split_cells(text, partial(_photos_named, finder))
    sample = [line for line in list(lines)[:SAMPLED_LINES] if _names_a_photo(lines[line], finder)]
    if not sample:
        return LabelTable(name, [])
    first = sample[0]
    header = _header([lines[line] for line in lines if line < first], width=len(lines[first]))
    file = _file_column(name, header, [lines[line] for line in sample], finder)
    body = {}
    for line, cells in lines.items():
        # What has no file is a total or a note.
        has_file = any(cells[file : file + 1]) and (
            cells[1:] or finder.looks_like_a_photo(cells[0])
        )
        if line < first or cells == header or not has_file:
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} of {name} has more cells than the table has columns.",
                "Put quotes around a name that holds a comma, and give each photo one class.",
            )
        body[line] = cells + [""] * (len(header) - len(cells))
    return _labels_in(name, header, body, file, column)


def read_records(
    name: str, records: Sequence[Mapping[str, Any]], finder: PhotoFinder, column: str | None
) -> LabelTable:
    """Read JSON objects as rows, such as those of JSON Lines or of Label Studio's JSON_MIN."""
    header = [*dict.fromkeys(key for record in records for key in record)]
    lines = {
        number: [_as_cell(record.get(key)) for key in header]
        for number, record in enumerate(records, 1)
    }
    photos = (cells for cells in lines.values() if _names_a_photo(cells, finder))
    if not (sample := [*islice(photos, SAMPLED_LINES)]):
        return LabelTable(name, [])
    # JSON_MIN has a task's imported data before its id, and the annotators' answers after it.
    of_tool = [[*one] for one in records if {"id", "annotator"} <= one.keys()]
    imported = {key for keys in of_tool for key in keys[: keys.index("id")]}
    answers = [key for key in header if key not in imported and _may_be_the_class(key)]
    if of_tool and len(answers) == 1 and not column:
        column = answers[0]
    file = _file_column(name, header, sample, finder)
    return _labels_in(
        name, header, {at: one for at, one in lines.items() if one[file]}, file, column
    )


def read_list(name: str, text: str) -> LabelTable:
    """Read lines of a photo, a space and a class."""
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        gaps = (gap for gap in re.finditer(r"\s+", line) if is_photo(line[: gap.start()]))
        if gap := next(gaps, None):
            classes = _classes(name, line[gap.end() :].strip())
            rows.append(Row(f"line {number} of {name}", line[: gap.start()].strip(), classes))
    return LabelTable(name, rows, is_guess=True)


def _as_cell(value: Any) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def _may_be_the_class(heading: str) -> bool:
    """Return whether a heading is none of those that hold something else than a class."""
    others = (_HEADINGS[kind][0] for kind in ("file", "split", "context", "session", "item"))
    return not re.fullmatch("|".join((_BOOKKEEPING, *others)), _word(heading))


def _names_a_photo(cells: Cells, finder: PhotoFinder) -> bool:
    return len(cells) > 1 and any(map(finder.looks_like_a_photo, cells))


def _photos_named(finder: PhotoFinder, lines: Lines) -> tuple[int, int]:
    """Count the lines that name a photo which is there, and those that name any photo."""
    found = sum(any(map(finder.find, cells)) for cells in lines.values() if len(cells) > 1)
    return found, sum(_names_a_photo(cells, finder) for cells in lines.values())


def _header(above: Sequence[Cells], width: int) -> Cells:
    """Return the header among the lines above the first photo, or an empty one if there is none."""
    known = "|".join((_HEADINGS["file"][0], *_HEADINGS["class"]))

    def likelihood(cells: Cells) -> tuple[int, int]:
        return sum(bool(re.fullmatch(known, _word(one))) for one in cells), sum(map(bool, cells))

    best = max(reversed(above), key=likelihood, default=[])
    return best if any(likelihood(best)) and len(best) > 1 else [""] * width


def _file_column(name: str, header: Cells, rows: Sequence[Cells], finder: PhotoFinder) -> int:
    def likelihood(column: int) -> tuple[bool, bool]:
        cells = [row[column] for row in rows if row[column:]]
        with_suffix = sum(is_photo(path_in(cell)) for cell in cells)
        like_photos = sum(map(finder.looks_like_a_photo, cells))
        return 2 * with_suffix > len(rows), 2 * like_photos > len(rows)

    ratings = [likelihood(column) for column in range(len(header))]
    best = [column for column, rating in enumerate(ratings) if rating == max(ratings)]
    return _column(name, header, "file", among=best) or best[0]


def _labels_in(name: str, header: Cells, lines: Lines, file: int, chosen: str | None) -> LabelTable:
    """Find out what the columns besides the `file` hold, and read each line by them."""
    body, rest = list(lines.values()), [column for column in range(len(header)) if column != file]

    def rows(classes_in: _Classes, others_in: Callable[[Cells], list[str]]) -> list[Row]:
        return [
            Row(f"line {line} of {name}", cells[file], classes_in(cells), *others_in(cells))
            for line, cells in lines.items()
        ]

    if name.rpartition("/")[2] == "_classes.csv" and _are_flags(rest, body):
        # Roboflow's headings are all classes, even one that is called `Set`.
        return LabelTable(name, rows(_flagged(header, rest), lambda cells: []))
    words = set(map(_word, header))
    if any(re.fullmatch(_SHAPES, word) for word in words) or any(box <= words for box in _BOXES):
        raise shapes_error(name)
    others = [_column(name, header, kind) for kind in ("split", "context", "session")]
    # Without a column of classes, one that is called `item` may be just that.
    has_classes = chosen or any(re.fullmatch("|".join(_HEADINGS["class"]), word) for word in words)
    others.append(_column(name, header, "item", among=rest) if has_classes and rest else None)
    if others[0] is None:
        others[0] = next((one for one in rest if _holds_a_split(one, body)), None)
    is_split_a_flag = others[0] is not None and _word(header[others[0]]) == "isvalid"

    def others_in(cells: Cells) -> list[str]:
        split, *more = ("" if column is None else _value(cells[column]) for column in others)
        if is_split_a_flag and split.lower() in _TRUTH:
            split = "val" if _TRUTH[split.lower()] else "train"
        return [split, *more]

    free = [
        column
        for column in rest
        if column not in others
        and not (any(header) and re.fullmatch(_BOOKKEEPING, _word(header[column])))
        and (header[column] or any(cells[column] for cells in body))
    ]
    if chosen:
        if chosen not in header:
            raise missing_column_error(name, chosen, header)
        return LabelTable(name, rows(_cell_of(name, header.index(chosen)), others_in), chosen)
    named = _column(name, header, "class", among=free) if free else None
    if named is None and len(free) > 1 and any(header) and _are_flags(free, body):
        return LabelTable(name, rows(_flagged(header, free), others_in), is_guess=True)
    if named is None and len(free) != 1:
        raise InputError(
            f"{name} lists photos, but it is not clear which column has their classes.",
            "Start it with a line of headings, and name that column: --class-column NAME",
        )
    own = free[0] if named is None else named
    is_of_tool = bool({"annotationid", "annotator"} & words)  # Label Studio names it freely
    rivals = [one for one in free if one != own and _is_rival(one, own, header, body, is_of_tool)]
    if rivals:
        raise undecided_error(name, [header[one] for one in (own, *rivals)])
    is_guess = named is None and not is_of_tool
    return LabelTable(name, rows(_cell_of(name, own), others_in), header[own], is_guess)


def _cell_of(name: str, column: int) -> _Classes:
    return lambda cells: _classes(name, cells[column])


def _is_rival(other: int, own: int, header: Cells, body: Sequence[Cells], is_of_tool: bool) -> bool:
    """Return whether another column may be a second opinion on the class, and a different one."""
    pairs = {(cells[own], cells[other]) for cells in body if cells[other]}
    classes, values = {cells[own] for cells in body}, {value for _, value in pairs}
    is_recoded = len(pairs) == len(values) == len(dict(pairs)) and not classes & values
    if all(first == second for first, second in pairs) or (is_recoded and not is_of_tool):
        return False
    shared = {value for value in classes & values if not value.isdecimal()}
    is_named_alike = _word(header[own]) in _word(header[other]) and bool(classes & values)
    is_second_answer = is_of_tool and header[own].lower() not in ("choice", "class")
    return bool(shared) or is_named_alike or is_second_answer


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _column(name: str, header: Cells, kind: str, among: Sequence[int] = ()) -> int | None:
    for pattern in _HEADINGS[kind]:
        found = [
            one for one in among or range(len(header)) if re.fullmatch(pattern, _word(header[one]))
        ]
        if len(found) > 1 and kind == "class":
            raise undecided_error(name, [header[one] for one in found])
        if len(found) > 1:
            raise InputError(
                f"{name} has several columns for the {kind}: "
                f"{name_some([header[one] or f'number {one + 1}' for one in found])}.",
                f"Give just one of them the heading `{kind}`.",
            )
        if found:
            return found[0]
    return None


def _holds_a_split(column: int, body: Sequence[Cells]) -> bool:
    words = {cells[column].lower() for cells in body} - {""}
    return len(words) > 1 and words <= {*TRAINING_NAMES, *VALIDATION_NAMES}


def _are_flags(columns: Sequence[int], body: Sequence[Cells]) -> bool:
    return all(cells[one].lower() in _TRUTH for cells in body for one in columns)


def _flagged(header: Cells, columns: Sequence[int]) -> _Classes:
    return lambda cells: tuple(header[one] for one in columns if _TRUTH[cells[one].lower()])


def _classes(name: str, cell: str) -> tuple[str, ...]:
    """Read a cell, in which Label Studio gives choices or shapes as JSON, and pandas a list."""
    if cell.startswith(('{"', '["', "[{", "['", "[]")):
        with suppress(ValueError, SyntaxError):
            return choices_in(name, (ast.literal_eval if cell[1] == "'" else json.loads)(cell))
    if len(cell.splitlines()) > 1:
        raise InputError(
            f"In {name}, the class {cell.splitlines()[0]} goes on over several lines.",
            "Close the quote that stands before it, or take the line break out.",
        )
    return (cell,) if _value(cell) else ()


def _value(cell: str) -> str:
    return "" if re.fullmatch(_NO_VALUE, cell.casefold()) else cell
