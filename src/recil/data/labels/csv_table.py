"""Reads a CSV file of labels: a person's own, Label Studio's, or Roboflow's `_classes.csv`."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from recil.data.labels.label_studio import choices_in
from recil.data.labels.matching import PhotoFinder, path_in
from recil.data.labels.row import Row, shapes_error
from recil.data.layout import is_photo
from recil.support.errors import InputError, name_some

_DELIMITERS = ",;\t|"
_SAMPLED_LINES = 200
# Each kind of column, with its headings from the most telling on. Spaces and signs are dropped.
_HEADINGS = {
    "file": (
        r"(image|img|photo|bild)?(file|datei)(name|path|pfad)?|image|img|photo|bild|path",
        r".*",
    ),
    "class": (
        r"(class|label|klasse)(name)?",
        r"classes|labels|choices?|category|kategorie|tags?|part|teil|target",
        r"(class|label|category)(id|index)",
    ),
    "split": (r"split|subset|set|partition",),
    "context": (r"context|kontext",),
    "session": (r"session(id)?|sitzung",),
}
_BOOKKEEPING = (
    r"(annotation|task)?id|annotator|(created|updated)at|leadtime|agreement|index|unnamed0|"
)
_SHAPES = r"[xy](min|max|center|1)|bbox.*|region(shapeattributes)?|segmentation|mask(path|file)?"
_NO_VALUE = {"", "-", "–", "—", "?", "n/a", "#n/a", "#nv", "nan", "null"}
_TRUTH = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}

_Line = tuple[int, list[str]]  # its number, and its cells


def read_csv(name: str, text: str, finder: PhotoFinder) -> list[Row]:
    """Return the table's rows, or none if no column names photos."""
    delimiter = max(_DELIMITERS, key=lambda one: _likelihood(text, one, finder))
    lines = list(_lines(text, delimiter))
    rows = [line for line in lines[:_SAMPLED_LINES] if _names_a_photo(line[1], finder)]
    if not rows:
        return []
    above = [cells for number, cells in lines if number < rows[0][0]]
    header = _header(above, width=len(rows[0][1]))
    body = [line for line in lines if line[0] >= rows[0][0] and line[1] != header]
    if any(re.fullmatch(_SHAPES, _word(heading)) for heading in header):
        raise shapes_error(name)
    file = _file_column(name, header, [cells for _, cells in rows], finder)
    # What has no file is a total or a note.
    body = [line for line in body if len(line[1]) > 1 or finder.looks_like_a_photo(line[1][0])]
    body = [line for line in body if line[1][file:] and line[1][file]]
    _require_width(name, body, len(header))
    body = [(number, cells + [""] * (len(header) - len(cells))) for number, cells in body]
    others = {kind: _column(name, header, kind) for kind in ("split", "context", "session")}
    classes_in = _class_reader(name, header, body, taken={file, *others.values()})
    return [
        Row(
            f"line {number} of {name}",
            cells[file],
            classes_in(cells),
            *("" if column is None else _value(cells[column]) for column in others.values()),
        )
        for number, cells in body
    ]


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


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _header(above: Sequence[list[str]], width: int) -> list[str]:
    """Return the header among the lines above the first photo, or an empty one if there is none."""

    def likelihood(cells: list[str]) -> tuple[int, int]:
        known = "|".join((_HEADINGS["file"][0], *_HEADINGS["class"]))
        return sum(bool(re.fullmatch(known, _word(cell))) for cell in cells), sum(map(bool, cells))

    best = max(reversed(above), key=likelihood, default=[])
    return best if any(likelihood(best)) and len(best) > 1 else [""] * width


def _column(name: str, header: Sequence[str], kind: str, among: Sequence[int] = ()) -> int | None:
    for pattern in _HEADINGS[kind]:
        found = [
            one for one in among or range(len(header)) if re.fullmatch(pattern, _word(header[one]))
        ]
        if len(found) > 1:
            raise InputError(
                f"{name} has several columns for the {kind}: "
                f"{name_some([header[one] or f'number {one + 1}' for one in found])}.",
                f"Give just one of them the heading `{kind}`.",
            )
        if found:
            return found[0]
    return None


def _file_column(
    name: str, header: Sequence[str], rows: Sequence[list[str]], finder: PhotoFinder
) -> int:
    def likelihood(column: int) -> tuple[bool, bool]:
        cells = [row[column] for row in rows if row[column:]]
        with_suffix = sum(is_photo(path_in(cell)) for cell in cells)
        return 2 * with_suffix > len(rows), 2 * sum(map(finder.looks_like_a_photo, cells)) > len(
            rows
        )

    ratings = [likelihood(column) for column in range(len(header))]
    best = [column for column, rating in enumerate(ratings) if rating == max(ratings)]
    return _column(name, header, "file", among=best) or best[0]


def _require_width(name: str, body: Sequence[_Line], width: int) -> None:
    for number, cells in body:
        if any(cells[width:]):
            raise InputError(
                f"Line {number} of {name} has more cells than the table has columns.",
                "Put quotes around a name that holds a comma, and give each photo one class.",
            )


def _class_reader(
    name: str, header: Sequence[str], body: Sequence[_Line], taken: set[int | None]
) -> Callable[[list[str]], tuple[str, ...]]:
    """Return a function that gives the classes in a line's cells."""
    free = [
        column
        for column, heading in enumerate(header)
        if column not in taken
        and not (any(header) and re.fullmatch(_BOOKKEEPING, _word(heading)))
        and (heading or any(cells[column] for _, cells in body))
    ]
    is_one_hot = all(cells[one].lower() in _TRUTH for _, cells in body for one in free)
    if is_one_hot and len(free) > 1 and any(header):
        return lambda cells: tuple(header[one] for one in free if _TRUTH[cells[one].lower()])
    column = _column(name, header, "class", among=free) if free else None
    if column is None and len(free) != 1:
        raise InputError(
            f"{name} lists photos, but it is not clear which column has their classes.",
            "Start it with a line of headings, and call that column `class`.",
        )
    return lambda cells: _classes(name, cells[free[0] if column is None else column])


def _classes(name: str, cell: str) -> tuple[str, ...]:
    """Read a cell, in which Label Studio gives several choices or any shapes as JSON."""
    if cell.startswith(('{"', '["', "[{")):
        with suppress(ValueError):
            return choices_in(name, json.loads(cell))
    return (cell,) if _value(cell) else ()


def _value(cell: str) -> str:
    return "" if cell.casefold() in _NO_VALUE else cell
