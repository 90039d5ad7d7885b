"""A file of labels and its entries, whatever their format."""

import re
from typing import NamedTuple

from recil.support.errors import InputError

# What labelling tools and people call the photos that have no label yet.
_UNLABELLED = (
    r"_?(un_?label+ed|no[_ -]?labels?|not[_ -]label+ed|un(annotat|tagg|sort)ed)"
    r"([_ -](images|photos))?"
)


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
