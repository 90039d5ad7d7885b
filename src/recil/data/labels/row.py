"""One entry of a file of labels, whatever its format."""

import re
from typing import NamedTuple

from recil.support.errors import InputError

# What labelling tools and people call the photos that have no label yet.
_UNLABELLED = r"un_?label+ed|no[_ -]?labels?|not[_ -]label+ed|unannotated"


class Row(NamedTuple):
    place: str  # for a message, such as "line 7 of labels.csv"
    file: str  # a path, a name or an address, as the table gives it
    classes: tuple[str, ...]
    split: str = ""
    context: str = ""
    session: str = ""


def means_unlabelled(name: str) -> bool:
    return re.fullmatch(_UNLABELLED, name.casefold()) is not None


def shapes_error(name: str) -> InputError:
    return InputError(
        f"The data is a detection or segmentation export: {name} marks regions in its photos. "
        "recil classifies whole photos, with one part in each.",
        "Export it as a classification data set, or cut out each part into a folder of its class.",
    )
