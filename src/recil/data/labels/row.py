"""A file of labels and its entries, whatever their format."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from recil.errors import InputError, name_some, suggest

# What labelling tools and people call the photos that have no label yet.
_UNLABELLED = (
    r"_?(un_?label+ed|no[_ -]?labels?|not[_ -]label+ed|un(annotat|tagg|sort)ed)"
    r"([_ -](images|photos))?"
)
# Joins the levels of a taxonomy, until it is known which of them a class's name needs.
LEVEL = "\x1f"


class Row(NamedTuple):
    place: str  # for a message, such as "line 7 of labels.csv"
    file: str  # a path, a name or an address, as the table gives it
    classes: tuple[str, ...]
    split: str = ""
    context: str = ""
    session: str = ""
    item: str = ""


class LabelTable(NamedTuple):
    name: str
    rows: list[Row]
    heading: str = ""  # of the column or question that has the classes, if there is just one
    is_guess: bool = False  # whether nothing says that this column has classes
    folder: str = ""  # inside the data, with a closing slash; empty at its top or outside it

    @property
    def title(self) -> str:
        return f"`{self.heading}` of {self.name}" if self.heading else self.name


def means_unlabelled(name: str) -> bool:
    return re.fullmatch(_UNLABELLED, name.casefold()) is not None


def shapes_error(name: str) -> InputError:
    return InputError(
        f"The data is a detection or segmentation export: {name} marks regions in its photos. "
        "recil classifies whole photos, with one part in each.",
        "Export it as a classification data set, or cut out each part into a folder of its class.",
    )


def missing_column_error(name: str, column: str, present: Iterable[str]) -> InputError:
    return InputError(
        f"{name} has no `{column}`.", suggest(column, [*present], "Check --class-column.")
    )


def undecided_error(name: str, columns: Sequence[str]) -> InputError:
    return InputError(
        f"{name} has several columns for the class: {name_some(columns)}.",
        "Say which one counts: --class-column NAME",
    )
