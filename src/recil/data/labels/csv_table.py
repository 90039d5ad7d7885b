"""Reads labels in rows and columns: a CSV file, flat JSON records, or a list of photos.

A table need not have a header, nor any particular headings. The column of files is recognised by
its cells, and the others by their headings, or else by elimination.
"""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from recil.data.labels.delimited import SAMPLED_LINES, Cells, Lines, split_cells
from recil.data.labels.detection import detection_error
from recil.data.labels.exports import choices_in
from recil.data.labels.matching import PhotoFinder, path_in
from recil.data.labels.table import (
    LabelRow,
    LabelTable,
    missing_column_error,
    several_class_columns_error,
)
from recil.data.layout import SPLIT_NAMES, is_photo
from recil.errors import InputError, list_some

# Each role of a column, with patterns for its simplified heading, from the most telling on.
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
_ANY_CLASS_HEADING = "|".join(_HEADINGS["class"])
# What tools add for their own use. The last alternative is the empty heading.
_BOOKKEEPING_HEADING = (
    r"(annotation|task)?id|annotator|(created|updated)at|leadtime|agreement|index|unnamed0|"
)
_REGION_HEADING = (
    r"[xy](min|max|center|1)|bbox.*|region(shapeattributes)?|segmentation|mask(path|file)?"
)
_BOX_HEADINGS = ({"x", "y", "width", "height"}, {"x", "y", "w", "h"})
_NO_VALUE = r"[-–—?]?|n/?a|nan|null|#n/?[av]|#[a-z/0]+[!?]"  # with a spreadsheet's errors
_FLAGS = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}


def read_csv(name: str, text: str, finder: PhotoFinder, column: str | None) -> LabelTable:
    """Return the table, which has no rows if no column names photos.

    `column` is the value of --class-column.
    """
    _, lines = split_cells(text, rate=partial(_count_photos, finder))
    first_lines = islice(lines.items(), SAMPLED_LINES)
    sample = {number: cells for number, cells in first_lines if _names_a_photo(cells, finder)}
    if not sample:
        return LabelTable(name, [])

    first_number = min(sample)
    lines_above = [cells for number, cells in lines.items() if number < first_number]
    header = _find_header(lines_above, width=len(sample[first_number]))
    file_column = _find_file_column(name, header, list(sample.values()), finder)

    body = {}
    for number, cells in lines.items():
        if number < first_number or cells == header or not _has_file(cells, file_column, finder):
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {number} of {name} has more cells than the table has columns.",
                "Put quotes around a name that holds a comma, and give each photo one class.",
            )
        body[number] = cells + [""] * (len(header) - len(cells))
    return _Grid(name, header, body, file_column).read(column)


def read_records(
    name: str, records: Sequence[Mapping[str, Any]], finder: PhotoFinder, column: str | None
) -> LabelTable:
    """Read JSON objects as rows, such as those of JSON Lines or of Label Studio's JSON_MIN."""
    header = list(dict.fromkeys(key for record in records for key in record))
    has_class_key = any(re.fullmatch(_ANY_CLASS_HEADING, _simplify(key)) for key in header)
    if len(records) == 1 and not has_class_key and column not in header:
        return LabelTable(name, [])  # facts about one photo, as cameras and albums store them
    lines = {}
    for number, record in enumerate(records, 1):
        lines[number] = [_as_cell(record.get(key)) for key in header]
    photo_lines = (cells for cells in lines.values() if _names_a_photo(cells, finder))
    sample = list(islice(photo_lines, SAMPLED_LINES))
    if not sample:
        return LabelTable(name, [])

    file_column = _find_file_column(name, header, sample, finder)
    body = {number: cells for number, cells in lines.items() if cells[file_column]}
    return _Grid(name, header, body, file_column).read(column or _annotated_key(records, header))


def read_list(name: str, text: str) -> LabelTable:
    """Read lines of a photo, a space and a class. The photo's name may have spaces too."""
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        for gap in re.finditer(r"\s+", line):
            file = line[: gap.start()]
            if is_photo(file):
                classes = _classes_in_cell(name, line[gap.end() :].strip())
                rows.append(LabelRow(f"line {number} of {name}", file.strip(), classes))
                break
    return LabelTable(name, rows, is_guess=True)


class _Grid:
    """A table's cells, whose column of files is known. It finds out what the others hold."""

    def __init__(self, name: str, header: Cells, lines: Lines, file_column: int) -> None:
        self._name = name
        self._header = header
        self._headings = [_simplify(heading) for heading in header]
        self._lines = lines
        self._file_column = file_column
        self._other_columns = [column for column in range(len(header)) if column != file_column]

    def read(self, class_heading: str | None) -> LabelTable:
        """Return the labels. `class_heading` names the column of classes, if that is known."""
        is_from_roboflow = self._name.rpartition("/")[2] == "_classes.csv"
        if is_from_roboflow and self._hold_flags(self._other_columns):
            # Its headings are all classes, even one that is called `Set`.
            rows = self._rows(partial(self._flagged_classes, self._other_columns), roles={})
            return LabelTable(self._name, rows)

        self._refuse_regions()
        roles = self._find_optional_columns(is_class_given=bool(class_heading))
        if not class_heading:
            return self._read_with_unknown_class_column(roles)
        if class_heading not in self._header:
            raise missing_column_error(self._name, class_heading, self._header)
        rows = self._rows(partial(self._classes_in, self._header.index(class_heading)), roles)
        return LabelTable(self._name, rows, heading=class_heading)

    def _read_with_unknown_class_column(self, roles: Mapping[str, int]) -> LabelTable:
        candidates = [
            column
            for column in self._other_columns
            if column not in roles.values() and self._may_hold_classes(column)
        ]
        named_column = _find_column(self._name, self._header, "class", among=candidates)
        if named_column is not None:
            class_column = named_column
        elif len(candidates) == 1:
            class_column = candidates[0]
        elif candidates and any(self._header) and self._hold_flags(candidates):
            rows = self._rows(partial(self._flagged_classes, candidates), roles)
            return LabelTable(self._name, rows, is_guess=True)
        else:
            raise InputError(
                f"{self._name} lists photos, but it is not clear which column has their classes.",
                "Start it with a line of headings, and name that column: --class-column NAME",
            )

        self._refuse_rivals(class_column, candidates)
        return LabelTable(
            self._name,
            self._rows(partial(self._classes_in, class_column), roles),
            heading=self._header[class_column],
            # Label Studio's users name that column freely.
            is_guess=named_column is None and not self._is_from_label_studio(),
        )

    def _rows(
        self, read_classes: Callable[[Cells], tuple[str, ...]], roles: Mapping[str, int]
    ) -> list[LabelRow]:
        # fastai marks the validation photos with a flag, under `is_valid`.
        is_split_a_flag = "split" in roles and self._headings[roles["split"]] == "isvalid"
        rows = []
        for number, cells in self._lines.items():
            values = {role: _value_of(cells[column]) for role, column in roles.items()}
            if is_split_a_flag and values["split"].lower() in _FLAGS:
                values["split"] = "val" if _FLAGS[values["split"].lower()] else "train"
            location = f"line {number} of {self._name}"
            rows.append(LabelRow(location, cells[self._file_column], read_classes(cells), **values))
        return rows

    def _classes_in(self, column: int, cells: Cells) -> tuple[str, ...]:
        return _classes_in_cell(self._name, cells[column])

    def _flagged_classes(self, columns: Sequence[int], cells: Cells) -> tuple[str, ...]:
        """Read a line of a one-hot table, whose headings are the classes."""
        return tuple(self._header[column] for column in columns if _FLAGS[cells[column].lower()])

    def _refuse_regions(self) -> None:
        has_region = any(re.fullmatch(_REGION_HEADING, heading) for heading in self._headings)
        has_box = any(box.issubset(self._headings) for box in _BOX_HEADINGS)
        if has_region or has_box:
            raise detection_error(self._name)

    def _find_optional_columns(self, is_class_given: bool) -> dict[str, int]:
        """Return the columns of the split, the context, the session and the item, as present."""
        roles = {}
        for role in ("split", "context", "session"):
            column = _find_column(self._name, self._header, role, among=range(len(self._header)))
            if column is not None:
                roles[role] = column

        # Without a column of classes, one that is called `item` may be just that.
        has_class_heading = any(re.fullmatch(_ANY_CLASS_HEADING, text) for text in self._headings)
        if is_class_given or has_class_heading:
            column = _find_column(self._name, self._header, "item", among=self._other_columns)
            if column is not None:
                roles["item"] = column

        for column in self._other_columns:
            if "split" not in roles and self._holds_a_split(column):
                roles["split"] = column
        return roles

    def _holds_a_split(self, column: int) -> bool:
        words = {cells[column].lower() for cells in self._lines.values()} - {""}
        return len(words) > 1 and words.issubset(SPLIT_NAMES)

    def _hold_flags(self, columns: Sequence[int]) -> bool:
        lines = self._lines.values()
        return all(cells[column].lower() in _FLAGS for cells in lines for column in columns)

    def _may_hold_classes(self, column: int) -> bool:
        if any(self._header):
            return not re.fullmatch(_BOOKKEEPING_HEADING, self._headings[column])
        return any(cells[column] for cells in self._lines.values())

    def _is_from_label_studio(self) -> bool:
        return "annotationid" in self._headings or "annotator" in self._headings

    def _refuse_rivals(self, class_column: int, candidates: Sequence[int]) -> None:
        others = [column for column in candidates if column != class_column]
        if rivals := [column for column in others if self._is_rival(column, class_column)]:
            headings = [self._header[column] for column in (class_column, *rivals)]
            raise several_class_columns_error(self._name, headings)

    def _is_rival(self, column: int, class_column: int) -> bool:
        """Return whether a column may be a second opinion on the class, and a different one."""
        lines = self._lines.values()
        pairs = {(cells[class_column], cells[column]) for cells in lines if cells[column]}
        if all(class_name == value for class_name, value in pairs):
            return False

        classes = {cells[class_column] for cells in lines}
        paired_classes = {class_name for class_name, _ in pairs}
        values = {value for _, value in pairs}
        shared = classes & values
        # Such as `label_id` beside `label`: the same classes, under other names.
        is_recoding = not shared and len(pairs) == len(values) == len(paired_classes)
        if is_recoding and not self._is_from_label_studio():
            return False

        if any(not value.isdecimal() for value in shared):
            return True
        if shared and self._headings[class_column] in self._headings[column]:
            return True
        has_usual_heading = self._header[class_column].lower() in ("choice", "class")
        return self._is_from_label_studio() and not has_usual_heading


def _simplify(heading: str) -> str:
    """Return a heading in lower case, without spaces and signs."""
    return re.sub(r"[\W_]", "", heading.casefold())


def _names_a_photo(cells: Cells, finder: PhotoFinder) -> bool:
    return len(cells) > 1 and any(map(finder.looks_like_a_photo, cells))


def _count_photos(finder: PhotoFinder, lines: Lines) -> tuple[int, int]:
    """Count the lines that name a photo which is there, and those that name any photo."""
    present = sum(any(map(finder.find, cells)) for cells in lines.values() if len(cells) > 1)
    named = sum(_names_a_photo(cells, finder) for cells in lines.values())
    return present, named


def _has_file(cells: Cells, file_column: int, finder: PhotoFinder) -> bool:
    """Return whether a line is about a photo, and is not a total or a note."""
    if file_column >= len(cells) or not cells[file_column]:
        return False
    return len(cells) > 1 or finder.looks_like_a_photo(cells[0])


def _find_header(lines_above: Sequence[Cells], width: int) -> Cells:
    """Return the header among the lines above the first photo, or an empty one if there is none."""
    known_heading = f"{_HEADINGS['file'][0]}|{_ANY_CLASS_HEADING}"

    def rating(cells: Cells) -> tuple[int, int]:
        known = [cell for cell in cells if re.fullmatch(known_heading, _simplify(cell))]
        filled = [cell for cell in cells if cell]
        return len(known), len(filled)

    best = max(reversed(lines_above), key=rating, default=[])  # on a tie, the lowest line
    return best if len(best) > 1 else [""] * width


def _find_file_column(
    table_name: str, header: Cells, sample: Sequence[Cells], finder: PhotoFinder
) -> int:
    """Return the column whose cells most look like photos. Its heading breaks a tie."""

    def rating(column: int) -> tuple[bool, bool]:
        cells = [line[column] for line in sample if column < len(line)]
        with_suffix = sum(is_photo(path_in(cell)) for cell in cells)
        like_photos = sum(finder.looks_like_a_photo(cell) for cell in cells)
        return with_suffix > len(sample) / 2, like_photos > len(sample) / 2

    ratings = [rating(column) for column in range(len(header))]
    best_columns = [column for column in range(len(header)) if ratings[column] == max(ratings)]
    by_heading = _find_column(table_name, header, "file", among=best_columns)
    return best_columns[0] if by_heading is None else by_heading


def _find_column(table_name: str, header: Cells, role: str, among: Sequence[int]) -> int | None:
    """Return the column whose heading fits a role best. Raise `InputError` on a tie."""
    for pattern in _HEADINGS[role]:
        columns = [column for column in among if re.fullmatch(pattern, _simplify(header[column]))]
        if not columns:
            continue
        if len(columns) == 1:
            return columns[0]
        headings = [header[column] or f"number {column + 1}" for column in columns]
        if role == "class":
            raise several_class_columns_error(table_name, headings)
        raise InputError(
            f"{table_name} has several columns for the {role}: {list_some(headings)}.",
            f"Give just one of them the heading `{role}`.",
        )
    return None


def _annotated_key(records: Sequence[Mapping[str, Any]], header: Cells) -> str | None:
    """Return the key of the annotators' answer in Label Studio's JSON_MIN, if there is just one.

    Each record has the task's imported data before its `id`, and the answers after it.
    """
    tasks = [record for record in records if "id" in record and "annotator" in record]
    if not tasks:
        return None
    imported_keys = set()
    for task in tasks:
        keys = list(task)
        imported_keys.update(keys[: keys.index("id")])

    other_roles = [patterns[0] for role, patterns in _HEADINGS.items() if role != "class"]
    no_class = "|".join([_BOOKKEEPING_HEADING, *other_roles])
    answers = [
        key
        for key in header
        if key not in imported_keys and not re.fullmatch(no_class, _simplify(key))
    ]
    return answers[0] if len(answers) == 1 else None


def _as_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    return json.dumps(value)


def _classes_in_cell(table_name: str, cell: str) -> tuple[str, ...]:
    """Read a cell, in which Label Studio gives choices or regions as JSON, and pandas a list."""
    with suppress(ValueError, SyntaxError):
        if cell.startswith("['"):
            return choices_in(table_name, ast.literal_eval(cell))
        if cell.startswith(('{"', '["', "[{", "[]")):
            return choices_in(table_name, json.loads(cell))
    lines = cell.splitlines()
    if len(lines) > 1:
        raise InputError(
            f"In {table_name}, the class {lines[0]} goes on over several lines.",
            "Close the quote that stands before it, or take the line break out.",
        )
    return (cell,) if _value_of(cell) else ()


def _value_of(cell: str) -> str:
    return "" if re.fullmatch(_NO_VALUE, cell.casefold()) else cell
