"""A file of labels and its rows, whatever their format."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from recil.errors import InputError, list_some, suggest

# Joins the levels of a taxonomy, until it is known which of them a class's name needs.
LEVEL_SEPARATOR = "\x1f"


class LabelRow(NamedTuple):
    location: str  # for a message, such as "line 7 of labels.csv"
    file: str  # a path, a name or an address, as the table gives it
    classes: tuple[str, ...]
    split: str = ""
    context: str = ""
    session: str = ""
    item: str = ""


class LabelTable(NamedTuple):
    name: str
    rows: list[LabelRow]
    heading: str = ""  # of the column or question that has the classes, if there is just one
    is_guess: bool = False  # whether nothing says that this column has classes
    folder: str = ""  # inside the data, with a closing slash; empty at its top or outside it

    @property
    def title(self) -> str:
        return f"`{self.heading}` of {self.name}" if self.heading else self.name


def missing_column_error(table_name: str, column: str, present: Iterable[str]) -> InputError:
    return InputError(
        f"{table_name} has no `{column}`.", suggest(column, present, "Check --class-column.")
    )


def several_class_columns_error(table_name: str, columns: Sequence[str]) -> InputError:
    return InputError(
        f"{table_name} has several columns for the class: {list_some(columns)}.",
        "Say which one counts: --class-column NAME",
    )
