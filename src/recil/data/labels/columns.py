"""Works out what each column of a CSV file of labels holds."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from recil.data.labels.label_studio import choices_in
from recil.data.labels.matching import PhotoFinder, path_in
from recil.data.labels.row import shapes_error
from recil.data.layout import TRAINING_NAMES, VALIDATION_NAMES, is_photo
from recil.support.errors import InputError, name_some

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
}
_BOOKKEEPING = (
    r"(annotation|task)?id|annotator|(created|updated)at|leadtime|agreement|index|unnamed0|"
)
_SHAPES = r"[xy](min|max|center|1)|bbox.*|region(shapeattributes)?|segmentation|mask(path|file)?"
_BOXES = ({"x", "y", "width", "height"}, {"x", "y", "w", "h"})
_NO_VALUE = r"[-–—?]?|n/?a|nan|null|#n/?[av]|#[a-z/0]+[!?]"  # with a spreadsheet's errors
_TRUTH = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}

Cells = list[str]


class Columns(NamedTuple):
    classes_in: Callable[[Cells], tuple[str, ...]]
    others_in: Callable[[Cells], list[str]]  # the split, the context and the session
    heading: str = ""
    is_guess: bool = False


def is_known_heading(cell: str) -> bool:
    return bool(re.fullmatch("|".join((_HEADINGS["file"][0], *_HEADINGS["class"])), _word(cell)))


def file_column(name: str, header: Cells, rows: Sequence[Cells], finder: PhotoFinder) -> int:
    def likelihood(column: int) -> tuple[bool, bool]:
        cells = [row[column] for row in rows if row[column:]]
        with_suffix = sum(is_photo(path_in(cell)) for cell in cells)
        like_photos = sum(map(finder.looks_like_a_photo, cells))
        return 2 * with_suffix > len(rows), 2 * like_photos > len(rows)

    ratings = [likelihood(column) for column in range(len(header))]
    best = [column for column, rating in enumerate(ratings) if rating == max(ratings)]
    return _column(name, header, "file", among=best) or best[0]


def read_columns(name: str, header: Cells, body: Sequence[Cells], file: int) -> Columns:
    rest = [column for column in range(len(header)) if column != file]
    if name.rpartition("/")[2] == "_classes.csv" and _are_flags(rest, body):
        # Roboflow's headings are all classes, even one that is called `Set`.
        return Columns(_flagged(header, rest), lambda cells: [])
    words = set(map(_word, header))
    if any(re.fullmatch(_SHAPES, word) for word in words) or any(box <= words for box in _BOXES):
        raise shapes_error(name)
    others = [_column(name, header, kind) for kind in ("split", "context", "session")]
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
    named = _column(name, header, "class", among=free) if free else None
    if named is None and len(free) > 1 and any(header) and _are_flags(free, body):
        return Columns(_flagged(header, free), others_in, is_guess=True)
    if named is None and len(free) != 1:
        raise InputError(
            f"{name} lists photos, but it is not clear which column has their classes.",
            "Start it with a line of headings, and call that column `class`.",
        )
    own = free[0] if named is None else named
    is_guess = named is None and "annotationid" not in words  # Label Studio names it freely
    return Columns(lambda cells: _classes(name, cells[own]), others_in, header[own], is_guess)


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _column(name: str, header: Cells, kind: str, among: Sequence[int] = ()) -> int | None:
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


def _holds_a_split(column: int, body: Sequence[Cells]) -> bool:
    words = {cells[column].lower() for cells in body} - {""}
    return len(words) > 1 and words <= {*TRAINING_NAMES, *VALIDATION_NAMES}


def _are_flags(columns: Sequence[int], body: Sequence[Cells]) -> bool:
    return all(cells[one].lower() in _TRUTH for cells in body for one in columns)


def _flagged(header: Cells, columns: Sequence[int]) -> Callable[[Cells], tuple[str, ...]]:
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
